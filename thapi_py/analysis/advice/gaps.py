"""Finds what the host did during the devices' largest gaps, on the threads that ended them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from thapi_py.analysis import intervals, lanes
from thapi_py.analysis.advice.findings import DeviceUse, Gap
from thapi_py.analysis.advice.inputs import END, IDS, NAME, SITE, THREAD, matching, whole
from thapi_py.analysis.long_rows import Rows, continued, reduced
from thapi_py.base.parallel import Progress
from thapi_py.registry import MARKERS, OWN_CODE
from thapi_py.tables import schemas

_LEAST_SAMPLES = 2
_START, _END, _PID = pl.col("start"), pl.col("end"), pl.col("pid")
_FUNCTION = ["pid", "tid", "name", "site"]


def api_calls(frames: list[pl.LazyFrame], left: pl.DataFrame | None = None) -> pl.DataFrame:
    """Returns the calls that keep a thread from the program's own code.

    With ``Unfinished.left``, it returns the other ones that do, which only seem to be inside those.
    """
    calls, depth = whole(frames, schemas.BATCHED_CALLS), pl.col("api_depth").fill_null(0)
    calls = calls.filter(~pl.col("backend").is_in(MARKERS))
    if left is None:
        calls = calls.filter(depth == 0)
    else:
        around = left.lazy().filter(~pl.col("name").str.contains(OWN_CODE))
        around = around.select("pid", "tid", since="start", api_depth=depth + 1)
        around = around.group_by("pid", "tid", "api_depth").agg(pl.min("since"))
        calls = calls.join(around, on=["pid", "tid", "api_depth"]).filter(pl.col("since") <= _START)
    rows = calls.select(IDS, NAME, SITE, "start", END).collect()
    return rows.filter(~matching(rows["name"], OWN_CODE))


class Covers:
    """Adds up how long each function ran at each site during each gap. A gap with no ``tid`` takes all."""

    def __init__(self, gaps: pl.DataFrame, on_progress: Progress) -> None:
        self._gaps = gaps
        self._any_gap = intervals.merged(lanes.placed(gaps, _PID))
        self._calls = Rows(on_progress, key="at")

    def note(self, calls: pl.DataFrame) -> None:
        """Takes calls in any order, from any thread."""
        calls = calls.filter(_START < _END)
        spans = lanes.placed(calls.select("pid", "start", "end"), _PID)
        firsts, lasts = self._any_gap["start"], self._any_gap["end"]
        near = calls.filter(
            lasts.search_sorted(spans["start"], "right") < firsts.search_sorted(spans["end"], "left")
        )
        self._calls.add(near.with_columns(at=lanes.place(THREAD, _START), reach=lanes.place(THREAD, _END)))

    def totals(self) -> pl.DataFrame:
        """``new`` leaves out what earlier calls cover, so that it adds up even with no known nesting."""
        reach = pl.col("reach").cum_max()
        parts = continued(self._calls, reach=reach, reached=pl.max_horizontal("at", reach.shift()))
        return reduced(map(self._shares, parts), ["gap", "tid", "name", "site"], pl.sum("new", "covered"))

    def _shares(self, calls: pl.DataFrame) -> pl.DataFrame:
        """Gives each function a lane, so that a call is not looked at once for each gap that it is in."""
        functions = calls.group_by(_FUNCTION).agg(first=_START.min(), last=_END.max()).with_row_index("lane")
        calls, lane = calls.join(functions, on=_FUNCTION, nulls_equal=True), pl.col("lane")
        threadless = self._gaps.filter(pl.col("tid").is_null()).drop("tid")
        pairs = pl.concat(
            [functions.join(self._gaps, on=["pid", "tid"]), functions.join(threadless, on="pid")]
        )
        pairs = lanes.placed(pairs.filter(pl.col("first") < _END, pl.col("last") > _START), lane)
        unreached = calls.with_columns(start=lanes.time_of(pl.col("reached")))
        return pairs.with_columns(
            covered=intervals.shared(lanes.placed(calls, lane), pairs),
            new=intervals.shared(lanes.placed(unreached, lane), pairs),
        ).filter(pl.col("covered") > 0)


def sampled(samples: Rows, gaps: pl.DataFrame, on_progress: Progress) -> pl.DataFrame | None:
    """Like ``Covers.totals``. A sample stands for the CPU time before it, and one alone shows little."""
    if not samples.height:
        return None
    shortest = pl.concat(each.min() for each in samples.select("duration"))["duration"].min()
    covers = Covers(gaps.filter(_LEAST_SAMPLES * pl.lit(shortest, pl.Int64) <= _END - _START), on_progress)
    start = pl.col("time") - pl.col("duration")
    for each in samples:
        covers.note(each.select("pid", "tid", "site", name="function", start=start, end="time"))
    return covers.totals()


def explained(
    uses: list[DeviceUse], calls: pl.DataFrame, samples: pl.DataFrame | None
) -> Iterator[DeviceUse]:
    """The totals' ``gap`` numbers the gaps of all uses in order."""
    by_calls, by_samples = _longest(calls), {} if samples is None else _longest(samples)
    together = dict(calls.group_by("gap", "tid").agg(pl.sum("new")).group_by("gap").agg(pl.max("new")).rows())

    def named(number: int, gap: Gap) -> Gap:
        gap = replace(gap, in_calls=together.get(number, 0))
        # Blame a function only if it covers at least a quarter of the gap.
        for behind in (by_calls, by_samples):
            name, covered, site = behind.get(number, (None, 0, None))
            if covered * 4 >= gap.duration:
                covered = min(covered, gap.duration)
                return replace(gap, behind=name, covered=covered, is_sampled=behind is by_samples, site=site)
        return gap

    first = 0
    for use in uses:
        yield replace(use, gaps=[named(*each) for each in enumerate(use.gaps, first)])
        first += len(use.gaps)


def _longest(covers: pl.DataFrame) -> dict[int, tuple[str | None, int, str | None]]:
    """Returns, by gap, the function that ran longest, its time, and the site of most of that."""
    ranked = covers.sort("covered", "site", descending=[True, False])
    totals = ranked.group_by("gap", "tid", "name").agg(pl.col("covered").sum(), pl.col("site").first())
    longest = totals.sort("covered", "name", "tid", descending=[True, False, False]).unique(
        "gap", keep="first"
    )
    return {gap: (name, covered, site) for gap, name, covered, site in longest.drop("tid").rows()}
