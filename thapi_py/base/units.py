"""Formats times and sizes as upstream prints them."""

from __future__ import annotations

_TIME = (("h", 3.6e12), ("min", 6e10), ("s", 1e9), ("ms", 1e6), ("us", 1e3))
_SIZE = (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, _TIME, "ns")


def moment(nanoseconds: int, within: int = 1) -> str:
    """Formats a point in time with the decimals, at least two, that place it to ``within`` nanoseconds."""
    unit, digits = next(
        ((u, n) for u, n in (("s", 9), ("ms", 6), ("us", 3)) if abs(nanoseconds) >= 10**n), ("", 0)
    )
    if not digits:
        return f"{nanoseconds}ns"
    decimals = max(2, digits + 1 - len(str(max(within, 1))))
    whole, _, fraction = f"{nanoseconds / 10**digits:.{decimals}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')}{unit}"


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
