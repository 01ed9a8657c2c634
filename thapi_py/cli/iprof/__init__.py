"""The ``iprof`` command. It uses argparse, to follow upstream's grammar."""

from thapi_py.cli.iprof.command import main

__all__ = ["main"]
