"""Reads a trace's tables into memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import mpi, pipeline
from thapi_py.ingest.options import ReadOptions
from thapi_py.store import summary
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

_ORDER = {
    "calls": ["start", "id"],
    "device": ["start", "call", "pid", "tid", "raw_name"],
    "traffic": ["start", "call"],
    "samples": ["time", "host", "device", "metric"],
    "cpu_samples": ["time", "host", "pid", "tid"],
    "stacks": ["stack", "depth"],
}


def read_tables(
    files: TraceFiles,
    options: ReadOptions,
    wanted: Collection[str] = schemas.BATCHED,
    on_progress: Progress = lambda _: None,
) -> dict[str, pl.DataFrame]:
    """Returns the ``wanted`` tables, the diagnostics and the timers."""
    tables = scan_tables(files, options, wanted, on_progress)
    return {name: rows.collect() for name, rows in tables.items()}


def scan_tables(
    files: TraceFiles, options: ReadOptions, wanted: Collection[str], on_progress: Progress
) -> dict[str, pl.LazyFrame]:
    """Like ``read_tables``. Messages and waits stay compressed, and a query unpacks only its own columns."""
    names = [name for name in schemas.BATCHED if name in wanted]
    matched = [name for name in schemas.MATCHED if name in wanted]
    if matched and not names:
        options = replace(options, totals_only=True)

    def collect(batches: Iterator[Batch]) -> dict[str, list[pl.DataFrame]]:
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in names}
        for batch in mpi.passing(batches, matcher) if matched else batches:
            for name in names:
                parts[name] += pl.collect_all(batch.public(name))
        return parts

    with mpi.Matcher() as matcher:
        outcome = pipeline.fold(files, collect, options, on_progress)
        found = {name: _compressed(matcher.table(name), schemas.SCHEMAS[name]) for name in matched}
    for name in names:
        frames = [frame for parts in outcome.results for frame in parts.pop(name)]
        rows = pl.concat([schemas.SCHEMAS[name].to_frame(), *frames])
        found[name] = rows.sort(_ORDER[name], nulls_last=name == "device", maintain_order=True).lazy()
    return found | {
        "diagnostics": outcome.diagnostics.frame().lazy(),
        "timers": _in_order(outcome.timers).lazy(),
    }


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
