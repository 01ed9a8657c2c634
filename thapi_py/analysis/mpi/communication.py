"""Reads a trace's MPI communication, from the raw trace or from a job's summaries."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from thapi_py.analysis.mpi import estimate
from thapi_py.analysis.mpi.blame import WaitTotals
from thapi_py.analysis.mpi.results import Communication, Matrix
from thapi_py.base import units
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, mpi
from thapi_py.ingest.mpi import condensing
from thapi_py.store.sources import TraceFiles, discover
from thapi_py.store.summary import Unreadable
from thapi_py.tables.mpi import IS_COLLECTIVE, MpiSummary, block_for, counted

_MOST_BLOCKS = 128
# A raw trace of this size is matched in seconds, and so is read where the summaries have only a sample.
_AFFORDABLE_BYTES, _AFFORDABLE_HOSTS = 1 << 30, 256


@dataclass(frozen=True)
class Examined:
    communication: Communication
    totals: WaitTotals
    worlds: pl.DataFrame


class _Cells(condensing.Counts):
    def keys(self) -> list[pl.Expr]:
        block = block_for(self.ranks, _MOST_BLOCKS)
        return [pl.col("source", "destination") // block * block]


def examine(files: TraceFiles, options: ReadOptions, on_progress: Progress) -> Examined | None:
    """Returns None for a trace without MPI operations, as upstream's and those of format 1 are."""
    if files.summaries or (not options.is_filtered and files.is_condensed):
        try:
            return _from_summaries(files, options, on_progress)
        except Unreadable:  # beside a raw trace, a summary is only a cache
            if not (raw := _raw(files, math.inf)):
                raise
            return examine(raw, options, lambda _: on_progress(0))
    if not mpi.has_operations(files):
        return None
    cells, totals = _Cells(), WaitTotals()
    with mpi.Matcher() as matcher:
        mpi.read(files, options, on_progress, matcher, cells)
        for waits in matcher.waits():
            totals.add(waits)
            on_progress(0)  # raises if the work was abandoned
        return _examined(matcher, cells, totals, is_estimate=False, notes=[])


def _from_summaries(files: TraceFiles, options: ReadOptions, on_progress: Progress) -> Examined | None:
    cells, totals, is_thinned = _Cells(), WaitTotals(), False
    empty = MpiSummary()
    blocked, members = [empty.blocked], [_members(empty)]
    with mpi.Matcher() as matcher:
        for summary in condensing.summaries(files, options):
            for consumer in (matcher, cells):
                consumer.add_worlds(summary.worlds)
            matcher.add(summary.sample)
            cells.add_counted(summary.pairs, summary.sizes)
            blocked.append(summary.blocked)
            members.append(_members(summary))
            is_thinned |= condensing.is_thinned(summary)
            on_progress(0)
        has_few_hosts = len(files.summaries) <= _AFFORDABLE_HOSTS
        if is_thinned and has_few_hosts and (raw := _raw(files, _AFFORDABLE_BYTES)):
            return examine(raw, options, lambda _: on_progress(0))
        notes = []
        if is_thinned:
            unknown = estimate.add_estimate(totals, matcher, pl.concat(blocked), pl.concat(members))
            if 100 * unknown > pl.concat(blocked)["blocked"].sum():
                notes.append(
                    f"the sample says nothing of {units.time(unknown)} in MPI, added up over the ranks"
                )
        else:
            for waits in matcher.waits():
                totals.add(waits)
        return _examined(matcher, cells, totals, is_thinned, notes)


def _members(summary: MpiSummary) -> pl.DataFrame:
    return summary.sample.filter(IS_COLLECTIVE).select("clock", "pid", "communicator").unique()


def _raw(files: TraceFiles, most_bytes: float) -> TraceFiles | None:
    sources, size = list(files.sources), TraceFiles(files.sources).size()
    for summary in files.summaries:
        host = discover([summary.parent])
        sources += host.sources
        size += host.size()
        if host.summaries or size > most_bytes:
            return None
    raw = replace(files, sources=sources, summaries=[])
    return None if raw.is_condensed and most_bytes < math.inf else raw


def _examined(
    matcher: mpi.Matcher, cells: _Cells, totals: WaitTotals, is_estimate: bool, notes: list[str]
) -> Examined | None:
    if matcher.worlds.is_empty() and cells.sizes.is_empty():
        return None
    blame = totals.blame(is_estimate, [*_gaps(matcher, cells), *notes])
    known = counted(cells.pairs.drop_nulls(), *cells.keys()).sort("source", "destination")
    matrix = Matrix(cells.ranks, block_for(cells.ranks, _MOST_BLOCKS), known, cells.sizes.sort("size_class"))
    return Examined(Communication(matrix if cells.sizes.height else None, blame), totals, matcher.worlds)


def _gaps(matcher: mpi.Matcher, cells: _Cells) -> Iterator[str]:
    """Yields a sentence on each thing that the matrix and the blame lack."""
    worlds = matcher.worlds.group_by("world").agg("clock", missing=pl.max("size") - pl.len())
    if missing := int(worlds["missing"].sum()):
        ranks = "1 rank is" if missing == 1 else f"{missing:,} ranks are"
        yield f"{ranks} not in the trace, so no wait for them is counted"
    if not all(map(matcher.clocks.are_linked, worlds["clock"].to_list())):
        yield "some hosts' clocks could not be compared, so no wait between those hosts is counted"
    if unknown := int(cells.pairs.filter(pl.col("destination").is_null())["messages"].sum()):
        messages = "1 message was" if unknown == 1 else f"{unknown:,} messages were"
        yield f"{messages} not matched, being on the communicators of spawns, connections or sessions"
