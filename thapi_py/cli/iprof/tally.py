"""Prints the tally of a trace."""

from __future__ import annotations

import argparse
import os

import polars as pl

from thapi_py.analysis import telemetry, warnings
from thapi_py.analysis.tally import hosts
from thapi_py.analysis.tally.sections import Tally, TallyOptions
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters
from thapi_py.cli.console import log
from thapi_py.cli.progress import progress_bar
from thapi_py.reader.stream import Options
from thapi_py.registry import Selection
from thapi_py.store import job_state, summary
from thapi_py.store.samples import NOTE
from thapi_py.store.sources import TraceFiles
from thapi_py.views.tally import csv as tally_csv
from thapi_py.views.tally import json as tally_json
from thapi_py.views.tally import telemetry as tally_telemetry
from thapi_py.views.tally import text as tally_text


def show(contents: TraceFiles, options: argparse.Namespace, selection: Selection, failed: bool) -> None:
    """``failed`` says that the recording did, so that an empty trace is not the program's doing."""
    log.info("reading %d CTF traces and %d summaries", len(contents.sources), len(contents.summaries))
    view = TallyOptions(
        selection,
        options.extended,
        options.by_rank,
        options.kernel_verbose,
        options.copy_names == "long",
        options.self_time,
    )
    result, noted = read(contents, view, options)
    metadata = [*warnings.metadata(contents.manifests), *summary.labels(noted)]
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

    losses = warnings.of_tally(contents.problems, noted)
    for loss in losses:
        log.warning("%s", loss)
    if result.left_out and (selection.by_level_option or not result.sections):
        log.warning(
            "%s", warnings.left_out(result.left_out, "--backend-level" if selection.by_level_option else "-b")
        )
    if options.region is not None and contents.samples:
        log.warning("telemetry is left out, since samples are in no region; --time-range keeps it")
    is_empty = not (result.sections or result.left_out)
    if any(each.start_paused for each in contents.manifests) and not summary.starts(noted):
        log.warning("%s", warnings.NEVER_STARTED)
    elif is_empty and filters.is_asked(options):
        if sampled.is_empty():
            raise filters.nothing_within(options)
    elif is_empty and not failed and all(NOTE in loss for loss in losses):
        log.warning("%s", warnings.no_calls(contents.manifests))


def read(contents: TraceFiles, view: TallyOptions, options: argparse.Namespace) -> tuple[Tally, pl.DataFrame]:
    reading = Options(options.reader, totals_only=True, details=view.details)
    reading = filters.applied(options, contents, reading)
    with progress_bar(contents) as advance:
        if options.scheduler:
            from thapi_py.analysis.tally.cluster import reduce_on

            reduced = reduce_on(options.scheduler, job_state.timeout(), contents, view, reading, advance)
        else:
            reduced = hosts.reduce_locally(contents, view, reading, advance)
        return hosts.tallied(reduced, view, contents.rank_count)
