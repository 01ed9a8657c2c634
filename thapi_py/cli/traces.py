"""Steps that the commands share: choosing a trace, preparing to read it, and warning of what it lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError
from thapi_py.cli.console import log
from thapi_py.store import folders

if TYPE_CHECKING:
    from pathlib import Path

    from thapi_py.analysis.emptiness import Emptiness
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


def warnings_of(emptiness: Emptiness | None) -> list[str]:
    """Returns the warnings for an empty result. Raises ThapiError if a filter selected nothing."""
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
