"""Prints the tally of a trace."""

from __future__ import annotations

import os

from thapi_py.analysis import tally, warnings
from thapi_py.analysis.emptiness import Reason, warnings_of
from thapi_py.base import children
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.console import log
from thapi_py.cli.iprof.options import Options
from thapi_py.cli.progress import progress_bar
from thapi_py.ingest import ReadOptions
from thapi_py.reader.decoder import Decoder
from thapi_py.registry import Selection
from thapi_py.store.sources import TraceFiles
from thapi_py.views.tally import blame as tally_blame
from thapi_py.views.tally import csv as tally_csv
from thapi_py.views.tally import elapsed as tally_elapsed
from thapi_py.views.tally import json as tally_json
from thapi_py.views.tally import telemetry as tally_telemetry
from thapi_py.views.tally import text as tally_text
from thapi_py.views.text import fitting
from thapi_py.views.text.screen import filled, wrapped


def prepare(selection: Selection) -> None:
    """Tallies nothing, which has Polars start its threads and load the code that it will need."""
    tally.compute(TraceFiles(), tally.TallyOptions(selection))


def show(
    files: TraceFiles, options: Options, selection: Selection, failed: bool, begun: Decoder | None
) -> None:
    """If the recording ``failed``, an empty trace gets no warning that the program made no calls."""
    log.info("reading %d CTF traces and %d summaries", len(files.sources), len(files.summaries))
    if options.by_site:
        files.require_stacks("--by-site")
    wanted = tally.TallyOptions(
        selection,
        per_thread=options.extended,
        by_rank=options.by_rank,
        by_site=options.by_site,
        details=options.kernel_verbose,
        long_copy_names=options.copy_names == "long",
        self_time=options.self_time,
        filters=options.filters,
        reader=options.reader,
        scheduler=options.scheduler,
    )
    with progress_bar(files) as advance:
        result = tally.compute(files, wanted, advance, ReadOptions(begun=begun) if begun else None)
    metadata, sampled = result.metadata, result.telemetry
    width = None if options.analysis_output else console.width()

    if options.json:
        shown = metadata if options.metadata else None
        text = tally_json.render(result.sections, shown, sampled, result.timers, result.run, result.blame)
    elif options.csv:
        text = tally_csv.render(
            result.sections, wanted, os.isatty(1) and not options.analysis_output, sampled, result.blame
        )
    else:
        parts = (
            tally_text.render(
                result.sections, metadata if options.metadata else [], options.max_name_size, width
            ),
            tally_blame.as_text(result.blame, width),
            tally_telemetry.render(sampled, width),
        )
        dropped = (each for part in parts for each in part.dropped)
        note = fitting.note(dropped, width, "pipe a replay through cat")
        text = filled([*(line for part in parts for line in part.lines), *note], None)
    elapsed = result.run and not options.json and tally_elapsed.sentence(result.run)
    # CSV has no place for it. Nor does it go after the output of a program that gave no table.
    if elapsed and text and not options.csv:
        text, elapsed = text + filled([elapsed], width), None
    if options.analysis_output:
        try:
            console.write_file(options.analysis_output, text)
        except OSError as error:
            console.write(text)
            raise ThapiError(f"cannot write {options.analysis_output}: {error.strerror}") from None
    else:
        console.write(text)

    if elapsed:
        for line in wrapped(f"THAPI: {elapsed}", width if os.isatty(children.stderr) else None):
            console.say(line)
    for loss in (*result.losses, *(result.blame.notes if result.blame else ())):
        log.warning("%s", loss)
    if result.left_out and (selection.by_level_option or not result.sections):
        option = "--backend-level" if selection.by_level_option else "-b"
        log.warning("%s", warnings.left_out(result.left_out, option))
    if options.filters.region is not None and files.samples:
        log.warning("telemetry is left out, since samples are in no region; --time-range keeps it")
    reason = result.emptiness and result.emptiness.reason
    shows_only_telemetry = reason == Reason.FILTERED_OUT and not sampled.is_empty()
    if not shows_only_telemetry and not (failed and reason == Reason.NO_CALLS):
        for warning in warnings_of(result.emptiness):
            log.warning("%s", warning)
