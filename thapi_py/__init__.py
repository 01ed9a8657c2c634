"""A profiler for GPU and HPC programs. ``thapi_py.open(path)`` gives a saved trace as tables."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError
from thapi_py.base.version import __version__
from thapi_py.regions.marks import region, start, stop

if TYPE_CHECKING:
    from thapi_py import counters
    from thapi_py.api.diff import Diff, diff
    from thapi_py.api.trace import Trace
    from thapi_py.sampler import Sampler

__all__ = [
    "Diff",
    "Sampler",
    "ThapiError",
    "Trace",
    "__version__",
    "counters",
    "diff",
    "open",
    "region",
    "start",
    "stop",
]
_HOMES = {"Diff": "api.diff", "diff": "api.diff", "Sampler": "sampler", "Trace": "api.trace"}


def open(path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> Trace:
    """Open a trace folder, or several as one. Raises ThapiError if one holds no trace."""
    from thapi_py.api.trace import Trace

    return Trace(path, *more)


def __getattr__(name: str) -> object:
    # Importing Polars takes a quarter of a second, which a program that only records must not pay.
    if name in _HOMES:
        return getattr(importlib.import_module(f"thapi_py.{_HOMES[name]}"), name)
    if name == "counters":
        return importlib.import_module("thapi_py.counters")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
