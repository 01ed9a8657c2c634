"""The rules about copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import polars as pl

from thapi_py.analysis.advice import evidence
from thapi_py.analysis.advice.evidence import LEAST_ROUNDS, MANY, Found, commonest, commonest_sites, counted
from thapi_py.analysis.advice.findings import Bandwidth
from thapi_py.analysis.advice.inputs import matching
from thapi_py.analysis.advice.processes import Processes, is_of
from thapi_py.analysis.long_rows import Parts, reduced
from thapi_py.base import units

_TINY, _LEAST_RUN = 4096, 8
_LARGE = 256 * 1024
_COUNT, _ROUND, _STEP = pl.col("count"), pl.col("round"), pl.col("step")


def bandwidths(host: Processes) -> list[Bandwidth]:
    ends, sums = ["source", "destination"], ["count", "bytes", "time"]
    copies = chain(host.steps.copies.select(*ends, *sums), host.steps.stray_copies.select(*ends, *sums))
    totals = reduced((each.drop_nulls("time") for each in copies), ends, pl.col(sums).cast(pl.Int128).sum())
    return [Bandwidth(f"{row[0]} to {row[1]}", *row[2:]) for row in totals.rows()]


def _on_device(parts: Parts) -> Iterator[pl.DataFrame]:
    return (each.select("pid", start="began", end="ended") for each in parts)


def _in_runs(copies: Parts) -> Iterator[pl.DataFrame]:
    """Yields the tiny copies of long runs. One row ``opens`` each run, and its first step ``stays``."""
    run, is_last = ["round", "source", "destination"], _ROUND.last() == _ROUND
    going_on: list[pl.DataFrame] = []
    for part in copies:
        tiny = part.filter(pl.col("largest") <= _TINY, ~pl.col("launches"), ~matching(part["name"], "Batch"))
        rows = pl.concat([*going_on, tiny.with_columns(is_due=True)])
        rows = rows.filter(is_last | (_COUNT.sum().over("round") >= _LEAST_RUN))  # which is faster
        is_long, index = _COUNT.sum().over(run) >= _LEAST_RUN, pl.int_range(pl.len()).over(run)
        marked = rows.with_columns(opens=index == 0, stays=_STEP.min().over(run) == _STEP)
        yield marked.filter(is_long, "is_due")
        # A run's first rows are enough to know it again.
        going_on = [rows.filter(is_last).with_columns(is_due=~is_long).filter(index < _LEAST_RUN)]


def tiny_copies(host: Processes) -> Found | None:
    if not host.steps.copies.height:
        return None
    copies = host.kept(_in_runs(host.steps.copies))
    sums = reduced(copies, ["pid"], pl.col("count", "bytes", "opens").cast(pl.Int128).sum())
    totals = {pid: rest for pid, *rest in sums.filter(_COUNT >= MANY).iter_rows()}
    if not totals:
        return None

    def describe(pid: int) -> tuple[str, list[str]]:
        (count, size, runs), counts = totals[pid], counted(copies, pid)
        text = f"{count} copies of {units.size(size // count)} on average, in {runs} run(s)"
        return f"{text} with no kernel or message between them: {commonest(counts)}", commonest_sites(counts)

    # One copy of each run has to stay. Keep the first, which is the one that waits for earlier work.
    is_spare = is_of(totals) & ~pl.col("stays")
    spare = host.kept(
        each.filter(is_spare).select("pid", "start", "end", "began", "ended") for each in copies
    )
    return Found(host.outside(host.computing, spare, _on_device(spare)), describe)


def _sums(copies: Parts) -> dict[int, list[int]]:
    sums = reduced(copies, ["pid"], pl.col("count", "bytes", "time").cast(pl.Int128).sum())
    return {pid: rest for pid, *rest in sums.iter_rows()}


def pageable_copies(host: Processes) -> Found | None:
    if not host.steps.copies.height:
        return None
    # OpenCL pins memory by mapping a buffer, and the tracer sees such memory as pageable.
    maps = is_of(set(host.steps.counts.filter(pl.col("maps") > 0)["pid"]))
    is_large = pl.col("bytes") >= _LARGE * _COUNT.cast(pl.Int64)
    is_wanted = is_large & ~pl.col("is_offload") & (pl.col("time") > 0) & ~maps
    large = host.kept(each.filter(is_wanted) for each in host.steps.copies)
    if large.height < LEAST_ROUNDS:
        return None
    stakes, texts, culprits = defaultdict[int, int](int), defaultdict(list), defaultdict(list)
    for near, far, word in (("source", "destination", "to"), ("destination", "source", "from")):
        is_slow, is_pinned = (
            (pl.col(near) == kind) & (pl.col(far) == "device") for kind in ("pageable", "host")
        )
        slow = host.kept(each.filter(is_slow) for each in large)
        pinned = _sums(each.filter(is_wanted, is_pinned) for each in chain(large, host.steps.stray_copies))
        rounds, outside = evidence.rounds(slow), host.outside(host.computing, _on_device(slow))
        for pid, (count, size, time) in _sums(slow).items():
            # Cap by the copies' own time: a command list's copies may have other commands between them.
            exposed = min(time, outside.get(pid, 0))
            text = f"{count} copies {word} the device moved {units.size(size)} at {units.rate(size, time)}"
            if pid in pinned:
                _, pinned_size, pinned_time = pinned[pid]
                exposed = min(exposed, time - size * pinned_time // pinned_size)
                text += f", against {units.rate(pinned_size, pinned_time)} with pinned memory"
            else:
                text += " (with no pinned copy to compare, the time at stake is the most that they can cost)"
            if exposed > 0 and rounds[pid] >= LEAST_ROUNDS:
                texts[pid].append(text)
                culprits[pid].append(slow)
                stakes[pid] += exposed
    return Found(
        stakes, lambda pid: ("; ".join(texts[pid]), commonest_sites(counted(chain(*culprits[pid]), pid)))
    )
