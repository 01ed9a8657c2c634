"""What the views of a trace's rows share: opening it, and telling what it lacks."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError
from thapi_py.cli import filters
from thapi_py.cli.console import log

if TYPE_CHECKING:
    from thapi_py.analysis.emptiness import Emptiness
    from thapi_py.base.filters import Filters
    from thapi_py.ingest import ReaderName, ReadOptions
    from thapi_py.store.sources import TraceFiles
    from thapi_py.tables.diagnostics import Diagnostics


def path(text: str) -> Path:
    """For argparse."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=path, metavar="TRACE", help="a folder that iprof wrote")
    filters.add_to(parser)


def reading(files: TraceFiles, only: Filters, purpose: str, reader: ReaderName = "auto") -> ReadOptions:
    """For a view that a summary cannot give. ``purpose`` names it, as in "the timeline"."""
    from thapi_py.ingest import ReadOptions, pipeline, with_filters

    pipeline.require_rows(files, purpose)
    return with_filters(files, only, ReadOptions(reader))


def warnings_of(emptiness: Emptiness | None) -> list[str]:
    """The usual choice: a filter that selects nothing is an error, and the rest is at most a warning."""
    from thapi_py.analysis.emptiness import Reason

    if emptiness is None or emptiness.reason == Reason.LOST:
        return []
    if emptiness.reason == Reason.FILTERED_OUT:
        raise ThapiError(emptiness.message)
    return [emptiness.message]


def warn_of_losses(diagnostics: Diagnostics) -> None:
    from thapi_py.analysis import warnings

    for loss in warnings.losses(diagnostics.frame()):
        log.warning("%s", loss)
