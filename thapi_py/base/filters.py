"""The part of a trace that ``--region`` and ``--time-range`` select."""

from __future__ import annotations

from dataclasses import dataclass

Window = tuple[int | None, int | None]  # nanoseconds; None leaves that end open


@dataclass(frozen=True)
class Filters:
    """The filters that the user gave. An instance is true if any is set."""

    region: str | None = None
    time_range: Window | None = None  # relative to the trace's first event

    def __bool__(self) -> bool:
        return self.region is not None or self.time_range is not None
