"""Applies the rules that find faults in one process. docs/reference/advice.md explains each threshold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice import copy_rules, launch_rules, loop_rules
from thapi_py.analysis.advice.evidence import Found, commonest, commonest_sites, counted
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.processes import Processes
from thapi_py.analysis.long_rows import reduced


def _failed_calls(host: Processes) -> Found | None:
    pids = set(host.steps.counts.filter(pl.col("failed") > 0)["pid"])
    if not pids and not host.failed_commands.height:
        return None
    steps = host.steps_of(pids, "failed", "name", "site", "start", "end", "count")
    calls = host.kept(each.filter("failed") for each in steps)

    def describe(pid: int) -> tuple[str, list[str]]:
        ours, theirs = counted(calls, pid, weight=pl.col("count")), counted(host.failed_commands, pid)
        parts = [
            f"{rows['count'].sum()} {what} failed: {commonest(rows)}"
            for rows, what in ((ours, "call(s)"), (theirs, "device command(s)"))
            if rows.height
        ]
        return "; ".join(parts), commonest_sites(ours, theirs)

    stakes = dict.fromkeys([*pids, *reduced(host.failed_commands, ["pid"])["pid"]], 0)
    return Found(stakes | lanes.lengths(host.timeline(calls)), describe)


class _Rule(NamedTuple):
    name: str
    find: Callable[[Processes], Found | None]
    title: str
    advice: str
    is_about_time: bool = True


_RULES = (
    _Rule(
        "tiny-copies",
        copy_rules.tiny_copies,
        "Many tiny copies",
        "Pack the pieces into one buffer and copy it once, or use a strided or batched copy.",
    ),
    _Rule(
        "pageable-copies",
        copy_rules.pageable_copies,
        "Repeated copies of pageable memory",
        "Allocate the host's buffers through the API, or register them, so that they are pinned.",
    ),
    _Rule(
        "wait-after-launch",
        launch_rules.wait_after_launch,
        "A wait after every launch",
        "Unless the host reads shared memory in between, let the queue order the kernels, and wait once.",
    ),
    _Rule(
        "short-kernels",
        launch_rules.short_kernels,
        "Kernels shorter than their launch",
        "Give each launch more work, fuse kernels, or submit them together as a graph or a command list.",
    ),
    _Rule(
        "allocation-in-loop",
        loop_rules.allocation_in_loop,
        "Allocation in a loop",
        "Allocate before the loop and reuse the memory, or use a pool. In OpenMP, keep the data mapped.",
    ),
    _Rule(
        "compilation-in-loop",
        loop_rules.compilation_in_loop,
        "Compilation in a loop",
        "Build each program once and keep it. Pass values that change as kernel arguments.",
    ),
    _Rule(
        "failed-calls",
        _failed_calls,
        "Failed calls",
        "Check that the program handles these. The result column of the calls table has each status.",
        is_about_time=False,
    ),
)


def findings(host: Processes) -> Iterator[Finding]:
    """Yields each rule's finding for the worst process."""
    for rule in _RULES:
        if found := rule.find(host):
            stakes = {
                pid: time
                for pid, time in found.stakes.items()
                if time >= host.least_time(pid) or not rule.is_about_time
            }
            yield from found._replace(stakes=stakes).worst(host, rule.name, rule.title, rule.advice)
