"""Steps that the commands share: choosing a trace, preparing to read it, and warning of what it lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thapi_py.cli.console import log
from thapi_py.store import folders

if TYPE_CHECKING:
    from pathlib import Path

    from thapi_py.base.filters import Filters
    from thapi_py.ingest import ReaderName, ReadOptions
    from thapi_py.store.sources import TraceFiles
    from thapi_py.tables.diagnostics import Diagnostics


def chosen(path: Path | None) -> Path:
    """Returns ``path``, or else the newest trace, which it names on stderr."""
    if path is None:
        path = folders.newest()
        log.warning("reading the newest trace, %s", path)
    return path


def reading(files: TraceFiles, only: Filters, purpose: str, reader: ReaderName = "auto") -> ReadOptions:
    """Returns how to read the rows. If the trace has none, the error names ``purpose``: "the timeline"."""
    from thapi_py.ingest import ReadOptions, pipeline, with_filters

    pipeline.require_rows(files, purpose)
    return with_filters(files, only, ReadOptions(reader))


def warn_of_losses(diagnostics: Diagnostics) -> None:
    from thapi_py.analysis import warnings

    for loss in warnings.losses(diagnostics.frame()):
        log.warning("%s", loss)
