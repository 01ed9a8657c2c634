"""Computes the tally: totals by name, in sections. Every command that shows one calls ``compute``.

``hosts`` (or ``cluster``, on Dask) gets each host's summary from ``ingest`` and reduces it. ``sections``
merges the results into the sections that ``views`` prints.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from thapi_py.analysis import telemetry, warnings
from thapi_py.analysis.emptiness import Emptiness, why_empty
from thapi_py.analysis.mpi.results import Blame
from thapi_py.analysis.tally import elapsed, hosts
from thapi_py.analysis.tally.options import TallyOptions
from thapi_py.analysis.tally.sections import Partial, Section, arrange
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, with_filters
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.totals import HostSummary

__all__ = ["Tally", "TallyOptions", "compute"]


@dataclass(frozen=True)
class Tally:
    sections: list[Section]
    left_out: dict[str, int]  # the device time of each backend that has data but is not shown
    telemetry: pl.DataFrame  # as ``analysis.telemetry.summary`` returns it
    timers: pl.DataFrame
    diagnostics: pl.DataFrame
    metadata: list[str]  # how the trace was recorded, a line each
    losses: list[str]  # warnings about data lost in recording or reading, and about fallback timers
    emptiness: Emptiness | None
    run: elapsed.Run | None
    starts: int  # how often the program resumed the recording
    blame: Blame | None = None  # with ``by_rank``, for MPI


def compute(
    files: TraceFiles,
    options: TallyOptions,
    on_progress: Progress = lambda _: None,
    filtered: ReadOptions | None = None,
) -> Tally:
    """``filtered`` is what ``with_filters`` gave for these options, if the caller has it already."""
    reading = filtered or with_filters(files, options.filters, ReadOptions(options.reader))
    reading = replace(
        reading, totals_only=True, details=options.details, sites=options.by_site, self_time=options.self_time
    )
    if options.scheduler:
        from thapi_py.analysis.tally.cluster import reduce_on

        reduced = reduce_on(options.scheduler, files, options, reading, on_progress)
    else:
        reduced = hosts.reduce_locally(files, options, reading, on_progress)
    rests = []

    def partials() -> Iterator[Partial]:
        for each in reduced:
            rests.append(each.rest)
            yield each.partial

    sections, left_out = arrange(partials(), options, files.rank_count)
    whole = HostSummary.concat(rests)
    problems = dict.fromkeys(each.text for each in files.problems)
    blame = None
    if options.by_rank and any("mpi" in each.backends for each in sections):
        from thapi_py.analysis.mpi import communication

        examined = communication.examine(files, reading, lambda _: on_progress(0))
        blame = examined.communication.blame if examined else None
    return Tally(
        sections,
        left_out,
        telemetry.summary(whole.telemetry, per_host=options.per_thread),
        whole.timers,
        whole.diagnostics,
        [*warnings.metadata(files.manifests), *whole.labels],
        [*problems, *warnings.losses(whole.diagnostics), *warnings.fallbacks(whole.timers)],
        why_empty(files, options.filters, bool(sections or left_out), whole.starts, whole.diagnostics),
        elapsed.of(files, whole),
        whole.starts,
        blame,
    )
