"""Computes when each device was running a command, and when each host was inside a traced call."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.long_rows import reduced
from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.base.parallel import Progress
from thapi_py.registry import MARKERS
from thapi_py.tables.batch import Batch

LANE = pl.Schema({"table": pl.String, "host": pl.String, "device": pl.UInt64})
_START, _END = pl.col("start"), pl.col("end")


def empty() -> Bins:
    return Bins(LANE, pl.Schema({"busy": pl.Int64}), [pl.col("busy").sum()])


class Utilisation:
    """Overlapping calls or commands count once, however far apart in the trace their timings come."""

    def __init__(self, on_progress: Progress) -> None:
        self._lanes = LANE.to_frame()  # a row's index is its lane
        self._stretches = lanes.Timeline(on_progress)
        self._bins = empty()

    def feed(self, batch: Batch) -> None:
        # Leave out regions: they enclose the program's own work, and would make every host look busy.
        for calls in batch.calls:
            self._add(calls.filter(~pl.col("backend").is_in(MARKERS).fill_null(False)), "host", pl.lit(None))
        # A barrier's time is spent waiting.
        for commands in batch.device:
            self._add(commands.filter(pl.col("kind").ne_missing("barrier")), "device", pl.col("device"))

    def _add(self, frame: pl.LazyFrame, table: str, device: pl.Expr) -> None:
        timed = frame.select("host", "start", device=device.cast(pl.UInt64), end=_START + pl.col("duration"))
        rows = timed.filter(_END > _START).collect()
        if rows.is_empty():
            return
        self._bins.cover(*rows.select(_START.min(), _END.max() - 1).row(0))
        own = rows.select("host", "device")
        is_one = all(each.eq_missing(each[:1]).all() for each in own)  # as is usual, and far faster to see
        own = (own[:1] if is_one else own.unique()).select(pl.lit(table).alias("table"), "host", "device")
        self._lanes = pl.concat([self._lanes, own]).unique(maintain_order=True)
        known = self._lanes.with_row_index("lane").join(own, on=own.columns, how="semi", nulls_equal=True)
        if known.height > 1:
            rows = rows.join(known, on=["host", "device"], nulls_equal=True, maintain_order="left")
        lane = pl.col("lane") if known.height > 1 else pl.lit(known["lane"][0])
        self._stretches.add(lanes.placed(rows, lane))

    def finish(self) -> Bins:
        if self._stretches.rows.height:
            busy = reduced(map(self._pieces, self._stretches), ["lane", "bin"], pl.sum("busy"))
            self._bins.add(busy.hstack(self._lanes[busy["lane"]]))
        return self._bins

    def _pieces(self, placed: pl.DataFrame) -> pl.DataFrame:
        width, number = pl.lit(self._bins.width, pl.Int64), pl.col("bin")
        rows = lanes.timed(placed, "lane").filter(_END > _START)
        pieces = rows.with_columns(bin=pl.int_ranges(_START // width, (_END - 1) // width + 1))
        busy = pl.min_horizontal(_END, (number + 1) * width) - pl.max_horizontal(_START, number * width)
        return pieces.explode("bin").select("lane", "bin", busy=busy)
