"""Hardware counters, decoded into metrics. ``profile(command)`` measures a program's GPU kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thapi_py.counters.results import Results, Unfinished

if TYPE_CHECKING:
    from thapi_py.counters.live import profile

__all__ = ["Results", "Unfinished", "profile"]


def __getattr__(name: str) -> object:
    # Whoever needs only the results must not pay for the decoders.
    if name == "profile":
        from thapi_py.counters.live import profile

        return profile
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
