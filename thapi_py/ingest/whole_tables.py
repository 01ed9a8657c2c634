"""Reads a trace's tables into memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import mpi, pipeline
from thapi_py.ingest.options import ReadOptions
from thapi_py.store import summary
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

Watch = Callable[[Batch], None]  # called from any thread with each batch

ORDER = {
    "calls": ["start", "id"],
    "device": ["start", "call", "pid", "tid", "raw_name"],
    "traffic": ["start", "call"],
    "samples": ["time", "host", "device", "metric"],
    "cpu_samples": ["time", "host", "pid", "tid"],
    "stacks": ["stack", "depth"],
}


class Part(NamedTuple):
    """What is needed of a table. None stands for all."""

    columns: list[str] | None = None
    predicate: pl.Expr | None = None


def read_tables(
    files: TraceFiles,
    options: ReadOptions,
    wanted: Collection[str] = schemas.BATCHED,
    on_progress: Progress = lambda _: None,
) -> dict[str, pl.DataFrame]:
    """Returns the ``wanted`` tables, the diagnostics and the timers."""
    tables = scan_tables(files, options, dict.fromkeys(wanted, Part()), on_progress, lambda _: None)
    return {name: rows.collect() for name, rows in tables.items()}


def for_tables(options: ReadOptions, tables: Collection[str]) -> ReadOptions:
    """Returns options under which the reader makes a row of each call only if these tables need that."""
    return options if "calls" in tables or "cpu_samples" in tables else replace(options, totals_only=True)


def scan_tables(
    files: TraceFiles, options: ReadOptions, wanted: Mapping[str, Part], on_progress: Progress, watch: Watch
) -> dict[str, pl.LazyFrame]:
    """Like ``read_tables``. A column that is not needed may be null, and a row may be missing.

    Messages and waits stay compressed, and a query unpacks only its own columns.
    """
    names = [name for name in schemas.BATCHED if name in wanted]
    matched = [name for name in schemas.MATCHED if name in wanted]

    def collect(batches: Iterator[Batch]) -> dict[str, list[pl.DataFrame]]:
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in names}
        for batch in mpi.passing(batches, matcher) if matched else batches:
            watch(batch)
            for name in names:
                parts[name] += pl.collect_all(
                    _needed(each, name, wanted[name]) for each in batch.public(name)
                )
        return parts

    with mpi.Matcher() as matcher:
        outcome = pipeline.fold(files, collect, for_tables(options, names), on_progress)
        found = {name: _compressed(matcher.table(name), schemas.SCHEMAS[name]) for name in matched}
    for name in names:
        schema = schemas.SCHEMAS[name]
        empty = _needed(schema.to_frame().lazy(), name, Part(wanted[name].columns)).collect()
        rows = pl.concat([empty, *(frame for parts in outcome.results for frame in parts.pop(name))])
        found[name] = schemas.conform(_sorted(rows, name).lazy(), schema)
    return found | {
        "diagnostics": outcome.diagnostics.frame().lazy(),
        "timers": _in_order(outcome.timers).lazy(),
    }


def _needed(rows: pl.LazyFrame, table: str, part: Part) -> pl.LazyFrame:
    rows = rows if part.predicate is None else rows.filter(part.predicate)
    return rows if part.columns is None else rows.select(*dict.fromkeys([*part.columns, *ORDER[table]]))


def _sorted(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    keys = [pl.col(name) for name in ORDER[table]]
    if "raw_name" in ORDER[table]:  # as a key, a long name would be copied for each row
        names = rows["raw_name"].unique().drop_nulls().sort()
        keys[ORDER[table].index("raw_name")] = pl.col("raw_name").cast(pl.Enum(names)).to_physical()
    return rows.sort(keys, nulls_last=table == "device", maintain_order=True)


def _compressed(parts: Iterator[pl.DataFrame], schema: pl.Schema) -> pl.LazyFrame:
    files = [each.write_ipc(None, compression="zstd").getvalue() for each in parts]
    return pl.scan_ipc(files) if files else schema.to_frame().lazy()


def read_timers(files: TraceFiles) -> pl.DataFrame:
    """Returns the timers table, from both the raw traces and the stored summaries."""
    raw = read_tables(replace(files, summaries=[]), ReadOptions(totals_only=True), ())
    stored, _ = summary.read(files.summaries)
    return _in_order(pl.concat([raw["timers"], stored.timers]))


def _in_order(timers: pl.DataFrame) -> pl.DataFrame:
    return timers.sort("time", "host", "pid", maintain_order=True)
