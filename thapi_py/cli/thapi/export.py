"""``thapi export``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters, traces

SUMMARY = "write a trace's tables as Parquet, Arrow or CSV files"


def add_to(parser: argparse.ArgumentParser) -> None:
    traces.add_to(parser)
    add = parser.add_argument
    add("-o", "--output", type=traces.path, required=True, metavar="DIR", help="no file in it is replaced")
    add("--format", choices=("parquet", "arrow", "csv"), default="parquet", help="default: parquet")
    parser.set_defaults(run=_export)


def _export(options: argparse.Namespace) -> int:
    import polars as pl

    from thapi_py.analysis.emptiness import nothing_within
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import pipeline
    from thapi_py.store.sources import discover
    from thapi_py.tables.batch import Batch
    from thapi_py.tables.schemas import BATCHED
    from thapi_py.views import export

    files, only = discover([options.trace]), filters.parsed(options)
    reading = traces.reading(files, only, "an export")
    with export.writing(options.output, options.format) as output, progress_bar(files) as advance:

        def write(batches: Iterator[Batch]) -> None:
            for batch in batches:
                for table in BATCHED:
                    if frames := batch.public(table):
                        output.add(table, pl.concat(frames).collect())

        diagnostics = pipeline.fold(files, write, reading, advance).diagnostics
        if only and not any(output.counts.values()):
            raise ThapiError(nothing_within(only))
        output.add("diagnostics", diagnostics.frame())
    traces.warn_of_losses(diagnostics)
    counts = ", ".join(f"{table} {count:,}" for table, count in output.counts.items())
    console.say(f"Rows written to {options.output}: {counts}")
    return 0
