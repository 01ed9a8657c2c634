"""``thapi export``."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.thapi.options import PATH, Region, TimeRange, Trace

if TYPE_CHECKING:
    from thapi_py.ingest import ReadOptions
    from thapi_py.store.sources import TraceFiles


def export(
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
    trace: Trace = None,
    form: Annotated[
        Literal["parquet", "arrow", "csv", "speedscope"],
        typer.Option("--format", help="The format of the files. speedscope's has only the CPU samples."),
    ] = "parquet",
    region: Region = None,
    time_range: TimeRange = None,
) -> None:
    """Write a trace's tables as Parquet, Arrow or CSV files, or its CPU samples for speedscope."""
    from thapi_py.store.sources import discover

    trace = traces.chosen(trace)
    files, only = discover([trace]), Filters(region, time_range)
    reading = traces.reading(files, only, "an export")
    if form == "speedscope":
        _export_samples(files, only, reading, folder, trace.resolve().name)
    else:
        _export_tables(files, only, reading, folder, form)


def _export_samples(files: TraceFiles, only: Filters, reading: ReadOptions, folder: Path, name: str) -> None:
    from thapi_py.analysis import sampled_stacks
    from thapi_py.cli.progress import progress_bar
    from thapi_py.views import export, speedscope

    with (
        export.drafting(folder, [speedscope.FILE_NAME]) as [draft],
        progress_bar(files) as advance,
        speedscope.Profiles() as profiles,
    ):
        diagnostics = sampled_stacks.read(files, reading, profiles.add, advance)
        if not profiles.samples:
            raise ThapiError(
                "the filters select no CPU sample; widen them, "
                "or check that the run had `iprof --cpu-samples`"
                if only
                else "speedscope needs CPU samples, and this trace has none; "
                "record again with `iprof --cpu-samples`"
            )
        with draft.open("x", encoding="utf-8") as file:
            threads = profiles.write(file, name)
    traces.warn_of_losses(diagnostics)
    samples = profiles.samples
    console.say(f"Written to {folder / speedscope.FILE_NAME}: samples {samples:,}, threads {threads:,}")


def _export_tables(files: TraceFiles, only: Filters, reading: ReadOptions, folder: Path, form: str) -> None:
    import polars as pl

    from thapi_py.analysis.emptiness import nothing_within
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import mpi, pipeline
    from thapi_py.tables import slices
    from thapi_py.tables.batch import Batch
    from thapi_py.tables.schemas import BATCHED, FILTERED, MATCHED
    from thapi_py.views import export

    with export.writing(folder, form) as output, progress_bar(files) as advance, mpi.Matcher() as matcher:

        def write(batches: Iterator[Batch]) -> None:
            for batch in mpi.passing(batches, matcher):
                for table in BATCHED:
                    if frames := batch.public(table):
                        for rows in slices.computed(table, pl.concat(frames)):
                            output.add(table, rows)

        diagnostics = pipeline.fold(files, write, reading, advance).diagnostics
        if only and not any(output.counts[table] for table in FILTERED):
            raise ThapiError(nothing_within(only))
        for table in MATCHED:
            for rows in matcher.table(table):
                output.add(table, rows)
        output.add("diagnostics", diagnostics.frame())
    traces.warn_of_losses(diagnostics)
    counts = ", ".join(f"{table} {count:,}" for table, count in output.counts.items())
    console.say(f"Rows written to {folder}: {counts}")
