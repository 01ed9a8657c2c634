"""Finds in which regions, functions and sites late ranks spent longer than the ranks that waited for them.

The excess need not come last: a rank may fall behind early in a step, and be in code that all ranks share
while the others wait. So both ranks are looked at, at even moments since they were last level.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice import inputs
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.ingest.source_reader import CALL_BITS
from thapi_py.registry import MARKERS
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas, slices
from thapi_py.tables.batch import Batch

_MOST_HOSTS = 4  # of the late ranks, and as many of those that waited
_MOMENTS = 100_000
_IN_SOURCE = 1 << CALL_BITS
_PID = pl.col("pid")
_AT = lanes.place(_PID, pl.col("time"))


@dataclass
class Whereabouts:
    """Each counts the late ranks' excess of time. The waits are ``total`` in all."""

    total: float = 0
    regions: Counter[str] = field(default_factory=Counter)  # the innermost
    functions: Counter[str] = field(default_factory=Counter)  # from CPU samples
    calls: Counter[str] = field(default_factory=Counter)  # that came late
    sites: Counter[str] = field(default_factory=Counter)  # of the samples, and of those calls


def with_leads(waits: pl.DataFrame, worlds: pl.DataFrame) -> pl.DataFrame:
    """Adds ``lead``: the time since the waiting process last ended a wait, its own or another's."""
    process = ["clock", "pid"]
    levels = pl.concat(
        [
            worlds.select(*process, level="began"),
            waits.select(*process, level=pl.col("start") + pl.col("duration")),
            waits.select(clock="other_clock", pid="other_pid", level="other_start"),
        ]
    )
    rows = waits.sort("start").join_asof(
        levels.sort("level"), left_on="start", right_on="level", by=process, check_sortedness=False
    )
    return rows.with_columns(lead=(pl.col("start") - pl.col("level")).fill_null(0))


def of(waits: pl.DataFrame, files: TraceFiles, options: ReadOptions, on_progress: Progress) -> Whereabouts:
    """Reads again the hosts that had the most of these waits, which are from ``with_leads``."""
    for side in ("other_clock", "clock"):
        hosts = waits.group_by(side).agg(pl.sum("duration")).top_k(_MOST_HOSTS, by=["duration", side])
        waits = waits.join(hosts, on=side, how="semi", maintain_order="left")
    found, moments = Whereabouts(int(waits["duration"].sum())), _moments(waits)
    everything = replace(options, region=None, window=(None, None), details=False, totals_only=False)
    for clock in moments["clock"].unique().sort():
        host = _Host(waits.filter(other_clock=clock), moments.filter(clock=clock), found)
        pipeline.fold(TraceFiles([files.sources[clock]]), host.read, everything, lambda _: on_progress(0))
    return found


def _moments(waits: pl.DataFrame) -> pl.DataFrame:
    """Each stands for a ``weight`` of time, which is negative for a rank that waited."""
    late = waits.select(
        clock="other_clock",
        pid="other_pid",
        end="other_start",
        length=pl.col("lead") + pl.col("duration"),
        sign=1,
    )
    spans = pl.concat([late, waits.select("clock", "pid", end="start", length="lead", sign=-1)])
    # The spans are laid end to end, and the moments spread over that line.
    spans = spans.with_columns(reach=pl.col("length").cum_sum())
    step = int(spans["length"].sum()) / _MOMENTS
    places = ((pl.int_range(_MOMENTS, eager=True) + 0.5) * step).cast(pl.Int64)
    return spans[spans["reach"].search_sorted(places)].select(
        "clock", "pid", time=pl.col("end") - (pl.col("reach") - places), weight=pl.col("sign") * step
    )


class _Host:
    def __init__(self, caused: pl.DataFrame, moments: pl.DataFrame, found: Whereabouts) -> None:
        self._found = found
        self._calls = caused.group_by(id=pl.col("culprit_call") % _IN_SOURCE).agg(weight=pl.sum("duration"))
        self._moments = moments.drop("clock").with_columns(at=_AT).sort("at").with_row_index("moment")

    def read(self, batches: Iterator[Batch]) -> None:
        found, regions, samples = self._found, list[pl.DataFrame](), list[pl.DataFrame]()
        for batch in batches:
            columns = ("pid", "id", "backend", inputs.NAME, "start", inputs.END, inputs.SITE)
            calls = inputs.whole(batch.calls, schemas.BATCHED_CALLS).select(columns).collect()
            late = calls.with_columns(pl.col("id") % _IN_SOURCE).join(self._calls, on="id")
            _count(found.calls, late, "name")
            _count(found.sites, late, "site")
            if (around := self._around(calls.filter(pl.col("backend").is_in(MARKERS)))).height:
                regions = [_best([*regions, around], pl.col("start", "id"))]
            for rows in (part for each in batch.cpu_samples for part in slices.computed("cpu_samples", each)):
                samples = [
                    _best([*samples, self._nearest(rows.lazy())], -pl.col("distance"), pl.col("taken"))
                ]
        for each in regions:
            _count(found.regions, each, "name")
        for each in samples:
            near = each.filter(pl.col("distance") <= pl.col("duration"))
            _count(found.functions, near, "function")
            _count(found.sites, near, "site")

    def _nearest(self, samples: pl.LazyFrame) -> pl.DataFrame:
        named = pl.col("function", "site").cast(pl.Categorical)
        rows = samples.select("pid", "time", named, "duration", taken="time").collect().sort("time")
        near = self._moments.join_asof(rows, on="time", by="pid", strategy="nearest", check_sortedness=False)
        return near.drop_nulls("taken").with_columns(distance=(pl.col("taken") - pl.col("time")).abs())

    def _around(self, regions: pl.DataFrame) -> pl.DataFrame:
        """Pairs each moment with the region of its process that began last, of those that were open then."""
        first, last = (
            self._moments["at"].search_sorted(regions.select(lanes.place(_PID, time)).to_series(), "left")
            for time in (pl.col("start"), pl.col("end").fill_null(2**63 - 1))
        )
        spans = regions.select("name", "start", "id", first=first, last=last)
        spans = spans.filter(pl.col("first") < pl.col("last"), pl.col("start").is_not_null())
        spans = spans.sort("first", "start", "id")
        pieces = pl.DataFrame(
            _on_top(spans["first"].to_list(), spans["last"].to_list()),
            dict.fromkeys(["span", "first", "last"], pl.Int64),
            orient="row",
        )
        pairs = pieces.select("span", moment=pl.int_ranges("first", "last")).explode("moment").drop_nulls()
        moments = self._moments.select("moment", "weight")[pairs["moment"]]
        return moments.hstack(spans.select("name", "start", "id")[pairs["span"]])


def _on_top(firsts: list[int], lasts: list[int]) -> Iterator[tuple[int, int, int]]:
    """Lays ranges on one another in order of their starts, and yields the visible pieces with their index."""
    stack: list[int] = []
    for index, (at, until) in enumerate(pairwise([*firsts, max(lasts, default=0)])):
        stack.append(index)
        while stack and at < until:
            if at < (end := min(lasts[stack[-1]], until)):
                yield stack[-1], at, end
                at = end
            if lasts[stack[-1]] <= at:
                stack.pop()


def _best(pairs: list[pl.DataFrame], *merits: pl.Expr) -> pl.DataFrame:
    return pl.concat(pairs).sort(merits).unique("moment", keep="last")


def _count(counter: Counter[str], rows: pl.DataFrame, column: str) -> None:
    counter.update(dict(rows.drop_nulls(column).group_by(column).agg(pl.sum("weight")).sort(column).rows()))
