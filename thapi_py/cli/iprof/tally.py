"""Prints the tally of a trace."""

from __future__ import annotations

import argparse
import os

import polars as pl

from thapi_py.analysis import hosts, notes, telemetry
from thapi_py.analysis.tally import Tally, View
from thapi_py.backends.selection import Selection
from thapi_py.cli import console, narrowing
from thapi_py.cli.console import log
from thapi_py.cli.progress import progress_bar
from thapi_py.errors import ThapiError
from thapi_py.reader.stream import Options
from thapi_py.store import board, summary
from thapi_py.store.samples import NOTE
from thapi_py.store.sources import Contents
from thapi_py.views import tally_csv, tally_json, tally_telemetry, tally_text


def show(contents: Contents, options: argparse.Namespace, selection: Selection, failed: bool) -> None:
    """``failed`` says that the recording did, so that an empty trace is not the program's doing."""
    log.info("reading %d CTF traces and %d summaries", len(contents.sources), len(contents.summaries))
    view = View(
        selection,
        options.extended,
        options.by_rank,
        options.kernel_verbose,
        options.copy_names == "long",
        options.self_time,
    )
    result, noted = read(contents, view, options)
    metadata = [*notes.metadata(contents.manifests), *summary.labels(noted)]
    sampled = telemetry.summary(summary.telemetry(noted), per_host=options.extended)

    if options.json:
        shown = metadata if options.metadata else None
        text = tally_json.render(result.sections, shown, sampled, summary.timers(noted))
    elif options.csv:
        text = tally_csv.render(result.sections, view, os.isatty(1) and not options.analysis_output, sampled)
    else:
        text = tally_text.render(result.sections, metadata if options.metadata else [], options.max_name_size)
        text += tally_telemetry.render(sampled)
    if options.analysis_output:
        try:
            options.analysis_output.write_text(text, encoding="utf-8")
        except OSError as error:
            console.write(text)
            raise ThapiError(f"cannot write {options.analysis_output}: {error.strerror}") from None
    else:
        console.write(text)

    losses = notes.of_tally(contents.problems, noted)
    for loss in losses:
        log.warning("%s", loss)
    if result.left_out and (selection.by_level_option or not result.sections):
        log.warning(
            "%s", notes.left_out(result.left_out, "--backend-level" if selection.by_level_option else "-b")
        )
    if options.region is not None and contents.samples:
        log.warning("telemetry is left out, since samples are in no region; --time-range keeps it")
    is_empty = not (result.sections or result.left_out)
    if any(each.start_paused for each in contents.manifests) and not summary.starts(noted):
        log.warning("%s", notes.NEVER_STARTED)
    elif is_empty and narrowing.is_asked(options):
        if sampled.is_empty():
            raise narrowing.nothing_within(options)
    elif is_empty and not failed and all(NOTE in loss for loss in losses):
        log.warning("%s", notes.no_calls(contents.manifests))


def read(contents: Contents, view: View, options: argparse.Namespace) -> tuple[Tally, pl.DataFrame]:
    reading = Options(options.reader, totals_only=True, details=view.details)
    reading = narrowing.applied(options, contents, reading)
    with progress_bar(contents) as advance:
        if options.scheduler:
            from thapi_py.analysis.cluster import reduce_on

            reduced = reduce_on(options.scheduler, board.timeout(), contents, view, reading, advance)
        else:
            reduced = hosts.reduce_locally(contents, view, reading, advance)
        return hosts.tallied(reduced, view, contents.rank_count)
