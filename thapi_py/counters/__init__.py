"""Hardware counters, decoded into metrics. ``profile(command)`` measures a program's GPU kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from thapi_py.counters.results import Results, Unfinished

if TYPE_CHECKING:
    from thapi_py.counters import cpu
    from thapi_py.counters.gpu.collect import profile

__all__ = ["Results", "Unfinished", "cpu", "profile"]


def __getattr__(name: str) -> object:
    # Whoever needs only the results must not pay for the decoders.
    if name == "profile":
        from thapi_py.counters.gpu.collect import profile

        return profile
    if name == "cpu":
        return importlib.import_module(f"{__name__}.cpu")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
