"""The rules about launches of one timed kernel."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.analysis.advice.evidence import MANY, Found, commonest, commonest_sites, counted
from thapi_py.analysis.advice.inputs import THREAD
from thapi_py.analysis.advice.processes import Processes, is_of
from thapi_py.analysis.advice.steps import IS_MESSAGE
from thapi_py.analysis.long_rows import Parts, Rows, continued, reduced
from thapi_py.base import units

_SHORT = 50_000
_START, _END, _BEGAN, _ENDED = pl.col("start"), pl.col("end"), pl.col("began"), pl.col("ended")
_IS_WAIT = pl.col("role").eq_missing("wait")


def _launchers(host: Processes) -> pl.DataFrame:
    """Returns the processes with many such launches: the ``timed`` ones, all ``launches``, and ``waits``."""
    sums = pl.sum("timed", "launches"), pl.col("steps").filter(_IS_WAIT).sum().alias("waits")
    return host.steps.counts.group_by("pid").agg(sums).filter(pl.col("timed") >= MANY)


def _next_to_launches(steps: Parts, column: str) -> Iterator[pl.DataFrame]:
    """Marks the waits for which the last step that is no wait was a timed launch of their thread."""
    launcher = pl.when(~_IS_WAIT).then(pl.when(_ENDED.is_not_null()).then(THREAD).otherwise(-1))
    parts = (each.with_columns(launcher=launcher) for each in steps)
    for each in continued(parts, launcher=pl.col("launcher").forward_fill()):
        yield each.with_columns((_IS_WAIT & THREAD.eq_missing(pl.col("launcher"))).alias(column))


def wait_after_launch(host: Processes) -> Found | None:
    def often(rows: pl.DataFrame, column: str) -> pl.DataFrame:
        return rows.filter(pl.col(column) >= MANY, 2 * pl.col(column) >= pl.col("timed"))

    launchers = often(_launchers(host), "waits")
    if launchers.is_empty():
        return None
    columns = ("tid", "name", "role", "start", "end", "site", "count", "launches", "more", "began", "ended")
    matters = _IS_WAIT | pl.col("launches") | pl.col("more") | IS_MESSAGE
    steps = (each.filter(matters) for each in host.steps_of(set(launchers["pid"]), *columns))
    # A wait ahead of a copy, a map or a message is needed. One between two launches seldom is.
    follows, resumes = pl.col("follows"), pl.col("resumes")
    marked = continued(
        _next_to_launches(steps, "follows"),
        opens=follows & ~_IS_WAIT.shift(),
        resumes=~_IS_WAIT & follows.shift() & (THREAD.shift() == THREAD),
    )
    near = host.kept(each.filter(follows | resumes) for each in marked)
    between = _next_to_launches(near.backwards(), "precedes")
    waits = host.kept(
        each.filter(follows, "precedes").select("pid", "name", "site", "start", "end", "count", "opens")
        for each in between
    )
    found = often(
        launchers.join(reduced(waits, ["pid"], pl.col("opens").cast(pl.Int64).sum()), on="pid"), "opens"
    )
    if found.is_empty():
        return None

    def describe(pid: int) -> tuple[str, list[str]]:
        count, launches = found.filter(pid=pid)["opens", "launches"].row(0)
        counts = counted(waits, pid, weight=pl.col("count"))
        text = f"{count} of {launches} launches were followed by a wait and then by another launch"
        return f"{text}: {commonest(counts)}", commonest_sites(counts)

    is_found = is_of(set(found["pid"]))
    following = (each.filter(is_found, resumes).select("pid", "start", end="began") for each in near)
    return Found(host.outside(host.running, (each.filter(is_found) for each in waits), following), describe)


def short_kernels(host: Processes) -> Found | None:
    if not (pids := set(_launchers(host)["pid"])):
        return None
    # Leave out of a launch's cost any time that it spent blocked while its kernel ran.
    shared = (pl.min_horizontal(_END, _ENDED) - pl.max_horizontal(_START, _BEGAN)).clip(0)
    is_short = (pl.col("ran") < pl.col("cost")) & (pl.col("ran") < _SHORT)

    def launches() -> Iterator[pl.DataFrame]:
        for each in host.steps_of(pids, "kernel", "start", "end", "site", "began", "ended"):
            yield each.drop_nulls("ended").select(
                "pid", "start", "end", "site", name="kernel", ran=_ENDED - _BEGAN, cost=_END - _START - shared
            )

    marks = (each.with_columns(short=is_short, all=1) for each in launches())
    kernels = reduced(marks, ["pid", "name"], pl.col("short", "all").cast(pl.Int64).sum())
    often = kernels.filter(pl.col("short") >= MANY, 2 * pl.col("short") >= pl.col("all"))
    if often.is_empty():
        return None
    short = host.kept(
        each.filter(is_short).join(often, on=["pid", "name"], how="semi", maintain_order="left")
        for each in launches()
    )

    def describe(pid: int) -> tuple[str, list[str]]:
        counts = counted(short, pid)
        count = int(counts["count"].sum())
        ran, cost = (units.time(_median(host, short, pid, each, count)) for each in ("ran", "cost"))
        text = f"{count} kernels ran for a median of {ran}, and took {cost} to launch"
        return f"{text}: {commonest(counts)}", commonest_sites(counts)

    return Found(host.outside(host.running, short), describe)


def _median(host: Processes, rows: Rows, pid: int, column: str, count: int) -> int:
    """The process has ``count`` rows."""
    own = (each.filter(pid=pid)[column].value_counts().cast(pl.Int64) for each in rows.select("pid", column))
    passed, middle = pl.col("count"), list[int]()
    for part in continued(Rows(host.on_progress, own, key=column), count=passed.cum_sum()):
        while len(middle) < 2 and (found := part.filter(passed > (count - 1 + len(middle)) // 2)).height:
            middle.append(found[column][0])
    return int(sum(middle) / 2)
