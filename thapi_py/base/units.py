"""Formats times and sizes as upstream prints them."""

from __future__ import annotations

_TIME = (("h", 3.6e12), ("min", 6e10), ("s", 1e9), ("ms", 1e6), ("us", 1e3))
_SIZE = (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, _TIME, "ns")


def size(count: float) -> str:
    return _scaled(count, _SIZE, "B")


def rate(count: int, nanoseconds: int) -> str:
    return f"{size(count * 1e9 / nanoseconds)}/s" if nanoseconds else "-"


def _scaled(value: float, units: tuple[tuple[str, float], ...], smallest: str) -> str:
    """Formats with two decimals in the largest unit that fits. An int in the smallest unit prints whole."""
    for unit, factor in units:
        if value / factor >= 1:
            return f"{value / factor:.2f}{unit}"
    return f"{value}{smallest}" if isinstance(value, int) else f"{value:.2f}{smallest}"
