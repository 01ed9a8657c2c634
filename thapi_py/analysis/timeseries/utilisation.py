"""Computes when each device was running a command, and when each host was inside a traced call."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.long_rows import reduced
from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.base.parallel import Progress
from thapi_py.registry import MARKERS
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

LANE = pl.Schema({"table": pl.String, "host": pl.String, "device": pl.UInt64})
_START, _END = pl.col("start"), pl.col("end")
_THREAD, _DEPTH = ["pid", "tid"], pl.col("depth")
_IS_CALL = ~pl.col("backend").is_in(MARKERS).fill_null(False)


def empty() -> Bins:
    return Bins(LANE, pl.Schema({"busy": pl.Int64}), [pl.col("busy").sum()])


class Unfinished:
    """Finds out which of a source's calls with no exit were still under way when their process was last seen.

    The others were left at an unknown time, by a longjmp or with a lost exit. That shows if their thread
    returns from a call around them, or enters the same function again.
    """

    def __init__(self) -> None:
        self._calls: list[pl.DataFrame] = []
        self._seen = pl.DataFrame(schema={"pid": pl.Int32, "last": pl.Int64})
        self._latest: list[pl.DataFrame] = []  # the last start and end, by thread, depth and function

    def feed(self, batch: Batch) -> None:
        end = _START + pl.col("duration")
        seen = [each.select("pid", last=end) for each in batch.device]
        for frame in batch.calls:
            # An outermost call's name does not matter, and most calls are outermost.
            name = pl.when(_DEPTH > 0).then("name")
            rows = frame.select(*_THREAD, "depth", "start", name=name, end=end, is_call=_IS_CALL).collect()
            latest = self._merged(rows)
            seen.append(latest.lazy().select("pid", last=pl.max_horizontal(_START, _END)))
            self._latest = [self._merged(pl.concat([*self._latest, latest.filter("is_call")]))]
            if rows["end"].has_nulls():
                own = frame.filter(_IS_CALL, end.is_null())
                self._calls.append(schemas.conform(own, schemas.BATCHED_CALLS).collect())
        self._seen = pl.concat([self._seen.lazy(), *seen]).group_by("pid").max().collect()

    @staticmethod
    def _merged(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(*_THREAD, "depth", "name", "is_call").agg(_START.max(), _END.max())

    def lasting(self) -> pl.DataFrame:
        """Returns those under way, each with a duration until its process was last seen."""
        calls = self._judged().filter(~pl.col("is_closed"), ~pl.col("is_repeated"))
        calls = calls.join(self._seen, on="pid", nulls_equal=True)
        return calls.with_columns(duration=pl.col("last") - _START).select(*schemas.BATCHED_CALLS)

    def left(self) -> pl.DataFrame:
        """Returns those that were left, and that all later calls of their thread still seem to be inside."""
        return self._judged().filter(~pl.col("is_closed"), "is_repeated").select(*schemas.BATCHED_CALLS)

    def _judged(self) -> pl.DataFrame:
        calls = pl.concat([schemas.BATCHED_CALLS.to_frame(), *self._calls]).with_row_index("row")
        if calls.is_empty():
            return calls.with_columns(is_closed=False, is_repeated=False)
        pairs = calls.lazy().join(self._latest[0].lazy(), on=_THREAD, suffix="_other", nulls_equal=True)
        depth, is_later = pl.col("depth_other"), pl.col("start_other") > _START
        # With no depth, any later call may be one that followed it.
        is_closed = ((depth < _DEPTH) & (_END >= _START)) | ((depth <= _DEPTH).fill_null(True) & is_later)
        is_repeated = is_later & (pl.col("name") == pl.col("name_other"))
        verdicts = pairs.group_by("row").agg(is_closed=is_closed.any(), is_repeated=is_repeated.any())
        return calls.join(verdicts.collect(engine="streaming"), on="row")


class Utilisation:
    """Overlapping calls or commands count once, however far apart in the trace their timings come."""

    def __init__(self, on_progress: Progress) -> None:
        self._lanes = LANE.to_frame()  # a row's index is its lane
        self._stretches = lanes.Timeline(on_progress)
        self._bins = empty()
        self._unfinished = Unfinished()

    def feed(self, batch: Batch) -> None:
        self._unfinished.feed(batch)
        # Leave out regions: they enclose the program's own work, and would make every host look busy.
        for calls in batch.calls:
            self._add(calls.filter(_IS_CALL), "host", pl.lit(None))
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
        self._add(self._unfinished.lasting().lazy(), "host", pl.lit(None))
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
