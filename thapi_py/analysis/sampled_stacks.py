"""Reads the CPU samples with the functions of their stacks, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import slices
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostics


class Frame(NamedTuple):
    function: str
    module: str | None = None
    file: str | None = None
    line: int | None = None


class HostSamples(NamedTuple):
    rows: pl.DataFrame  # host, rank, pid, tid, time, duration and stack. There is at least one
    stacks: dict[int, list[Frame]]  # those of the host's rows so far, each with its outermost frame first


def read(
    files: TraceFiles, options: ReadOptions, take: Callable[[HostSamples], None], on_progress: Progress
) -> Diagnostics:
    """Calls ``take`` for each chunk of a host's samples, from any thread. Returns what was lost."""

    def consume(batches: Iterator[Batch]) -> None:
        for batch in batches:
            if batch.cpu_samples:
                columns = ("host", "rank", "pid", "tid", "time", "duration", "stack", "function")
                table = pl.concat(batch.stacks).collect().lazy()
                stacks: dict[int, list[Frame]] = {}
                for rows in slices.computed("cpu_samples", pl.concat(batch.cpu_samples).select(columns)):
                    if new := [each for each in rows["stack"].unique() if each not in stacks]:
                        stacks = stacks | _stacks(rows.filter(pl.col("stack").is_in(new)), table)
                    if rows.height:
                        take(HostSamples(rows.drop("function"), stacks))

    sampled = replace(files, sources=[each for each in files.sources if each.has_cpu_samples], samples=[])
    options = replace(options, totals_only=True, details=False, sites=True, cpu_samples=True)
    return pipeline.fold(sampled, consume, options, on_progress).diagnostics


def _stacks(samples: pl.DataFrame, table: pl.LazyFrame) -> dict[int, list[Frame]]:
    used = samples.select("stack", "function").unique("stack")
    # As categories, since a join would copy a long name for each row.
    table = table.with_columns(pl.col("function", "module", "file").cast(pl.Categorical))
    rows = table.join(used.lazy().select("stack"), on="stack", how="semi").collect()
    distinct = rows.select(Frame._fields).unique().with_row_index("frame")
    frames = list(map(Frame._make, distinct.drop("frame").iter_rows()))
    numbered = rows.join(distinct, on=Frame._fields, nulls_equal=True).sort("depth", descending=True)
    # A stack with no frame is not in the table, but its samples have a name for their function.
    found = used.join(numbered.group_by("stack").agg("frame"), on="stack", how="left")
    found = found.with_columns(pl.when(pl.col("frame").is_null()).then("function"))
    return {
        stack: [frames[each] for each in numbers] if numbers else [Frame(function)]
        for stack, function, numbers in found.iter_rows()
    }
