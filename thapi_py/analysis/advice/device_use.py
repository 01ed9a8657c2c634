"""Measures how busy each device was, and finds its largest gaps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice.findings import DeviceUse, Gap
from thapi_py.analysis.advice.inputs import THREAD
from thapi_py.analysis.advice.processes import Processes
from thapi_py.analysis.long_rows import Parts, Rows, aligned, continued, reduced

_MOST_GAPS = 5
_START, _END, _KIND = pl.col("start"), pl.col("end"), pl.col("kind")
_NUMBER = lanes.lane_of(_START).alias("number")
_COUNTS_AS = {
    "busy": _KIND.is_not_null(),
    "copying": _KIND == "copy",
    "computing": _KIND == "kernel",
    "either": _KIND.is_in(["copy", "kernel"]),
}


def measured(host: Processes) -> tuple[list[DeviceUse], pl.DataFrame]:
    """Returns each device's use, and their gaps in that order with the thread that ended each."""
    if not host.commands.height:
        return [], pl.DataFrame()
    sums = host.kept(())
    holes = _holes(host.commands, sums)
    if host.regions.height:
        # Between visits to the region, filtered-out commands may have run. No command ends inside a hole, so
        # its start decides.
        visits = lanes.Timeline(host.on_progress, _visits(host))
        holes = (each.filter("is_inside") for each in lanes.marked(host.on_progress, holes, visits))
    idle, candidates = host.kept(()), list[pl.DataFrame]()
    for part in holes:
        rows = part.select("pid", "tid", _NUMBER, "start", "end", duration=_END - _START)
        idle.add(rows.group_by("number").agg(pl.sum("duration")))
        # The parts come by device, so only the last one's gaps can still be beaten.
        is_last = pl.col("number") == pl.max("number")
        largest = _largest(pl.concat([*candidates[-1:], rows]))
        candidates[-1:] = [largest.filter(~is_last), largest.filter(is_last)]
    gaps = pl.concat(candidates).with_columns(lanes.time_of(_START), lanes.time_of(_END))
    by_device = defaultdict(list)
    for number, start, duration in gaps["number", "start", "duration"].iter_rows():
        by_device[number].append(Gap(start, duration, None))
    idles = dict(reduced(idle, ["number"], pl.sum("duration")).iter_rows())
    totals = reduced(sums, ["number"], pl.sum(*_COUNTS_AS))
    totals = totals.join(
        host.devices.select(pl.col("number").cast(pl.Int64), "device", "untimed"), on="number"
    )
    uses = [
        DeviceUse(
            host.host,
            device,
            busy=busy,
            idle=idles.get(number, 0),
            copying=copying,
            computing=computing,
            overlap=copying + computing - either,
            gaps=by_device[number],
            untimed=untimed,
        )
        for number, busy, copying, computing, either, device, untimed in totals.sort("number").iter_rows()
    ]
    return uses, gaps.select("pid", "tid", "start", "end")


def _holes(commands: Parts, sums: Rows) -> Iterator[pl.DataFrame]:
    """Yields the holes, each with the thread that issued the next command. Adds busy times to ``sums``."""
    ends = {name: pl.when(counts).then(_END).otherwise(lanes.NOWHERE) for name, counts in _COUNTS_AS.items()}
    reached = {name: pl.col(name).cum_max() for name in _COUNTS_AS}
    before = {f"{name}_before": each.shift() for name, each in reached.items()}
    gains = {
        name: pl.when(counts).then((_END - pl.max_horizontal(_START, f"{name}_before")).clip(0))
        for name, counts in _COUNTS_AS.items()
    }
    for part in continued((each.with_columns(**ends) for each in commands), **reached, **before):
        sums.add(part.select(_NUMBER, **gains).group_by("number").sum())
        holes = part.select("pid", "tid", start="busy_before", end="start").filter(_START < _END)
        yield holes.filter(lanes.lane_of(_END) == _NUMBER)


def _largest(holes: pl.DataFrame) -> pl.DataFrame:
    duration = pl.col("duration")
    holes = holes.filter(duration >= duration.top_k(_MOST_GAPS).min().over("number"))
    ranked = holes.sort("number", "duration", "start", descending=[False, True, False])
    return ranked.filter(pl.int_range(pl.len()).over("number") < _MOST_GAPS)


def _visits(host: Processes) -> Iterator[pl.DataFrame]:
    """Yields on each device's lane the span of the commands that each visit to the region issued."""
    starts = (each.select(at=lanes.place(THREAD, _START)).drop_nulls() for each in host.regions)
    last_visit: list[pl.DataFrame] = []
    going_on: list[pl.DataFrame] = []
    for (commands, visits), _ in aligned(host.issued, Rows(host.on_progress, starts, key="at")):
        visits = pl.concat([*last_visit, visits])
        latest = pl.concat([pl.Series([None], dtype=pl.Int128), visits["at"]]).gather(
            visits["at"].search_sorted(commands["at"], "right")
        )
        # A thread's commands before its first visit count as one more.
        thread_start = lanes.place(lanes.lane_of(pl.col("at")), pl.lit(-(2**63)))
        rows = commands.select(
            "number", "start", "end", visit=pl.max_horizontal(pl.lit(latest), thread_start)
        )
        spans = pl.concat([*going_on, rows]).group_by("number", "visit").agg(_START.min(), _END.max())
        yield lanes.placed(spans, pl.col("number"))
        last_visit = [visits.tail(1)]
        going_on = [spans.filter(pl.col("visit") == pl.max("visit")).select(rows.columns)]
