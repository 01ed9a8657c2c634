"""Gathers all that the HTML report shows."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from thapi_py.analysis import call_tree, tally
from thapi_py.analysis.advice import hosts
from thapi_py.analysis.advice.findings import Advice
from thapi_py.analysis.call_tree import CallTree
from thapi_py.analysis.emptiness import warnings_of
from thapi_py.analysis.mpi import communication
from thapi_py.analysis.mpi.results import Communication
from thapi_py.analysis.tally.elapsed import Run
from thapi_py.analysis.tally.sections import Section
from thapi_py.analysis.timeseries import curves
from thapi_py.analysis.timeseries.curves import Curves
from thapi_py.base import units
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import Progress, parallel_map
from thapi_py.ingest import ReadOptions, in_detail, pipeline, with_filters, work_units
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.totals import TotalKind

_RAW_PASSES = 3  # the tally, the advice and the curves. CPU samples add one, for the call tree


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section] = ()  # their rows may be split by site
    metadata: Sequence[str] = ()
    losses: Sequence[str] = ()
    filtered: str = ""  # as in "inside the region solve"
    run: Run | None = field(default=None, kw_only=True)
    communication: Communication | None = field(default=None, kw_only=True)
    endings: Sequence[str] = field(default=(), kw_only=True)  # why it is not of a whole run that succeeded
    telemetry: pl.DataFrame | None = field(default=None, kw_only=True)  # as in the tally
    # These need the raw trace.
    advice: Advice | None = None
    curves: Curves | None = None
    call_tree: CallTree | None = None

    @property
    def has_cpu_samples(self) -> bool:
        return any(each.table == TotalKind.CPU for each in self.sections)


def gather(
    files: TraceFiles, filters: Filters, on_progress: Progress = lambda _: None, name: str = "trace"
) -> Report:
    """``name`` is the title of a trace that does not have one command. Raises if the filters select nothing.

    The trace is read several times, and ``on_progress`` is told its size once in all.
    """
    reading = with_filters(files, filters, ReadOptions())
    is_raw = not (files.summaries or pipeline.holds_only_totals(files))
    passes = _RAW_PASSES + any(each.cpu_samples for each in files.manifests) if is_raw else 1

    def tell(count: int) -> None:
        on_progress(count // passes)

    totals = tally.compute(files, tally.TallyOptions(by_site=True, filters=filters), tell, reading)
    losses = [*totals.losses, *warnings_of(totals.emptiness)]
    mpi = communication.examine(files, reading, lambda _: on_progress(0))
    command = shlex.join(files.manifests[0].command) if len(files.manifests) == 1 else ""
    report = Report(
        command or name,
        totals.sections,
        totals.metadata,
        losses,
        _in_words(filters),
        run=totals.run,
        communication=mpi.communication if mpi else None,
        endings=[*dict.fromkeys(map(_with_signal_names, [*files.endings, *files.missing]))],
        telemetry=totals.telemetry,
    )
    if not is_raw:
        return report
    detailed = in_detail(files, reading)
    plain = replace(detailed, sites=False, cpu_samples=False)
    return replace(
        report,
        advice=hosts.advise(files, detailed, tell, mpi if detailed == reading else None)[0],
        curves=_curves(files, plain, tell),
        call_tree=call_tree.of(files, reading, tell) if report.has_cpu_samples else None,
    )


def _curves(files: TraceFiles, options: ReadOptions, on_progress: Progress) -> Curves:
    def of_host(unit: TraceFiles, tell: Progress) -> list[Curves]:
        return pipeline.fold(unit, lambda batches: curves.of(batches, tell), options, tell).results

    return curves.merged(
        [each for host in parallel_map(of_host, work_units(files), on_progress) for each in host]
    )


def _with_signal_names(text: str) -> str:
    """A trace stores "signal 11 (Segmentation fault)", and people know that as SIGSEGV."""
    for each in signal.Signals:
        text = text.replace(f"signal {each.value} (", f"{each.name} (signal {each.value}, ")
    return text


def _in_words(only: Filters) -> str:
    parts = [] if only.region is None else [f"inside the region {only.region}"]
    if only.time_range:
        begin, end = only.time_range
        parts.append(f"from {units.moment(begin or 0)} to {'the end' if end is None else units.moment(end)}")
    return ", ".join(parts)
