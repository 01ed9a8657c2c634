"""Lists a trace's events."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from thapi_py.analysis.emptiness import nothing_within
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, traces
from thapi_py.cli.console import log
from thapi_py.cli.iprof.options import Options
from thapi_py.listing.event_formats import event_format
from thapi_py.reader.direct import Extent
from thapi_py.reader.listing import Listing
from thapi_py.reader.metadata import Metadata
from thapi_py.registry import BACKENDS, Selection
from thapi_py.store.condensed import snapshots
from thapi_py.store.sources import Source, TraceFiles
from thapi_py.tables.diagnostics import Diagnostics


def show(files: TraceFiles, options: Options, selection: Selection) -> None:
    if options.reader == "babeltrace2":
        raise ThapiError("-t has only the direct reader; leave out --reader, or run `babeltrace2` itself")
    reading = traces.reading(files, options.filters, "the event listing", options.reader)
    hidden = [each.number for each in BACKENDS if each.name not in selection.levels]
    listing = Listing(
        map(_described, files.sources),
        partial(event_format, shown=selection.levels),
        hidden,
        reading.region,
        reading.window,
    )
    chunks = filter(None, listing.chunks())
    first = next(chunks, b"")
    if first or not options.filters:  # a mistyped region must not empty an earlier listing
        try:
            _write(itertools.chain([first], chunks), options.analysis_output)
        except BrokenPipeError:
            return  # as under `| head`

    diagnostics = Diagnostics()
    for host, counts, damage in listing.losses():
        diagnostics.add_readers(host, counts, damage)
    for problem in dict.fromkeys(files.problems):
        log.warning("%s", problem.text)
    traces.warn_of_losses(diagnostics)
    if first:
        return
    if options.filters:
        raise ThapiError(nothing_within(options.filters))
    log.warning("the trace has no events%s", " of the selected backends" if hidden else "")


def _described(source: Source) -> tuple[list[Path], Metadata, Extent | None]:
    snapshot = snapshots.saved(source)
    return source.folders, snapshot.metadata, snapshot.extent


def _write(chunks: Iterator[bytes], path: Path | None) -> None:
    try:
        with open(path or 1, "wb", buffering=0, closefd=path is not None) as file:
            for chunk in chunks:
                console.write_all(file.fileno(), chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ThapiError(f"cannot write {path or 'the listing'}: {error.strerror}") from None
