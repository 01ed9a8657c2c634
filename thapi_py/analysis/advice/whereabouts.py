"""Finds where late ranks were while others waited for them: their regions, functions and sites."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from thapi_py.analysis.advice import inputs
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.ingest.source_reader import CALL_BITS
from thapi_py.registry import MARKERS
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

_MOST_HOSTS = 8
_MOMENTS = 8  # at which each wait is looked at
_IN_SOURCE = 1 << CALL_BITS


@dataclass
class Whereabouts:
    """Each counts the time of the waits, which is ``total`` in all."""

    total: float = 0
    regions: Counter[str] = field(default_factory=Counter)  # the innermost
    functions: Counter[str] = field(default_factory=Counter)  # from CPU samples
    calls: Counter[str] = field(default_factory=Counter)  # that came late
    sites: Counter[str] = field(default_factory=Counter)  # of the samples, and of those calls


def of(waits: pl.DataFrame, files: TraceFiles, options: ReadOptions, on_progress: Progress) -> Whereabouts:
    """Reads again the hosts that caused the most of these waits."""
    found = Whereabouts()
    everything = replace(options, region=None, window=(None, None), details=False, totals_only=False)
    for clock, _ in (
        waits.group_by("other_clock").agg(pl.sum("duration")).top_k(_MOST_HOSTS, by="duration").rows()
    ):
        host = _Host(waits.filter(other_clock=clock), found)
        pipeline.fold(TraceFiles([files.sources[clock]]), host.read, everything, lambda _: on_progress(0))
    return found


class _Host:
    def __init__(self, waits: pl.DataFrame, found: Whereabouts) -> None:
        self._found = found
        found.total += int(waits["duration"].sum())
        self._calls = waits.group_by(id=pl.col("culprit_call") % _IN_SOURCE).agg(weight=pl.sum("duration"))
        fractions = pl.select(fraction=(pl.int_range(_MOMENTS) + 0.5) / _MOMENTS)
        before = (pl.col("duration") * pl.col("fraction")).cast(pl.Int64)
        self._moments = (
            waits.join(fractions, how="cross")
            .select(
                pid="other_pid", time=pl.col("other_start") - before, weight=pl.col("duration") / _MOMENTS
            )
            .sort("time")
            .with_row_index("moment")
        )

    def read(self, batches: Iterator[Batch]) -> None:
        found, regions = self._found, list[pl.DataFrame]()
        for batch in batches:
            columns = ("pid", "id", "backend", "name", "start", inputs.END, "site")
            calls = inputs.whole(batch.calls, schemas.BATCHED_CALLS).select(columns).collect()
            late = calls.with_columns(pl.col("id") % _IN_SOURCE).join(self._calls, on="id")
            _count(found.calls, late, "name")
            _count(found.sites, late, "site")
            regions = [_innermost([*regions, self._around(calls.filter(pl.col("backend").is_in(MARKERS)))])]
            for samples in pl.collect_all(batch.cpu_samples):
                near = self._moments.join_asof(
                    samples.select("pid", "time", "function", "site", "duration", taken="time").sort("time"),
                    on="time",
                    by="pid",
                    strategy="nearest",
                    check_sortedness=False,
                ).filter((pl.col("taken") - pl.col("time")).abs() <= pl.col("duration"))
                _count(found.functions, near, "function")
                _count(found.sites, near, "site")
        _count(found.regions, regions[0], "name")

    def _around(self, regions: pl.DataFrame) -> pl.DataFrame:
        """Pairs each moment with the regions of its process that were open then."""
        pairs = [regions.clear().join(self._moments, on="pid").select("moment", "weight", "name", "start")]
        for (pid,), own in regions.partition_by("pid", as_dict=True).items():
            moments = self._moments.filter(pid=pid)
            first, last = (
                moments["time"].search_sorted(own[each].fill_null(2**63 - 1)) for each in ("start", "end")
            )
            spans = (
                own.select("name", "start", at=pl.int_ranges(first, last)).filter(first < last).explode("at")
            )
            pairs.append(moments[spans["at"]].select("moment", "weight").hstack(spans.drop("at")))
        return pl.concat(pairs)


def _innermost(pairs: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(pairs).sort("start").unique("moment", keep="last")


def _count(counter: Counter[str], rows: pl.DataFrame, column: str) -> None:
    counter.update(dict(rows.drop_nulls(column).group_by(column).agg(pl.sum("weight")).sort(column).rows()))
