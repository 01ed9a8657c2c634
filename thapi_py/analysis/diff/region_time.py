"""The elapsed time of a region, which its row in the tally is not: that adds up threads and nested calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.registry import MARKERS
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.batch import Batch


def of(files: TraceFiles, reading: ReadOptions, on_progress: Progress) -> int | None:
    """Returns the time in which any thread was in the region, for the rank or host where that is longest."""
    is_entry = (pl.col("name") == reading.region) & pl.col("backend").is_in(MARKERS)
    end = pl.col("start") + pl.col("duration")

    def entries(batches: Iterator[Batch]) -> list[pl.DataFrame]:
        calls = (each.filter(is_entry) for batch in batches for each in batch.calls)
        return [each.select("host", "rank", "start", end=end).drop_nulls("end").collect() for each in calls]

    plain = replace(reading, details=False, sites=False, cpu_samples=False)
    found = [each for part in pipeline.fold(files, entries, plain, on_progress).results for each in part]
    if not any(each.height for each in found):
        return None
    # An entry adds what is left of it after those of its rank that began earlier.
    covered = pl.col("end").cum_max().shift().over("host", "rank")
    added = (pl.col("end") - pl.max_horizontal("start", covered)).clip(0)
    ranks = (
        pl.concat(found).sort("start").with_columns(added=added).group_by("host", "rank").agg(pl.sum("added"))
    )
    return int(ranks.select(pl.max("added")).item())
