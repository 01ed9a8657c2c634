"""``thapi report``."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thapi_py.base import units
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.thapi.options import PATH, Region, TimeRange, Trace

if TYPE_CHECKING:
    from thapi_py.analysis.mpi.communication import Examined
    from thapi_py.base.parallel import Progress
    from thapi_py.ingest import ReadOptions
    from thapi_py.store.sources import TraceFiles
    from thapi_py.views.report.page import Report

_RAW_PASSES = 3  # the tally, the advice and the curves. CPU samples add one, for the call tree


def report(
    trace: Trace = None,
    path: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            parser=PATH,
            metavar="FILE",
            help="The page to write. Only an earlier report is replaced.",
        ),
    ] = Path("report.html"),
    region: Region = None,
    time_range: TimeRange = None,
) -> None:
    """Write one HTML page with findings, tallies and plots."""
    from thapi_py.analysis.mpi import communication
    from thapi_py.base import atomic_write
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import ReadOptions, pipeline, with_filters
    from thapi_py.store.sources import discover
    from thapi_py.views.report import page

    trace = traces.chosen(trace)
    files, only = discover([trace]), Filters(region, time_range)
    reading = with_filters(files, only, ReadOptions())
    is_raw = not (files.summaries or pipeline.holds_only_totals(files))
    passes = _RAW_PASSES + any(each.cpu_samples for each in files.manifests) if is_raw else 1
    # Opened first, to fail at once rather than after a long read.
    with atomic_write.signed(path, page.SIGNATURE, "report") as output:
        with progress_bar(files) as advance:

            def tell(count: int) -> None:
                advance(count // passes)

            report = _tallied(files, only, reading, trace, tell)
            mpi = communication.examine(files, reading, lambda _: advance(0))
            report = replace(report, communication=mpi.communication if mpi else None)
            if is_raw:
                report = _completed(report, files, reading, tell, mpi)
        output.write(page.render(report).encode())
    for loss in report.losses:
        console.log.warning("%s", loss)
    if not is_raw:
        console.log.warning("this trace keeps only totals; the findings and most plots need the raw trace")
    console.say(f"thapi: wrote {path}")


def _tallied(files: TraceFiles, only: Filters, reading: ReadOptions, folder: Path, tell: Progress) -> Report:
    from thapi_py.analysis import tally
    from thapi_py.views.report.page import Report

    result = tally.compute(files, tally.TallyOptions(by_site=True, filters=only), tell, reading)
    losses = [*result.losses, *traces.warnings_of(result.emptiness)]
    command = shlex.join(files.manifests[0].command) if len(files.manifests) == 1 else ""
    title = command or folder.resolve().name
    return Report(title, result.sections, result.metadata, losses, _in_words(only), run=result.run)


def _completed(
    report: Report, files: TraceFiles, reading: ReadOptions, tell: Progress, mpi: Examined | None
) -> Report:
    """Adds what needs the raw trace."""
    from thapi_py.analysis import call_tree
    from thapi_py.analysis.advice import hosts as advice
    from thapi_py.analysis.timeseries import curves
    from thapi_py.ingest import first_time, pipeline

    plain = replace(reading, sites=False, cpu_samples=False)
    return replace(
        report,
        advice=advice.advise(files, reading, tell, mpi)[0],
        curves=curves.merged(pipeline.fold(files, curves.of, plain, tell).results),
        origin=first_time(files),
        call_tree=call_tree.of(files, reading, tell) if report.has_cpu_samples else None,
    )


def _in_words(only: Filters) -> str:
    parts = [] if only.region is None else [f"inside the region {only.region}"]
    if only.time_range:
        begin, end = only.time_range
        parts.append(f"from {units.time(begin or 0)} to {'the end' if end is None else units.time(end)}")
    return ", ".join(parts)
