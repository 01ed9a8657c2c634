"""Lists a trace's events."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters, traces
from thapi_py.cli.console import log
from thapi_py.listing.event_formats import look
from thapi_py.reader.listing import Listing
from thapi_py.registry import BACKENDS, Selection
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.schemas import Diagnostics


def show(contents: TraceFiles, options: argparse.Namespace, selection: Selection) -> None:
    if options.reader == "babeltrace2":
        raise ThapiError("-t has only the direct reader; leave out --reader, or run `babeltrace2` itself")
    reading = traces.reading(contents, options, "the event listing")
    hidden = [each.number for each in BACKENDS if each.name not in selection.levels]
    listing = Listing(
        ((source.folders, source.metadata) for source in contents.sources),
        partial(look, shown=selection.levels),
        hidden,
        reading.region,
        reading.window,
    )
    chunks = filter(None, listing.chunks())
    first = next(chunks, b"")
    if first or not filters.is_asked(options):  # a mistyped region must not empty an earlier listing
        try:
            _write(itertools.chain([first], chunks), options.analysis_output)
        except BrokenPipeError:
            return  # as under `| head`

    diagnostics = Diagnostics()
    for host, counts, damage in listing.losses():
        for name, count in counts.items():
            diagnostics.add(host, name, count)
        for file, state, lost in damage:
            diagnostics.add(host, "damaged_bytes", max(lost, 1), f"{file} is {state}")
    for problem in dict.fromkeys(contents.problems):
        log.warning("%s", problem)
    traces.warn_of_losses(diagnostics)
    if first:
        return
    if filters.is_asked(options):
        raise filters.nothing_within(options)
    log.warning("the trace has no events%s", " of the selected backends" if hidden else "")


def _write(chunks: Iterator[bytes], path: Path | None) -> None:
    try:
        with open(path or 1, "wb", buffering=0, closefd=path is not None) as file:
            for chunk in chunks:
                console.write_all(file.fileno(), chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ThapiError(f"cannot write {path or 'the listing'}: {error.strerror}") from None
