"""Detects rank imbalance from each rank's total time in MPI. It needs no waits, and sees polling too."""

from __future__ import annotations

import statistics
from typing import NamedTuple

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.processes import Processes
from thapi_py.base import units

RULE, TITLE = "rank-imbalance", "Rank imbalance"
_LEAST_SHARE, _LEAST_TIME = 0.1, 50_000_000


class Load(NamedTuple):
    label: str
    working: int
    waiting: int


def loads(host: Processes) -> list[Load]:
    """Returns each MPI rank's time at work and waiting in MPI."""
    role, end = pl.col("role"), pl.col("end")
    is_wait = role.is_in(["mpi_wait", "mpi_end"])
    if not (pids := set(host.steps.counts.filter(is_wait)["pid"])):
        return []
    ends = host.steps.counts.group_by("pid").agg(
        **{name: end.filter(role == name).max() for name in ("mpi_start", "mpi_end")}
    )
    spans = host.visits_or(
        host.extents.join(ends, on="pid").select(
            "pid", start=pl.coalesce("mpi_start", "start"), end=pl.coalesce("mpi_end", "end")
        )
    )
    waits = host.timeline(each.filter(is_wait) for each in host.steps_of(pids, "role", "start", "end"))
    whole, working = lanes.lengths(spans), lanes.lengths(spans, waits)
    return [
        Load(host.label(pid), working.get(pid, 0), whole.get(pid, 0) - working.get(pid, 0))
        for pid in sorted(pids)
    ]


def least(span: int) -> float:
    """Returns the time that must be at stake."""
    return max(_LEAST_TIME, _LEAST_SHARE * span)


def finding(loads: list[Load]) -> Finding | None:
    if len(loads) < 2:
        return None
    slowest = min(loads, key=lambda each: (-each.working, each.label))
    working = sum(each.working for each in loads) // len(loads)
    waiting = sum(each.waiting for each in loads) // len(loads)
    # More work costs nothing unless the others wait for it.
    at_stake = min(slowest.working - working, waiting - slowest.waiting)
    span = slowest.working + slowest.waiting
    # Compare with the median too, so that a manager that only waits for its workers is not an imbalance.
    if min(at_stake, slowest.working - statistics.median(each.working for each in loads)) < least(span):
        return None
    return Finding(
        RULE,
        TITLE,
        f"it worked for {units.time(slowest.working)} and waited in MPI for {units.time(slowest.waiting)}; "
        f"the means of {len(loads)} ranks are {units.time(working)} and {units.time(waiting)}",
        "Spread the work more evenly. `iprof --by-rank -r TRACE` shows which calls and kernels differ.",
        at_stake,
        slowest.label,
        span,
    )
