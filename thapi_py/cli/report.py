"""Prints the tally of a trace. A live run and a replay both end here."""

from __future__ import annotations

import argparse
import functools

from thapi_py.analysis.tally import tally
from thapi_py.analysis.totals import condensed, totals
from thapi_py.backends import pipeline
from thapi_py.backends.selection import Selection
from thapi_py.cli import console
from thapi_py.cli.console import log
from thapi_py.cli.progress import progress_bar
from thapi_py.errors import ThapiError
from thapi_py.reader.stream import Options
from thapi_py.store.sources import Contents
from thapi_py.views import notes, tally_json, tally_text


def report(
    contents: Contents, options: argparse.Namespace, selection: Selection, failed: bool = False
) -> None:
    """``failed`` says that the recording did, so that an empty trace is not the program's doing."""
    log.info("reading %d CTF traces", len(contents.sources))
    consume = functools.partial(condensed, with_details=options.kernel_verbose)
    reading = Options(options.reader, totals_only=True, details=options.kernel_verbose)
    with progress_bar(contents) as advance:
        outcome = pipeline.fold(contents, consume, reading, advance)
    metadata = [*notes.metadata(contents.manifests), *outcome.labels]
    rows = totals(outcome.results, options.copy_names == "long")
    result = tally(rows, selection, per_thread=options.extended)

    if options.json:
        text = tally_json.render(result.sections, metadata if options.metadata else None)
    else:
        text = tally_text.render(result.sections, metadata if options.metadata else [], options.max_name_size)
    if options.analysis_output:
        try:
            options.analysis_output.write_text(text, encoding="utf-8")
        except OSError as error:
            console.write(text)
            raise ThapiError(f"cannot write {options.analysis_output}: {error.strerror}") from None
    else:
        console.write(text)

    losses = list(notes.losses(outcome.diagnostics.frame()))
    for loss in losses:
        log.warning("%s", loss)
    if result.left_out and (selection.by_level_option or not result.sections):
        log.warning(
            "%s", notes.left_out(result.left_out, "--backend-level" if selection.by_level_option else "-b")
        )
    if rows.is_empty() and not losses and not failed:
        log.warning("%s", notes.no_calls(contents.manifests))
