"""Reduces each host's summary to a partial tally. ``reduce`` runs on local threads or on a cluster."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from thapi_py.analysis.tally import sections
from thapi_py.analysis.tally.options import TallyOptions
from thapi_py.base.parallel import Progress, parallel_map
from thapi_py.ingest import ReadOptions, summarise, work_units
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.totals import HostSummary


@dataclass(frozen=True)
class Reduced:
    partial: sections.Partial
    rest: HostSummary  # the summary without its totals, which ``partial`` holds more compactly


def reduce(unit: TraceFiles, options: TallyOptions, reading: ReadOptions, on_progress: Progress) -> Reduced:
    summary = summarise(unit, reading, on_progress)
    return Reduced(sections.partial(summary.totals, options), replace(summary, totals=summary.totals.clear()))


def reduce_locally(
    files: TraceFiles, options: TallyOptions, reading: ReadOptions, on_progress: Progress
) -> Iterator[Reduced]:
    return parallel_map(
        lambda unit, tell: reduce(unit, options, reading, tell), work_units(files), on_progress
    )
