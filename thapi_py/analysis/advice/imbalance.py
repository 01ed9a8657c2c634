"""Detects rank imbalance from each rank's total time in MPI. It needs no waits, and sees polling too."""

from __future__ import annotations

import statistics
from typing import NamedTuple

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.process import Process
from thapi_py.base import units

RULE, TITLE = "rank-imbalance", "Rank imbalance"
_LEAST_SHARE, _LEAST_TIME = 0.1, 50_000_000


class Load(NamedTuple):
    label: str
    working: int
    waiting: int


def load(process: Process) -> Load | None:
    """Returns the process's time at work and waiting in MPI, or None if it is not an MPI rank."""
    role = pl.col("role")
    calls = process.steps.filter(role.is_in(["mpi_start", "mpi_wait", "mpi_end"]))
    waits = calls.filter(role != "mpi_start")
    if waits.is_empty():
        return None
    if process.regions.height:
        span = process.regions
    else:
        span = process.extent.select(
            start=pl.coalesce(pl.lit(calls.filter(role="mpi_start")["end"].max(), pl.Int64), "start"),
            end=pl.coalesce(pl.lit(calls.filter(role="mpi_end")["end"].max(), pl.Int64), "end"),
        )
    working = intervals.outside(waits, span)
    return Load(process.label, working, intervals.length(span) - working)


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
