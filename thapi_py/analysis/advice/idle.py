"""Finds a device that waits while the host runs the program's own code, and says what that code is.

The first pass over a trace has only the calls that other rules need. So it gives a ``Suspect``, from whose
time the second pass takes that of all other calls.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.advice import rules
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.process import Process
from thapi_py.base import units
from thapi_py.base.names import shortened

_LEAST_SHARE, _LEAST_TIME = 0.2, 50_000_000
_MOST_FUNCTIONS, _LEAST_FUNCTION_SHARE = 3, 0.05
_ADVICE = "Make that code faster, move it to the device, or let it run while queued commands do."


@dataclass
class Suspect:
    pid: int
    tids: pl.Series  # the threads that issue its commands
    idle: pl.DataFrame  # the intervals in which its devices were idle, and those threads in no known call
    samples: pl.DataFrame  # of the process in those intervals
    least: int
    devices_span: int
    label: str
    span: int
    in_calls: list[int] = field(default_factory=list)  # a host's sources are read at once

    def note(self, calls: pl.DataFrame) -> None:
        """Takes a batch's calls. Those that overlap across batches count twice, so the finding errs low."""
        own = intervals.merged(
            calls.filter(pl.col("pid") == self.pid, pl.col("tid").is_in(self.tids.implode()))
        )
        if own.height:
            first = self.idle["end"].search_sorted(own["start"][0])
            near = self.idle[first : self.idle["start"].search_sorted(own["end"][-1])]
            self.in_calls.append(intervals.length(near) - intervals.outside(own, near))

    def finding(self, was_sampled: bool) -> Iterator[Finding]:
        if (idle := intervals.length(self.idle) - sum(self.in_calls)) < self.least:
            return
        evidence = (
            f"the device was idle for {units.time(idle)}, {idle / self.devices_span:.0%} of the time from "
            "its first command to its last, while the threads that issue commands were in no traced call"
        )
        # Other threads matter if those were mostly asleep, as when they wait for workers.
        samples = self.samples.filter(pl.col("tid").is_in(self.tids.implode()))
        samples = samples if 2 * samples["duration"].sum() >= idle else self.samples
        if was_sampled:
            evidence += _what_ran(samples, idle)
        hint = "" if was_sampled else "Record with `iprof --cpu-samples` to see which code ran. "
        advice = hint + _ADVICE
        is_to_blame = int(samples["duration"].sum()) >= _LEAST_FUNCTION_SHARE * idle
        sites = rules.commonest_sites(samples["site"]) if is_to_blame else []
        yield Finding(
            "idle-device",
            "Host code leaves the device idle",
            evidence,
            advice,
            idle,
            self.label,
            self.span,
            sites=sites,
        )


def _what_ran(samples: pl.DataFrame, idle: int) -> str:
    ran = int(samples["duration"].sum())
    times = samples.group_by(pl.col("function").cast(pl.String)).agg(pl.col("duration").sum())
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


def suspect(process: Process, pid: int, samples: pl.DataFrame) -> Suspect | None:
    commands = process.commands.filter(pl.col("kind") != "barrier", ~pl.col("error"))
    timed = commands.drop_nulls("end")
    # Commands without a timing would look like idle time.
    if timed.is_empty() or 100 * timed.height < 99 * commands.height:
        return None
    span = timed.select(pl.col("start").min(), pl.col("end").max())
    if process.regions.height:
        span = intervals.without(span, intervals.without(span, process.regions))
    least = int(max(_LEAST_TIME, _LEAST_SHARE * intervals.length(span), rules.least_time(process)))
    if intervals.outside(process.running, span) < least:
        return None
    tids = timed["tid"].unique()
    calls = process.steps.select("tid", "start", "end").filter(pl.col("tid").is_in(tids.implode()))
    idle = intervals.without(span, process.running, calls)
    if intervals.length(idle) < least:
        return None
    samples = samples.filter(pl.col("pid") == pid)
    until = idle["end"].gather(idle["start"].search_sorted(samples["time"], "right").cast(pl.Int64) - 1)
    inside = samples.filter(pl.col("time") >= idle["start"][0], pl.col("time") < until)
    return Suspect(pid, tids, idle, inside, least, intervals.length(span), process.label, process.span)
