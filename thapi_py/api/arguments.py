"""Turns the arguments that the API's functions share into options, and their losses into warnings."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.names import printable
from thapi_py.registry import Selection

Backends = str | Iterable[str] | None  # as "mpi,cuda:2" or ["mpi", "cuda:2"]
TimeRange = tuple[float | None, float | None]  # in seconds from the first event; None leaves that end open

_LONGEST = 1e9


def selection(backends: Backends) -> Selection:
    return Selection.parse(backends if backends is None or isinstance(backends, str) else ",".join(backends))


def filters(region: str | None, time_range: TimeRange | None) -> Filters:
    if not isinstance(region, str | None):
        raise ThapiError(f"{region!r} is not the name of a region")
    if time_range is None:
        return Filters(region)
    try:
        begin, end = (None if each is None else float(each) for each in time_range)
        is_range = 0 <= (begin or 0) < (_LONGEST if end is None else end) <= _LONGEST
    except (TypeError, ValueError):
        is_range = False
    if not is_range or isinstance(time_range, str):
        raise ThapiError(f"{time_range!r} is not a time range; give seconds, as in (1.5, 2) or (0.2, None)")
    return Filters(region, (_nanoseconds(begin), _nanoseconds(end)))


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1e9)


def warn(sentences: Iterable[str], depth: int = 1) -> None:
    """``depth`` counts our own frames between this one and the user's line."""
    for each in sentences:
        warnings.warn(printable(each), RuntimeWarning, stacklevel=2 + depth)
