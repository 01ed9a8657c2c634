"""``thapi report``."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base import atomic_write, units
from thapi_py.cli import console, filters, traces

if TYPE_CHECKING:
    from thapi_py.base.parallel import Progress
    from thapi_py.reader.stream import Options
    from thapi_py.store.sources import TraceFiles
    from thapi_py.views.report.page import Report

SUMMARY = "write one HTML page with findings, tallies and plots"

_RAW_PASSES = 3  # the tally, the advice and the curves


def add_to(parser: argparse.ArgumentParser) -> None:
    traces.add_to(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=traces.path,
        default=Path("report.html"),
        metavar="FILE",
        help="the page to write (default: report.html); only an earlier report is replaced",
    )
    parser.set_defaults(run=_report)


def _report(options: argparse.Namespace) -> int:
    from thapi_py.analysis.advice import hosts as advice
    from thapi_py.analysis.timeseries import curves
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import pipeline, window
    from thapi_py.reader.stream import Options
    from thapi_py.store.sources import discover
    from thapi_py.views.report import page

    contents = discover([options.trace])
    reading = filters.applied(options, contents, Options())
    is_raw = not (contents.summaries or pipeline.holds_only_totals(contents))
    # Opened first, to fail at once rather than after a long read.
    with atomic_write.signed(options.output, page.SIGNATURE, "report") as output:
        with progress_bar(contents) as advance:

            def tell(count: int) -> None:
                advance(count // _RAW_PASSES if is_raw else count)

            report = _tallied(contents, options, reading, tell)
            if is_raw:
                report = replace(
                    report,
                    advice=advice.advise(contents, reading, tell)[0],
                    curves=curves.merged(pipeline.fold(contents, curves.of, reading, tell).results),
                    origin=window.first_time(contents),
                )
        output.write(page.render(report).encode())
    for loss in report.losses:
        console.log.warning("%s", loss)
    if not is_raw:
        console.log.warning("this trace keeps only totals; the findings and the plots need the raw trace")
    console.say(f"thapi: wrote {options.output}")
    return 0


def _tallied(contents: TraceFiles, options: argparse.Namespace, reading: Options, tell: Progress) -> Report:

    from thapi_py.analysis import warnings
    from thapi_py.analysis.tally import hosts
    from thapi_py.analysis.tally.sections import TallyOptions
    from thapi_py.store import summary
    from thapi_py.views.report.page import Report

    view, manifests = TallyOptions(), contents.manifests
    reduced = hosts.reduce_locally(contents, view, replace(reading, totals_only=True, details=False), tell)
    result, noted = hosts.tallied(reduced, view)
    sections = result.sections
    losses = warnings.of_tally(contents.problems, noted)
    if any(each.start_paused for each in manifests) and not summary.starts(noted):
        losses.append(warnings.NEVER_STARTED)
    elif not sections and filters.is_asked(options):
        raise filters.nothing_within(options)
    elif not (sections or losses):
        losses.append(warnings.no_calls(manifests))
    command = shlex.join(manifests[0].command) if len(manifests) == 1 else ""
    metadata = [*warnings.metadata(manifests), *summary.labels(noted)]
    return Report(command or options.trace.resolve().name, sections, metadata, losses, _narrowed(options))


def _narrowed(options: argparse.Namespace) -> str:
    parts = [] if options.region is None else [f"inside the region {options.region}"]
    if options.time_range:
        begin, end = options.time_range
        parts.append(f"from {units.time(begin or 0)} to {'the end' if end is None else units.time(end)}")
    return ", ".join(parts)
