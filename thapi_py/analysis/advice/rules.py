"""The rules that find faults in one process. docs/reference/advice.md explains each threshold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.advice.process import Process
from thapi_py.base import units
from thapi_py.base.names import shortened

_LEAST_SHARE, _LEAST_TIME = 0.05, 1_000_000
_MANY = 100
_TINY, _LEAST_RUN = 4096, 8
_LARGE = 256 * 1024
_LEAST_ROUNDS, _LEAST_REBUILDS = 10, 5
_SHORT = 50_000

_START, _END, _ROLE, _STEP = pl.col("start"), pl.col("end"), pl.col("role"), pl.col("step")
_IS_MESSAGE = _ROLE.is_in(["mpi_wait", "mpi_post"]).fill_null(False)


class _Found(NamedTuple):
    evidence: str
    at_stake: int
    sites: list[str]


def commonest_sites(*columns: pl.Series) -> list[str]:
    counts = pl.concat(columns).drop_nulls().value_counts().cast({"site": pl.String})
    return counts.sort("count", "site", descending=[True, False])["site"].head(3).to_list()


def _commonest(names: pl.Series) -> str:
    counts = names.rename("name").value_counts().cast({"name": pl.String})
    ranked = counts.sort("count", "name", descending=[True, False]).rows()
    listed = [f"{shortened(name, 80)} x{count}" for name, count in ranked[:3]]
    return ", ".join(listed) + (f" and {len(ranked) - 3} more" if len(ranked) > 3 else "")


def _with_calls(process: Process, copies: pl.DataFrame) -> pl.DataFrame:
    """Adds each copy's call and ``round``.

    A round ends at the thread's next kernel or message, which may need what was copied.
    """
    copies = copies.drop_nulls("step").sort("step")
    ends_round = pl.col("launches") | _IS_MESSAGE | ~pl.col("tid").eq_missing(pl.col("tid").shift())
    steps = process.steps.select("name", "start", "end", "site", "launches", round=ends_round.cum_sum())
    return copies.hstack(steps[copies["step"]])


def _on_device(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(start="began", end="ended")


def _tiny_copies(process: Process) -> _Found | None:
    copies = _with_calls(process, process.copies.filter(pl.col("largest") <= _TINY))
    batched = [name for name in copies["name"].unique() if "Batch" in name]
    run, count = ["round", "source", "destination"], pl.col("count")
    copies = copies.filter(~pl.col("launches"), ~pl.col("name").is_in(batched))
    copies = copies.filter(count.sum().over(run) >= _LEAST_RUN)
    total = int(copies["count"].sum())
    if total < _MANY:
        return None
    # One copy of each run has to stay. Keep the first, which is the one that waits for earlier work.
    rest = copies.filter(_STEP.min().over(run) < _STEP)
    return _Found(
        f"{total} copies of {units.size(int(copies['bytes'].sum()) // total)} on average, in "
        f"{copies.n_unique(run)} run(s) with no kernel or message between them: {_commonest(copies['name'])}",
        intervals.outside(process.computing, rest, _on_device(rest)),
        commonest_sites(copies["site"]),
    )


def _pageable_copies(process: Process) -> _Found | None:
    # OpenCL pins memory by mapping a buffer, and the tracer sees such memory as pageable.
    if (process.steps["name"] == "clEnqueueMapBuffer").any():
        return None
    is_large = pl.col("bytes") >= _LARGE * pl.col("count").cast(pl.Int64)
    large = process.copies.filter(is_large, ~pl.col("is_offload"), pl.col("time") > 0)
    parts, sites, at_stake = [], [], 0
    for near, far, word in (("source", "destination", "to"), ("destination", "source", "from")):
        slow = _with_calls(process, large.filter(pl.col(near) == "pageable", pl.col(far) == "device"))
        if slow["round"].n_unique() < _LEAST_ROUNDS:
            continue
        pinned = large.filter(pl.col(near) == "host", pl.col(far) == "device")
        size, time = int(slow["bytes"].sum()), int(slow["time"].sum())
        # Cap by the copies' own time: a command list's copies may have other commands between them.
        exposed = min(time, intervals.outside(process.computing, _on_device(slow)))
        text = f"{slow['count'].sum()} copies {word} the device moved {units.size(size)}"
        text += f" at {units.rate(size, time)}"
        if pinned.height:
            pinned_size, pinned_time = int(pinned["bytes"].sum()), int(pinned["time"].sum())
            exposed = min(exposed, time - size * pinned_time // pinned_size)
            text += f", against {units.rate(pinned_size, pinned_time)} with pinned memory"
        else:
            text += " (with no pinned copy to compare, the time at stake is the most that they can cost)"
        if exposed > 0:
            parts.append(text)
            sites.append(slow["site"])
            at_stake += exposed
    return _Found("; ".join(parts), at_stake, commonest_sites(*sites)) if parts else None


def _wait_after_launch(process: Process) -> _Found | None:
    launches = process.launches
    if launches.height < _MANY:
        return None
    is_wait = (_ROLE == "wait").fill_null(False)
    steps = process.steps.filter(is_wait | pl.col("launches") | pl.col("more") | _IS_MESSAGE)
    # A wait ahead of a copy, a map or a message is needed. One between two launches seldom is.
    waits = steps.select(
        *("tid", "name", "start", "end", "role", "site"),
        before=pl.when(~is_wait).then(_STEP).forward_fill().over("tid"),
        after=pl.when(~is_wait).then(_STEP).backward_fill().over("tid"),
    ).filter(is_wait, pl.col("before", "after").is_in(launches["step"].implode()))
    count = waits["before"].n_unique()
    if count < _MANY or 2 * count < launches.height:
        return None
    following = launches.filter(_STEP.is_in(waits["after"].implode()))
    return _Found(
        f"{count} of {process.steps['launches'].sum()} launches were followed by a wait and then by another "
        f"launch: {_commonest(waits['name'])}",
        intervals.outside(process.running, waits, following.select("start", end="began")),
        commonest_sites(waits["site"]),
    )


def _short_kernels(process: Process) -> _Found | None:
    began, ended = pl.col("began"), pl.col("ended")
    # Leave out of a launch's cost any time that it spent blocked while its kernel ran.
    shared = (pl.min_horizontal(_END, ended) - pl.max_horizontal(_START, began)).clip(0)
    launches = process.launches.select(
        "kernel", "start", "end", "site", ran=ended - began, cost=_END - _START - shared
    )
    is_short = (pl.col("ran") < pl.col("cost")) & (pl.col("ran") < _SHORT)
    kernels = launches.lazy().group_by("kernel").agg(short=is_short.sum(), share=is_short.mean())
    often = kernels.filter(pl.col("short") >= _MANY, pl.col("share") >= 0.5).collect(engine="streaming")
    short = launches.filter(is_short, pl.col("kernel").is_in(often["kernel"].implode()))
    if short.is_empty():
        return None
    ran, cost = short.select(pl.col("ran", "cost").median().cast(pl.Int64)).row(0)
    short = short.drop("ran", "cost")
    del launches, kernels
    return _Found(
        f"{short.height} kernels ran for a median of {units.time(ran)}, and took {units.time(cost)} to "
        f"launch: {_commonest(short['kernel'])}",
        intervals.outside(process.running, short),
        commonest_sites(short["site"]),
    )


def _allocation_in_loop(process: Process) -> _Found | None:
    steps = process.steps.filter(~pl.col("error")).select("name", "role", "start", "end", "site", "launches")
    is_allocation, is_free = _ROLE == "allocate", _ROLE == "free"
    if steps.select(is_free.sum()).item() < _LEAST_ROUNDS:
        return None
    steps = steps.sort("start", maintain_order=True).with_columns(
        round=(pl.col("launches") | _IS_MESSAGE).cum_sum()
    )
    again = steps.filter(is_allocation, _START.filter(is_free).min() < _START)
    freed = steps.filter(is_free, _START.filter(is_allocation).max() > _START)
    rounds = min(again["round"].n_unique(), freed["round"].n_unique())
    if rounds < _LEAST_ROUNDS:
        return None
    # A free may wait for the device. Without device times that wait looks like cost, so leave frees out.
    costly = [again, freed] if process.running.height else [again]
    return _Found(
        f"memory was freed and allocated again in {rounds} rounds of work: "
        f"{_commonest(pl.concat([again, freed])['name'])}",
        intervals.outside(process.running, *costly),
        commonest_sites(again["site"], freed["site"]),
    )


def _compilation_in_loop(process: Process) -> _Found | None:
    builds = process.steps.filter(_ROLE == "compile", ~pl.col("error"))
    if builds.height <= _LEAST_REBUILDS:
        return None
    kernels = process.issued.filter(kind="kernel").drop("start", "end")
    kernels = kernels.with_columns(process.steps["start"].gather(kernels["step"])).sort("start", "step")
    # The trace has no sources to compare. A build is a repeat if no new kernel runs before the next build.
    builds = builds.sort("start")
    builds = builds.with_columns(round=kernels["start"].search_sorted(builds["start"]))
    rounds = builds["round"].unique().sort()
    news = kernels["name"].is_first_distinct().arg_true()
    fruitful = rounds.gather((rounds.search_sorted(news, "right").cast(pl.Int64) - 1).clip(0))
    repeats = builds.filter(~pl.col("round").is_in(fruitful.implode()), pl.col("round") < kernels.height)
    if repeats["round"].n_unique() < _LEAST_REBUILDS:
        return None
    return _Found(
        f"{repeats.height} of {builds.height} builds were followed only by kernels that had run before: "
        f"{_commonest(repeats['name'])}",
        intervals.outside(process.running, repeats),
        commonest_sites(repeats["site"]),
    )


def _failed_calls(process: Process) -> _Found | None:
    calls, commands = process.steps.filter("failed"), process.commands.filter("error")
    parts = [
        f"{rows.height} {what} failed: {_commonest(rows['name'])}"
        for rows, what in ((calls, "call(s)"), (commands, "device command(s)"))
        if rows.height
    ]
    sites = commonest_sites(calls["site"], commands["site"])
    return _Found("; ".join(parts), intervals.length(calls), sites) if parts else None


class _Rule(NamedTuple):
    name: str
    find: Callable[[Process], _Found | None]
    title: str
    advice: str
    is_about_time: bool = True


_RULES = (
    _Rule(
        "tiny-copies",
        _tiny_copies,
        "Many tiny copies",
        "Pack the pieces into one buffer and copy it once, or use a strided or batched copy.",
    ),
    _Rule(
        "pageable-copies",
        _pageable_copies,
        "Repeated copies of pageable memory",
        "Allocate the host's buffers through the API, or register them, so that they are pinned.",
    ),
    _Rule(
        "wait-after-launch",
        _wait_after_launch,
        "A wait after every launch",
        "Unless the host reads shared memory in between, let the queue order the kernels, and wait once.",
    ),
    _Rule(
        "short-kernels",
        _short_kernels,
        "Kernels shorter than their launch",
        "Give each launch more work, fuse kernels, or submit them together as a graph or a command list.",
    ),
    _Rule(
        "allocation-in-loop",
        _allocation_in_loop,
        "Allocation in a loop",
        "Allocate before the loop and reuse the memory, or use a pool. In OpenMP, keep the data mapped.",
    ),
    _Rule(
        "compilation-in-loop",
        _compilation_in_loop,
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


def least_time(process: Process) -> float:
    return max(_LEAST_TIME, _LEAST_SHARE * process.span)


def findings(process: Process) -> Iterator[Finding]:
    least = least_time(process)
    for rule in _RULES:
        found = rule.find(process)
        if found and (found.at_stake >= least or not rule.is_about_time):
            yield Finding(
                rule.name,
                rule.title,
                found.evidence,
                rule.advice,
                found.at_stake,
                process.label,
                process.span,
                sites=found.sites,
            )
