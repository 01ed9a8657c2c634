"""Writes the timeline of a trace."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from thapi_py.analysis import warnings
from thapi_py.analysis.emptiness import warnings_of, why_empty
from thapi_py.base.parallel import Progress
from thapi_py.cli import console, traces
from thapi_py.cli.console import log
from thapi_py.cli.iprof import timeline_file
from thapi_py.cli.iprof.options import Options
from thapi_py.cli.progress import progress_bar
from thapi_py.ingest import ReadOptions, mpi, pipeline
from thapi_py.registry import Selection
from thapi_py.store import folders
from thapi_py.store.sources import TraceFiles
from thapi_py.views.timeline import perfetto
from thapi_py.views.timeline.tracks import Timeline


def show(files: TraceFiles, options: Options, selection: Selection, path: Path) -> None:
    reading = traces.reading(files, options.filters, "the timeline", options.reader)
    with (
        timeline_file.replacing(path) as output,
        # Beside the output, because the usual temporary folder may be memory.
        TemporaryFile(dir=Path(output.name).parent) as commands,
        TemporaryFile(dir=Path(output.name).parent) as transfers,
        TemporaryFile(dir=Path(output.name).parent) as messages,
        progress_bar(files) as advance,
    ):
        file = perfetto.File(output)
        timeline = Timeline(
            file,
            (commands, transfers, messages),
            selection.levels,
            in_step=bool(files.manifests),
            long_copy_names=options.copy_names == "long",
        )
        has_messages = "mpi" in selection.levels and mpi.has_operations(files)

        def tell(count: int) -> None:
            advance(count // (2 + has_messages))

        if has_messages:
            reading = _with_messages(timeline, files, reading, tell)
        for consume, how in (
            (timeline.gather, replace(reading, totals_only=True, cpu_samples=False)),
            (timeline.write_calls, replace(reading, details=False, arguments=True, cpu_samples=False)),
        ):
            outcome = pipeline.fold(files, consume, how, tell)
        timeline.write_commands()

    traces.warn_of_losses(outcome.diagnostics)
    if timeline.left_out and (selection.by_level_option or not file.rows):
        option = "--backend-level" if selection.by_level_option else "-b"
        log.warning("%s", warnings.left_out(dict.fromkeys(sorted(timeline.left_out), 0), option))
    has_rows = bool(file.rows or timeline.left_out)
    emptiness = why_empty(files, options.filters, has_rows, outcome.starts, outcome.diagnostics.frame())
    for warning in warnings_of(emptiness):
        log.warning("%s", warning)
    if file.rows:
        # In upstream's words, which scripts look for.
        console.say(f"THAPI: Perfetto trace location: {folders.absolute(path)}")
    else:
        log.warning("there is nothing to show, so %s was not written", path)


def _with_messages(
    timeline: Timeline, files: TraceFiles, reading: ReadOptions, tell: Progress
) -> ReadOptions:
    """Gives the timeline its messages. Returns the options that put all hosts on one clock."""
    with mpi.Matcher() as matcher:
        mpi.read(files, reading, tell, matcher)
        shifts = matcher.clocks.shifts()
        for rows in matcher.arrows(shifts):
            timeline.add_messages(rows)
    return replace(reading, shifts={files.sources[clock].host: each for clock, each in shifts.items()})
