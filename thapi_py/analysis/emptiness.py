"""Explains why a view of a trace is empty. Each command chooses whether that is a warning or an error."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.diagnostics import Diagnostic

_NEVER_STARTED = (
    "recording was paused by `iprof --start-paused`, and start was never called; call thapi_py.start(), "
    "thapi_start() or your vendor's profiler start in the program"
)


class Reason(Enum):
    NEVER_STARTED = auto()
    FILTERED_OUT = auto()
    LOST = auto()  # no calls, and the warnings about losses already say why
    NO_CALLS = auto()


class Emptiness(NamedTuple):
    reason: Reason
    message: str


def why_empty(
    files: TraceFiles, filters: Filters, has_rows: bool, starts: int, diagnostics: pl.DataFrame
) -> Emptiness | None:
    """Returns why the view is empty, or None if it has rows.

    A recording that was paused and never started counts as empty even with rows. ``starts`` is how often the
    program resumed the recording.
    """
    if not starts and any(each.start_paused for each in files.manifests):
        return Emptiness(Reason.NEVER_STARTED, _NEVER_STARTED)
    if has_rows:
        return None
    if filters:
        return Emptiness(Reason.FILTERED_OUT, nothing_within(filters))
    if files.is_condensed:
        return Emptiness(Reason.LOST, "no call was kept in detail, and so only the tally can be shown")
    lost_in_recording = any(each.code.loses_events for each in files.problems)
    lost_in_reading = any(each != Diagnostic.RECORDING_PROBLEMS for each in diagnostics["name"])
    return Emptiness(
        Reason.LOST if lost_in_recording or lost_in_reading else Reason.NO_CALLS, _no_calls(files)
    )


def warnings_of(emptiness: Emptiness | None) -> list[str]:
    """Returns the warnings for an empty result. Raises ThapiError if a filter selected nothing."""
    if emptiness is None or emptiness.reason == Reason.LOST:
        return []
    if emptiness.reason == Reason.FILTERED_OUT:
        raise ThapiError(emptiness.message)
    return [emptiness.message]


def nothing_within(filters: Filters) -> str:
    if filters.region is None:
        return "nothing starts within the time range, whose times count from the trace's first event"
    where = " within the time range" if filters.time_range else ""
    return (
        f"there is no region named {filters.region!r}{where}; the tally of the whole trace lists their names"
    )


def _no_calls(files: TraceFiles) -> str:
    if any(manifest.is_unfinished for manifest in files.manifests):
        return "no traced call had been saved when the recording broke off"
    backends = ", ".join(sorted({name for manifest in files.manifests for name in manifest.backends}))
    return (
        "no traced call was recorded; likely reasons: the program calls none of the traced APIs"
        f"{f' ({backends})' if backends else ''}, it is linked statically or is setuid, "
        "it changes user, or a script in between resets LD_PRELOAD"
    )
