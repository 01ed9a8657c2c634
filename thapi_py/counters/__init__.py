"""Hardware counters, decoded into metrics. ``profile(command)`` measures a program's GPU kernels.

``gpu`` and ``cpu`` run the vendors' tools and decode their output, and ``files`` loads a saved recording. All
of them return ``Results``.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from thapi_py.counters.results import Results, Unfinished

if TYPE_CHECKING:
    from thapi_py.counters import cpu
    from thapi_py.counters.gpu.collect import profile

__all__ = ["Results", "Unfinished", "cpu", "profile"]


def __getattr__(name: str) -> object:
    # Import lazily, so that code that needs only Results does not load the decoders.
    if name == "profile":
        from thapi_py.counters.gpu.collect import profile

        return profile
    if name == "cpu":
        return importlib.import_module(f"{__name__}.cpu")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
