"""Named counts of what could not be measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Self

import polars as pl

from thapi_py.tables.schemas import DIAGNOSTICS

_LARGEST_COUNT = 2**48  # only damage gives more, and sums over hosts must fit in 64 bits


class Diagnostic(StrEnum):
    """A kind of loss: its name in tables and summaries, the unit that it counts, and its message."""

    unit: str
    message: str

    def __new__(cls, name: str, unit: str = "", message: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_, member.unit, member.message = name, unit, message
        return member

    LOST_EVENTS = (
        "lost_events",
        "event",
        "lost while recording; counts are too low, and times across the gap may be wrong",
    )
    LOST_PACKETS = (
        "lost_packets",
        "packet",
        "of events lost; counts are too low, and times across the gap may be wrong",
    )
    UNMEASURED_LOSSES = "unmeasured_losses", "place", "in the trace had lost an unknown number of events"
    UNFINISHED_CALLS = "unfinished_calls", "call", "never returned"
    UNFINISHED_REGIONS = "unfinished_regions", "region", "never ended"
    UNMATCHED_EXITS = "unmatched_exits", "call", "returned with no recorded start"
    UNMATCHED_RECORDS = "unmatched_records", "record", "of device work or traffic matched no call"
    COMMANDS_WITHOUT_TIMING = "commands_without_timing", "device command", "had no timing"
    COMMANDS_WITHOUT_TIMER = (
        "commands_without_timer",
        "device command",
        "left out: upstream iprof ran on stock LTTng, which zeroed its structs and so the timer's "
        "resolution; record again with this iprof",
    )
    COMMANDS_TIMED_IN_TICKS = (
        "commands_timed_in_ticks",
        "device command",
        "timed in ticks, not ns: the trace lacks the device's properties",
    )
    TRANSFERS_WITHOUT_SIZE = (
        "transfers_without_size",
        "command",
        "moved an unknown number of bytes, so traffic may be too low",
    )
    DROPPED_RECORDS = (
        "dropped_records",
        "device record",
        "dropped by the vendor's library, so device times are too low",
    )
    LOST_CPU_SAMPLES = (
        "lost_cpu_samples",
        "CPU sample",
        "lost on a busy node, so functions' times are too low",
    )
    LOST_STACKS = "lost_stacks", "call", "had a stack that was not saved, and so no site"
    DAMAGED_BYTES = "damaged_bytes", "byte", "left out, so counts may be too low"
    RECORDING_PROBLEMS = "recording_problems"  # its detail is the whole message


class Diagnostics:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str | None, Diagnostic, str | None]] = Counter()

    def add(self, host: str | None, name: Diagnostic, count: int, detail: str | None = None) -> None:
        if count:
            self._counts[host, name, detail] += count

    def add_readers(
        self, host: str | None, counts: Mapping[str, int], damage: Iterable[tuple[object, str, int]]
    ) -> None:
        """Adds a native reader's losses: ``counts`` by diagnostic, and ``damage`` as (file, state, bytes)."""
        for name, count in counts.items():
            self.add(host, Diagnostic(name), count)
        for file, state, lost in damage:
            self.add(host, Diagnostic.DAMAGED_BYTES, max(lost, 1), f"{file} is {state}")

    def update(self, other: Diagnostics) -> None:
        self._counts += other._counts

    def frame(self) -> pl.DataFrame:
        rows = [
            (host, name.value, detail, min(count, _LARGEST_COUNT))
            for (host, name, detail), count in self._counts.items()
        ]
        return pl.DataFrame(rows, DIAGNOSTICS, orient="row").sort("host", "name", "detail")
