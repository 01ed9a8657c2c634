"""Parsers of option values, for both commands. Each raises ValueError with a message for the user."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_TIME = re.compile(rf"([0-9]{{1,15}}(?:\.[0-9]*)?|\.[0-9]+) ?({'|'.join(_UNITS)})")
_SIZE = re.compile(
    r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}) ?([kmgt]?)((?<=[kmgt])ib?|b?)", re.IGNORECASE | re.ASCII
)
_LONGEST = 10**18


class TimeRange(NamedTuple):
    """A ``Window``. It is a class because typer reads a plain tuple from two arguments."""

    begin: int | None
    end: int | None


def _whole(number: str, unit: int) -> int:
    from fractions import Fraction  # which few runs need

    return int(Fraction(number) * unit)


def time_range(text: str) -> TimeRange:
    times = [_TIME.fullmatch(each.strip()) if each.strip() else None for each in text.split(":")]
    if len(times) != 2 or sum(map(bool, times)) != sum(bool(each.strip()) for each in text.split(":")):
        raise ValueError(f"{text!r} is not a range; write it as in 1.5:2 (seconds) or 200ms:")
    begin, end = (min(_whole(each[1], _UNITS[each[2]]), _LONGEST) if each else None for each in times)
    if end is not None and end <= (begin or 0):
        raise ValueError(f"{text!r} does not end after it begins")
    return TimeRange(begin, end)


def duration(text: str) -> float:
    """Returns seconds. The unit is required, since latencies are as often given in ms as in s."""
    found = _TIME.fullmatch(text.strip())
    if not (found and found[2] and (nanoseconds := _whole(found[1], _UNITS[found[2]]))):
        raise ValueError(f"{text!r} is not a time above 0 with its unit; write it as in 25ms or 0.9s")
    return nanoseconds / 1e9


def size(text: str) -> int:
    """Returns bytes. A bare K, M, G or T is a power of 1,024, as for ``du`` and Slurm."""
    if not (found := _SIZE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a size; write it as in 50MB or 2GiB")
    base = 1000 if found[3].lower() == "b" else 1024
    count = _whole(found[1], base ** (1 + "kmgt".index(found[2].lower()) if found[2] else 0))
    if count < 10**6:
        raise ValueError(f"{text!r} is less than 1MB; to keep no raw trace, use `iprof --keep summary`")
    return min(count, _LONGEST)


def path(text: str) -> Path:
    if not text:
        raise ValueError("the path is empty")
    return Path(text)


def name_size(text: str) -> int:
    if text != "-1" and not (text.isascii() and text.isdigit()):
        raise ValueError(f"{text!r} is not a length; use a whole number, or -1 for no limit")
    return int(text)


def count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ValueError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def positive(text: str) -> float:
    if not 0 < _real(text) < math.inf:
        raise ValueError(f"{text!r} is not a number above 0")
    return float(text)


def between(least: str, most: str) -> Callable[[str], float]:
    """Returns a parser of numbers in a range. The limits are strings, which its message quotes as written."""

    def number(text: str) -> float:
        if not float(least) <= _real(text) <= float(most):
            raise ValueError(f"{text!r} is not a number from {least} to {most}")
        return float(text)

    return number


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
