"""The rules about set-up that is repeated in a loop. They take a process's threads together, by time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice import evidence
from thapi_py.analysis.advice.evidence import LEAST_ROUNDS, Found, commonest, commonest_sites, counted
from thapi_py.analysis.advice.processes import PID, Processes, is_of
from thapi_py.analysis.advice.steps import IS_MESSAGE
from thapi_py.analysis.long_rows import Parts, Rows, continued, reduced

_LEAST_REBUILDS = 5
_START, _ROLE, _ROUND = pl.col("start"), pl.col("role"), pl.col("round")
_IS_ALLOCATION, _IS_FREE = _ROLE == "allocate", _ROLE == "free"


def _in_rounds(host: Processes, steps: Parts, tie: str) -> Iterator[pl.DataFrame]:
    """Puts each process's steps in time order, and counts in ``round`` those for which it was true."""
    placed = (each.with_columns(_ROUND.cast(pl.Int64), at=lanes.place(PID, _START)) for each in steps)
    return continued(Rows(host.on_progress, placed, "at", [pl.col(tie)]), round=_ROUND.cum_sum())


def allocation_in_loop(host: Processes) -> Found | None:
    counts = host.steps.counts.filter(~pl.col("error"))
    frees, allocations = (
        counts.filter(role, pl.col("steps") >= LEAST_ROUNDS) for role in (_IS_FREE, _IS_ALLOCATION)
    )
    bounds = frees.select("pid", first_free="first").join(allocations.select("pid", "last"), on="pid")
    if bounds.is_empty():
        return None
    ends_round = pl.col("launches") | IS_MESSAGE
    steps = (
        each.filter(~pl.col("error"), _IS_ALLOCATION | _IS_FREE | ends_round).with_columns(round=ends_round)
        for each in host.steps_of(
            set(bounds["pid"]), "step", "name", "role", "start", "end", "site", "launches", "error"
        )
    )
    again, freed = host.kept(()), host.kept(())
    for part in _in_rounds(host, steps, "step"):
        rows = part.select("pid", "name", "role", "start", "end", "site", "round")
        rows = rows.join(bounds, on="pid", maintain_order="left")
        again.add(rows.filter(_IS_ALLOCATION, pl.col("first_free") < _START))
        freed.add(rows.filter(_IS_FREE, pl.col("last") > _START))
    freeing = evidence.rounds(freed)
    rounds = {pid: min(count, freeing.get(pid, 0)) for pid, count in evidence.rounds(again).items()}
    if not (pids := {pid for pid, count in rounds.items() if count >= LEAST_ROUNDS}):
        return None

    def describe(pid: int) -> tuple[str, list[str]]:
        counts = counted(chain(again, freed), pid)
        text = f"memory was freed and allocated again in {rounds[pid]} rounds of work"
        return f"{text}: {commonest(counts)}", commonest_sites(counts)

    # A free may wait for the device. Without device times that wait looks like cost, so leave frees out.
    allocates, frees_too = is_of(pids), is_of(pids & host.with_device_times)
    costly = (each.filter(allocates) for each in again), (each.filter(frees_too) for each in freed)
    return Found(host.outside(host.running, *costly), describe)


def compilation_in_loop(host: Processes) -> Found | None:
    is_build = (_ROLE == "compile") & ~pl.col("error")
    builders = dict(
        host.steps.counts.filter(is_build, pl.col("steps") > _LEAST_REBUILDS)["pid", "steps"].iter_rows()
    )
    if not builders:
        return None
    steps = (
        each.filter(wanted).select(
            "pid", "name", "start", "end", "site", is_kernel=is_kernel, round=is_kernel
        )
        for each in host.steps_of(builders, "name", "role", "start", "end", "site", "error", "has_kernels")
        for wanted, is_kernel in ((is_build, False), (pl.col("has_kernels"), True))
    )
    latest = pl.when(~pl.col("is_kernel")).then(pl.col("pid", "round")).name.prefix("build_")
    marked = continued(
        (each.with_columns(latest) for each in _in_rounds(host, steps, "is_kernel")),
        **{name: pl.col(name).forward_fill() for name in ("build_pid", "build_round")},
    )
    # The trace has no sources to compare. A build is a repeat if no new kernel runs before the next build.
    firsts = reduced(host.steps.first_launches, ["pid", "kernel"], _START.min())
    builds, news, lasts = host.kept(()), [], host.kept(())
    for part in marked:
        builds.add(part.filter(~pl.col("is_kernel")).select("pid", "name", "start", "end", "site", "round"))
        lasts.add(part.group_by("pid").agg(last=_ROUND.max()))
        new = part.filter("is_kernel").join(firsts, on=["pid", "start"], how="semi")
        news.append(new.select("pid", round=pl.when(pl.col("build_pid") == PID).then("build_round")))
    bounds = reduced(lasts, ["pid"], pl.max("last")).join(
        reduced(builds, ["pid"], _ROUND.min()).rename({"round": "first"}), on="pid"
    )
    # A kernel that ran before all builds is credited to the first.
    fruitful = pl.concat(news).join(bounds, on="pid").select("pid", _ROUND.fill_null(pl.col("first")))
    repeats = host.kept(
        each.join(fruitful, on=["pid", "round"], how="anti", maintain_order="left")
        .join(bounds, on="pid", maintain_order="left")
        .filter(pl.col("last") > _ROUND)
        for each in builds
    )
    if not (pids := {pid for pid, count in evidence.rounds(repeats).items() if count >= _LEAST_REBUILDS}):
        return None

    def describe(pid: int) -> tuple[str, list[str]]:
        counts = counted(repeats, pid)
        text = f"{counts['count'].sum()} of {builders[pid]} builds were followed only by kernels that had run"
        return f"{text} before: {commonest(counts)}", commonest_sites(counts)

    is_found = is_of(pids)
    return Found(host.outside(host.running, (each.filter(is_found) for each in repeats)), describe)
