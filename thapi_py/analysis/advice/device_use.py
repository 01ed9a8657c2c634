"""Measures how busy each device was, and what the host did while the device was idle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.advice.findings import DeviceUse, Gap
from thapi_py.analysis.advice.inputs import END, Inputs, whole
from thapi_py.registry import MARKERS
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch
from thapi_py.tables.naming import OWN_CODE

_MOST_GAPS, _LEAST_SAMPLES = 5, 2
_START, _END = pl.col("start"), pl.col("end")


def measured(host: str | None, inputs: Inputs) -> Iterator[tuple[DeviceUse, pl.DataFrame]]:
    """Yields each device's use, and its largest gaps with the ``pid`` and ``tid`` that ended each."""
    # A barrier's time is spent waiting.
    commands = inputs.commands.select("device", "pid", "tid", "call", "kind", "start", "end", "error")
    commands = commands.filter(pl.col("kind") != "barrier")
    for device in commands["device"].unique().sort():
        rows = commands.filter(pl.col("device").eq_missing(device))
        untimed = rows.select((_END.is_null() & ~pl.col("error")).sum()).item()
        rows = rows.drop_nulls("end")
        if rows.is_empty():
            continue
        busy = intervals.merged(rows)
        holes = intervals.holes(busy)
        if inputs.regions.height:
            holes = _within_regions(holes, rows, inputs)
        holes = holes.with_columns(duration=_END - _START)
        largest = holes.top_k(_MOST_GAPS, by=["duration", "start"], reverse=[False, True])
        enders = _with_threads(rows.filter(_START.is_in(largest["end"].implode())).drop("tid"), inputs)
        enders = enders.sort("pid", "tid").unique("start", keep="first").select("pid", "tid", end="start")
        largest = largest.join(enders, on="end").sort("duration", "start", descending=[True, False])
        copies, kernels = (intervals.merged(rows.filter(kind=kind)) for kind in ("copy", "kernel"))
        copying = intervals.length(copies)
        use = DeviceUse(
            host,
            device,
            busy=intervals.length(busy),
            idle=int(holes["duration"].sum()),
            copying=copying,
            computing=intervals.length(kernels),
            overlap=copying - intervals.outside(kernels, copies),
            gaps=[Gap(start, duration, None) for start, duration in largest["start", "duration"].rows()],
            untimed=untimed,
        )
        yield use, largest.select("pid", "tid", "start", "end", device=pl.lit(device, pl.UInt64))


def _with_threads(commands: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    calls = inputs.calls.filter(pl.col("id").is_in(commands["call"].implode()))
    return commands.join(calls.select("tid", call="id", issued="start"), on="call", how="left")


def _within_regions(holes: pl.DataFrame, commands: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    """Keeps the holes inside a visit to the region. Between visits, filtered-out commands may have run."""
    visits = inputs.regions.select("pid", "tid", visit="start").sort("visit")
    # A command with no traced call is placed by its own start time.
    commands = _with_threads(commands, inputs).with_columns(pl.col("issued").fill_null(_START)).sort("issued")
    commands = commands.join_asof(
        visits, left_on="issued", right_on="visit", by=["pid", "tid"], check_sortedness=False
    )
    spans = intervals.merged(commands.group_by("pid", "tid", "visit").agg(_START.min(), _END.max()))
    holes = holes.join_asof(spans.rename({"end": "until"}), on="start", check_sortedness=False)
    return holes.filter(pl.col("until") >= _END).drop("until")


def api_calls(batch: Batch) -> pl.DataFrame:
    """Returns the calls that keep a thread from the program's own code."""
    calls = whole(batch.calls, schemas.BATCHED_CALLS).filter(~pl.col("backend").is_in(MARKERS))
    rows = calls.select("pid", "tid", "name", "site", "api_depth", "start", END).collect()
    names = rows["name"].unique()
    own_code = names.filter(names.str.contains(OWN_CODE))
    return rows.filter(~pl.col("name").is_in(own_code.implode()), pl.col("api_depth").fill_null(0) == 0)


def calls_in_gaps(calls: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Returns how long each function ran at each site during each gap, on the thread that ended it.

    ``new`` leaves out what earlier calls cover, so that it adds up even where the trace lacks the nesting.
    """
    gaps = gaps.rename({"start": "gap", "end": "until", "tid": "ender"})
    shared = pl.min_horizontal(_END, "until") - pl.max_horizontal(_START, "gap")
    first, last = calls["start"].min(), calls["end"].max()
    near = gaps.clear() if last is None else gaps.filter(pl.col("until") > first, pl.col("gap") < last)
    reached = _END.cum_max().shift().over("device", "gap", "tid", order_by="start")
    new = pl.min_horizontal(_END, "until") - pl.max_horizontal(_START, "gap", reached)
    return (
        calls.lazy()
        .join(near.lazy(), on="pid")
        .filter(shared > 0, (pl.col("tid") == pl.col("ender")).fill_null(True))
        .with_columns(new=new.clip(0))
        .group_by("device", "gap", "tid", "name", "site")
        .agg(pl.sum("new"), covered=shared.sum())
        .collect()
    )


def samples_in_gaps(samples: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Like ``calls_in_gaps``. A sample stands for the CPU time before it, and one alone shows little."""
    long = gaps.filter(_LEAST_SAMPLES * pl.lit(samples["duration"].min(), pl.Int64) <= _END - _START)
    named = pl.col("function", "site").cast(pl.String)
    spans = samples.select("pid", "tid", named, start=pl.col("time") - pl.col("duration"), end="time")
    return calls_in_gaps(spans.rename({"function": "name"}), long)


def explained(use: DeviceUse, calls: pl.DataFrame, samples: pl.DataFrame) -> DeviceUse:
    calls, samples = (each.filter(pl.col("device").eq_missing(use.device)) for each in (calls, samples))
    by_calls, by_samples = _longest(calls), _longest(samples)
    together = dict(calls.group_by("gap", "tid").agg(pl.sum("new")).group_by("gap").agg(pl.max("new")).rows())

    def named(gap: Gap) -> Gap:
        gap = replace(gap, in_calls=min(together.get(gap.start, 0), gap.duration))
        # Blame a function only if it covers at least a quarter of the gap.
        for behind in (by_calls, by_samples):
            name, covered, site = behind.get(gap.start, (None, 0, None))
            if covered * 4 >= gap.duration:
                covered = min(covered, gap.duration)
                return replace(gap, behind=name, covered=covered, is_sampled=behind is by_samples, site=site)
        return gap

    return replace(use, gaps=[named(gap) for gap in use.gaps])


def _longest(covers: pl.DataFrame) -> dict[int, tuple[str | None, int, str | None]]:
    """Returns, by each gap's start, the function that ran longest, its time, and the site of most of that."""
    by_site = covers.group_by("gap", "tid", "name", "site").agg(pl.col("covered").sum())
    ranked = by_site.sort("covered", "site", descending=[True, False])
    totals = ranked.group_by("gap", "tid", "name").agg(pl.col("covered").sum(), pl.col("site").first())
    longest = totals.sort("covered", "name", descending=[True, False]).unique("gap", keep="first")
    return {start: (name, covered, site) for start, name, covered, site in longest.drop("tid").rows()}
