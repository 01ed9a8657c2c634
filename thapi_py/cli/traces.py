"""What the views of a trace's rows share: opening it, and telling what it lacks."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.cli import filters
from thapi_py.cli.console import log

if TYPE_CHECKING:
    from thapi_py.reader.stream import Options
    from thapi_py.store.sources import TraceFiles
    from thapi_py.tables.schemas import Diagnostics


def path(text: str) -> Path:
    """For argparse."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=path, metavar="TRACE", help="a folder that iprof wrote")
    filters.add_to(parser)


def reading(contents: TraceFiles, options: argparse.Namespace, purpose: str) -> Options:
    """For a view that a summary cannot give. ``purpose`` names it, as in "the timeline"."""
    from thapi_py.ingest import pipeline
    from thapi_py.reader.stream import Options

    pipeline.require_rows(contents, purpose)
    return filters.applied(options, contents, Options(getattr(options, "reader", "auto")))


def warn_of_losses(diagnostics: Diagnostics) -> None:
    from thapi_py.analysis import warnings

    for loss in warnings.losses(diagnostics.frame()):
        log.warning("%s", loss)
