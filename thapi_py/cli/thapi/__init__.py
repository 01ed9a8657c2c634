"""The ``thapi`` command: everything that upstream's iprof does not have."""

from thapi_py.cli.thapi.app import main

__all__ = ["main"]
