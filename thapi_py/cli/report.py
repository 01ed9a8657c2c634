"""Prints the tally of a trace. A live run and a replay both end here."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from thapi_py.analysis.tally import tally
from thapi_py.analysis.totals import totals
from thapi_py.backends import pipeline
from thapi_py.backends.selection import Selection
from thapi_py.cli import console
from thapi_py.cli.console import log
from thapi_py.errors import ThapiError
from thapi_py.store.sources import Contents
from thapi_py.tables import Batch, Diagnostics
from thapi_py.views import notes, tally_json, tally_text


def report(
    contents: Contents, options: argparse.Namespace, selection: Selection, failed: bool = False
) -> None:
    """``failed`` says that the recording did, so that an empty trace is not the program's doing."""
    diagnostics = Diagnostics()
    metadata = list(notes.metadata(contents.manifests))

    def batches() -> Iterator[Batch]:
        for batch in pipeline.read(contents, diagnostics):
            metadata.extend(batch.labels)
            yield batch

    log.info("reading %d CTF traces", len(contents.sources))
    rows = totals(batches(), options.kernel_verbose, options.copy_names == "long")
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

    losses = list(notes.losses(diagnostics.frame()))
    for loss in losses:
        log.warning("%s", loss)
    if result.left_out and (selection.by_level_option or not result.sections):
        log.warning(
            "%s", notes.left_out(result.left_out, "--backend-level" if selection.by_level_option else "-b")
        )
    if rows.is_empty() and not losses and not failed:
        log.warning("%s", notes.no_calls(contents.manifests))
