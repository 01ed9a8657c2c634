"""Decides how much of a staged trace to condense, and how much more the program may write meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

_MB = 1_000_000
_LARGEST_PIECE = 32 << 20
_SUMMARY_BACKLOG, _SUMMARY_SLACK = 32 * _MB, 128 * _MB
_SLACK = 32 * _MB  # by which a trace may pass --max-size while it is recorded
_LARGEST_STEP = 64 * _MB
_WORTH_CONDENSING = 4 * _MB  # if the disk is full and the trace is smaller, it is not the cause


@dataclass(frozen=True)
class Bounds:
    max_size: int | None
    keeps_raw: bool
    least_free: int  # with less on the disk, the recording ends
    first_free: int  # when the run began

    @property
    def is_chosen(self) -> bool:
        return self.max_size is not None or not self.keeps_raw

    @property
    def wanted_free(self) -> int:
        """Leaves the program some of the disk too."""
        return self._tolerated_free + max(_SLACK, min(self.first_free // 10, 4000 * _MB))

    @property
    def _tolerated_free(self) -> int:
        return self.least_free * 3 // 2 + 8 * _MB

    def piece_size(self, cpus: int) -> int:
        """Each stream's last piece cannot be removed, so all of those together must be small."""
        room = min(self.first_free // 2, self.max_size or (2**62 if self.keeps_raw else _SUMMARY_SLACK))
        return min(_LARGEST_PIECE, room // (8 * cpus))

    def excess(self, size: int, free: int) -> int:
        """Returns how many bytes to condense now, of a raw trace of that size."""
        if not self.keeps_raw:
            return size if size > _SUMMARY_BACKLOG or self.is_short(size, free) else 0
        over = max(
            size - (self.max_size or size), self.wanted_free - free if self.is_short(size, free) else 0
        )
        return over and over + min(max(0, size - over) // 4, _LARGEST_STEP)

    def is_short(self, size: int, free: int) -> bool:
        return free < self.wanted_free and size > _WORTH_CONDENSING

    def allowance(self, size: int, free: int) -> int:
        most = _SUMMARY_BACKLOG + _SUMMARY_SLACK if not self.keeps_raw else (self.max_size or 2**62) + _SLACK
        return min(most - size, free - self._tolerated_free)

    def cause(self, size: int, disk: object) -> str:
        """Returns why a trace of that size is condensed, for the user."""
        if not self.keeps_raw:
            return "`iprof --keep summary`"
        if self.max_size and size > self.max_size:
            return f"`iprof --max-size {self.max_size / _MB:g}MB`"
        return f"the disk of {disk} was nearly full, so the run went on as under `iprof --max-size`"
