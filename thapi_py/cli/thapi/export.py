"""``thapi export``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.thapi.options import PATH, Region, TimeRange, Trace


def export(
    trace: Trace,
    folder: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            parser=PATH,
            metavar="DIR",
            help="The folder to write to. No file in it is replaced.",
        ),
    ],
    form: Annotated[
        Literal["parquet", "arrow", "csv"], typer.Option("--format", help="The format of the files.")
    ] = "parquet",
    region: Region = None,
    time_range: TimeRange = None,
) -> None:
    """Write a trace's tables as Parquet, Arrow or CSV files."""
    import polars as pl

    from thapi_py.analysis.emptiness import nothing_within
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import pipeline
    from thapi_py.store.sources import discover
    from thapi_py.tables.batch import Batch
    from thapi_py.tables.schemas import BATCHED, FILTERED
    from thapi_py.views import export

    files, only = discover([trace]), Filters(region, time_range)
    reading = traces.reading(files, only, "an export")
    with export.writing(folder, form) as output, progress_bar(files) as advance:

        def write(batches: Iterator[Batch]) -> None:
            for batch in batches:
                for table in BATCHED:
                    if frames := batch.public(table):
                        output.add(table, pl.concat(frames).collect())

        diagnostics = pipeline.fold(files, write, reading, advance).diagnostics
        if only and not any(output.counts[table] for table in FILTERED):
            raise ThapiError(nothing_within(only))
        output.add("diagnostics", diagnostics.frame())
    traces.warn_of_losses(diagnostics)
    counts = ", ".join(f"{table} {count:,}" for table, count in output.counts.items())
    console.say(f"Rows written to {folder}: {counts}")
