"""Finds a device that waits while the host runs the program's own code, and says what that code is.

The first pass over a trace has only the calls that other rules need. So it gives ``Suspects``, from whose
time the second pass takes that of all other calls.
"""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice.evidence import Found, commonest_sites
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.inputs import THREAD, USAGE
from thapi_py.analysis.advice.processes import PID, Processes, is_of
from thapi_py.analysis.lanes import Timeline
from thapi_py.analysis.long_rows import Parts, reduced
from thapi_py.base import units
from thapi_py.base.names import shortened

_LEAST_SHARE, _LEAST_TIME = 0.2, 50_000_000
_MOST_FUNCTIONS, _LEAST_FUNCTION_SHARE = 3, 0.05
_ADVICE = "Make that code faster, move it to the device, or let it run while queued commands do."


def suspects(host: Processes) -> Suspects | None:
    timed = pl.col("timed")
    usage = host.usage.group_by("pid").agg(USAGE)
    # Commands without a timing would look like idle time.
    usage = usage.filter(timed >= 99 * pl.col("untimed"), pl.col("end") - pl.col("start") >= _LEAST_TIME)
    if usage.is_empty():
        return None
    spans = Timeline(host.on_progress, lanes.within(host.timeline([usage]), host.visits_or(usage)))
    lengths, idle = lanes.lengths(spans), _while_idle(host, spans)
    least = {pid: int(max(_LEAST_TIME, _LEAST_SHARE * lengths[pid], host.least_time(pid))) for pid in idle}
    least = {pid: time for pid, time in least.items() if idle[pid] >= time}
    return Suspects(host, spans, lengths, least) if least else None


def _while_idle(host: Processes, placed: Parts) -> dict[int, int]:
    return host.outside(host.running, (lanes.timed(each, "pid") for each in placed))


class Suspects:
    """``spans`` are from each process's first command to its last, and ``least`` has the suspects' pids."""

    def __init__(
        self, host: Processes, spans: Timeline, lengths: dict[int, int], least: dict[int, int]
    ) -> None:
        self._host, self._spans, self._lengths, self._least = host, spans, lengths, least
        issuers = host.usage.filter(is_of(least), pl.col("timed") > 0).select(THREAD)
        self._is_issuer = THREAD.is_in(issuers.to_series().implode())
        self._calls = host.timeline(self._steps())

    def _steps(self) -> Iterator[pl.DataFrame]:
        steps = self._host.steps.rows.select("pid", "tid", "start", "end")
        return (each.filter(self._is_issuer) for each in steps)

    def note(self, calls: pl.DataFrame) -> None:
        """Takes a batch's calls, from any thread."""
        self._calls.add(lanes.placed(calls.select("pid", "tid", "start", "end").filter(self._is_issuer), PID))

    def finding(self) -> Iterator[Finding]:
        host = self._host
        idle = _while_idle(host, lanes.without(self._spans, self._calls))
        stakes = {pid: idle[pid] for pid, least in self._least.items() if idle.get(pid, 0) >= least}
        hint = "" if host.cpu_samples.height else "Record with `iprof --cpu-samples` to see which code ran. "
        found = Found(stakes, lambda pid: self._described(pid, idle[pid]))
        return found.worst(host, "idle-device", "Host code leaves the device idle", hint + _ADVICE)

    def _described(self, pid: int, idle: int) -> tuple[str, list[str]]:
        evidence = (
            f"the device was idle for {units.time(idle)}, {idle / self._lengths[pid]:.0%} of the time from "
            "its first command to its last, while the threads that issue commands were in no traced call"
        )
        if not self._host.cpu_samples.height:
            return evidence, []
        everyones = self._samples(pid)
        # Other threads matter if those were mostly asleep, as when they wait for workers.
        samples = everyones.filter("is_issuer")
        samples = samples if 2 * samples["duration"].sum() >= idle else everyones
        is_to_blame = int(samples["duration"].sum()) >= _LEAST_FUNCTION_SHARE * idle
        return evidence + _what_ran(samples, idle), commonest_sites(samples) if is_to_blame else []

    def _samples(self, pid: int) -> pl.DataFrame:
        """Adds up the process's samples while its devices were idle, and its issuers in no known call."""
        host, is_inside = self._host, pl.col("is_inside")
        free = Timeline(host.on_progress, lanes.without(self._spans, host.timeline(self._steps())))
        samples: Parts = (each.filter(pid=pid) for each in host.cpu_samples)
        for timeline, lane, is_wanted in ((free, PID, is_inside), (host.running, host.lane, ~is_inside)):
            start = lanes.place(lane, pl.col("time"))
            placed = (each.with_columns(start=start) for each in samples)
            samples = host.kept(
                each.filter(is_wanted) for each in lanes.marked(host.on_progress, placed, timeline)
            )
        marked = (each.with_columns(is_issuer=self._is_issuer, count=pl.lit(1, pl.Int64)) for each in samples)
        return reduced(marked, ["is_issuer", "function", "site"], pl.sum("duration", "count"))


def _what_ran(samples: pl.DataFrame, idle: int) -> str:
    ran = int(samples["duration"].sum())
    times = samples.group_by("function").agg(pl.col("duration").sum())
    hottest = times.sort("duration", "function", descending=[True, False]).head(_MOST_FUNCTIONS).rows()
    named = ", ".join(
        f"{shortened(function, 80)} ({time / ran:.0%})"
        for at, (function, time) in enumerate(hottest)
        if not at or time >= _LEAST_FUNCTION_SHARE * ran
    )
    if 2 * ran >= idle:
        return f"; the host ran {named}"
    slept = "; the host mostly slept, waited for a CPU, or was in system calls such as I/O"
    return f"{slept}, and for {units.time(ran)} ran {named}" if ran else slept
