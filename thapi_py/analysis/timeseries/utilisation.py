"""Computes when each device was running a command, and when each host was inside a traced call."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.registry import MARKERS
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import conform

LANE = pl.Schema({"table": pl.String, "host": pl.String, "device": pl.UInt64})
_STRETCH = pl.Schema({**LANE, "start": pl.Int64(), "end": pl.Int64()})
# Intervals held back for merging, since timings come out of order. One that arrives later than this many
# others may have its overlap counted twice.
_HELD = 20_000


def empty() -> Bins:
    return Bins(LANE, pl.Schema({"busy": pl.Int64}), [pl.col("busy").sum()])


class Utilisation:
    def __init__(self) -> None:
        self._bins = empty()
        self._held = {"host": _STRETCH.to_frame(), "device": _STRETCH.to_frame()}

    def feed(self, batch: Batch) -> None:
        # Leave out regions: they enclose the program's own work, and would make every host look busy.
        calls = [each.filter(~pl.col("backend").is_in(MARKERS).fill_null(False)) for each in batch.calls]
        # A barrier's time is spent waiting.
        commands = [each.filter(pl.col("kind").ne_missing("barrier")) for each in batch.device]
        for table, frames in (("host", calls), ("device", commands)):
            if frames:
                new = pl.concat(_stretches(each, table) for each in frames).collect()
                united = _united(pl.concat([self._held[table], new]))
                if united.height > _HELD:
                    united = united.sort("end")
                    self._bin(united.head(-_HELD))
                self._held[table] = united.tail(_HELD)

    def finish(self) -> Bins:
        self._bin(pl.concat(self._held.values()))
        return self._bins

    def _bin(self, stretches: pl.DataFrame) -> None:
        if stretches.is_empty():
            return
        start, end, number = pl.col("start"), pl.col("end"), pl.col("bin")
        self._bins.cover(*stretches.select(start.min(), end.max() - 1).row(0))
        width = pl.lit(self._bins.width, pl.Int64)
        pieces = stretches.with_columns(bin=pl.int_ranges(start // width, (end - 1) // width + 1))
        busy = pl.min_horizontal(end, (number + 1) * width) - pl.max_horizontal(start, number * width)
        self._bins.add(pieces.explode("bin").with_columns(busy=busy))


def _stretches(rows: pl.LazyFrame, table: str) -> pl.LazyFrame:
    timed = rows.with_columns(table=pl.lit(table), end=pl.col("start") + pl.col("duration"))
    return conform(timed.filter(pl.col("end") > pl.col("start")), _STRETCH)


def _united(stretches: pl.DataFrame) -> pl.DataFrame:
    """Merges the intervals of each host and device, so that overlapping calls or commands count once."""
    parts = [stretches.clear()]
    for lane in stretches.partition_by("host", "device"):
        parts.append(lane.select(*LANE).head(1).join(intervals.merged(lane), how="cross"))
    return pl.concat(parts)
