"""Works out how long a run took, and how much of that was inside traced calls."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from thapi_py.store.folders import RAW_NAMES
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.totals import HostSummary

_HIDE_CALLS = (
    *(Diagnostic.UNFINISHED_CALLS, Diagnostic.UNMATCHED_EXITS, Diagnostic.DAMAGED_BYTES),
    *(Diagnostic.LOST_EVENTS, Diagnostic.LOST_PACKETS, Diagnostic.UNMEASURED_LOSSES),
)


class Run(NamedTuple):
    """In nanoseconds. docs/reference/iprof.md defines each. Several recordings have only their sums."""

    elapsed: int
    cpu: int | None
    inside_calls: int | None
    outside_calls: int | None
    ranks: int  # of which the last two are means
    is_whole: bool  # no call is missing or unfinished


def of(files: TraceFiles, whole: HostSummary) -> Run | None:
    """Returns None for a trace that does not have its elapsed time: an older one, or upstream's."""
    times, cpu_times = [each.elapsed for each in files.manifests], [each.cpu_time for each in files.manifests]
    if not times or None in times:
        return None
    elapsed, ranks = sum(filter(None, times)), max(1, files.rank_count, whole.ranks_with_calls)
    inside = min(elapsed, whole.time_in_calls // ranks) if len(times) == 1 else None
    was_paused = whole.starts or any(each.start_paused for each in files.manifests)
    lacks_calls = was_paused or any(each.code.loses_events for each in files.problems)
    is_beside_ctf = pl.col("detail").str.contains_any(list(RAW_NAMES)).fill_null(False)
    hiding = whole.diagnostics.filter(pl.col("name").is_in(_HIDE_CALLS), ~is_beside_ctf)
    return Run(
        elapsed,
        None if None in cpu_times else sum(filter(None, cpu_times)),
        inside,
        None if inside is None else elapsed - inside,
        ranks,
        is_whole=not lacks_calls and hiding.is_empty(),
    )
