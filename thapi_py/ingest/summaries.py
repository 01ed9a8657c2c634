"""Summarises a trace host by host, from a stored summary if it is usable, or else from the raw trace."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress
from thapi_py.ingest import mpi, pipeline, totals
from thapi_py.ingest.mpi.condensing import Condenser
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.self_time import NoSelfTime
from thapi_py.store import mpi_summary, summary
from thapi_py.store.sources import TraceFiles, discover
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import TELEMETRY, TOTAL_KEYS, TOTALS
from thapi_py.tables.totals import HostSummary, merge

_SUMMARIES_AT_ONCE = 100


def work_units(files: TraceFiles) -> list[TraceFiles]:
    """Split a trace into work units that can be tallied independently. No host is split, so no rank is."""
    by_host = defaultdict(list)
    for source in files.sources:
        by_host[source.host].append(source)
    firsts = range(0, len(files.summaries), _SUMMARIES_AT_ONCE)
    return [
        *(TraceFiles(summaries=files.summaries[at : at + _SUMMARIES_AT_ONCE]) for at in firsts),
        *(TraceFiles(sources) for sources in by_host.values()),
        *(TraceFiles(samples=[file]) for file in files.samples),
        *(TraceFiles(stacks_alone=[file]) for file in files.stacks_alone),
    ]


def summarise(host: TraceFiles, options: ReadOptions, on_progress: Progress = lambda _: None) -> HostSummary:
    """Returns the summary of ``host``, which is one of the units that ``work_units`` returns."""
    if not host.summaries:
        return _from_raw(host, options, on_progress)
    found = _from_stored(host.summaries, options)
    on_progress(host.size())
    return found


def save_summary(folder: Path, files: TraceFiles | None = None) -> None:
    """Writes into a folder the summary of one host's ``files``, or else of those in that folder."""
    files, condenser = files or replace(discover([folder]), notices=[]), Condenser()
    try:
        found = _from_raw(files, ReadOptions(self_time=True), condenser=condenser)
    except NoSelfTime:
        found = _from_raw(files, ReadOptions(totals_only=True))
    if of_mpi := condenser.summary():  # first, since the other file says that the host is summarised
        mpi_summary.write(of_mpi, folder)
    summary.write(found, folder)


def _from_raw(
    files: TraceFiles,
    options: ReadOptions,
    on_progress: Progress = lambda _: None,
    condenser: Condenser | None = None,
) -> HostSummary:
    has_stacks = files.stacks_alone or any(each.stacks for each in files.sources)
    sites = options.sites and bool(has_stacks)  # a key more would slow the grouping
    options = replace(options, sums=True, sites=sites, whole_run=not options.is_filtered)

    def consume(batches: Iterator[Batch]) -> tuple[pl.DataFrame, pl.DataFrame]:
        return totals.with_telemetry(mpi.passing(batches, condenser) if condenser else batches, options)

    outcome = pipeline.fold(files, consume, options, on_progress)
    return HostSummary(
        merge(pl.concat([TOTALS.to_frame(), *(rows for rows, _ in outcome.results)]), TOTAL_KEYS),
        outcome.diagnostics.frame(),
        outcome.labels,
        outcome.starts,
        pl.concat([TELEMETRY.to_frame(), *(rows for _, rows in outcome.results)]),
        outcome.timers,
        options.self_time,
        outcome.time_in_calls,
        outcome.ranks_with_calls,
    )


def _from_stored(paths: Sequence[Path], options: ReadOptions) -> HostSummary:
    """Reads stored summaries. One that is damaged or from another release gives way to a kept raw trace."""
    stored = None
    with contextlib.suppress(ThapiError):
        stored, is_current = summary.read(paths)
        if is_current and (stored.has_self_times or not options.self_time):
            return stored
    if len(paths) > 1:
        return HostSummary.concat([_from_stored([each], options) for each in paths])
    raw = discover([paths[0].parent])
    if raw.sources or raw.samples or raw.stacks_alone:
        return _from_raw(replace(raw, summaries=[]), options)
    if stored is None:
        stored, _ = summary.read(paths)  # raises the error that was suppressed
    if options.self_time and not stored.has_self_times:
        raise NoSelfTime(
            f"{paths[0]} has no self times, and its raw trace was not kept; do without them, or record again"
        )
    return stored
