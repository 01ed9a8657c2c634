"""Reads all the sources and samples of a trace, and gathers their results and diagnostics."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.backends.upstream.condensed import Aggregates
from thapi_py.backends.upstream.sampling import CondensedSampling
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Budget, Progress, parallel_map
from thapi_py.ingest import samples
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.source_reader import CALL_BITS, SourceReader
from thapi_py.reader.direct import stream_files
from thapi_py.store.condensed import pieces, snapshots
from thapi_py.store.folders import STACKS_NAME
from thapi_py.store.sources import Source, TraceFiles
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic, Diagnostics
from thapi_py.tables.mpi import Shift, shifted
from thapi_py.tables.schemas import TIMERS

Result = TypeVar("Result")

# Limits memory: a reader holds a decoded packet of each stream, and a large node has hundreds of streams.
_DECODED_PACKETS = Budget(512 << 20)
_USUAL_PACKET = 1 << 20


@dataclass
class Outcome(Generic[Result]):
    results: list[Result]  # one per source, and per file of samples
    diagnostics: Diagnostics
    labels: list[str]
    starts: int = 0
    time_in_calls: int = 0  # these two are as in HostSummary
    ranks_with_calls: int = 0
    timers: pl.DataFrame = field(default_factory=TIMERS.to_frame)
    # By host and id. Upstream's ids are each process's own, so one may have several names.
    device_names: dict[tuple[str | None, int], set[str]] = field(default_factory=dict)


def fold(
    files: TraceFiles,
    consume: Callable[[Iterator[Batch]], Result],
    options: ReadOptions,
    on_progress: Progress = lambda _: None,
) -> Outcome[Result]:
    """Calls ``consume`` on the batches of each source, in parallel, and returns the gathered results."""

    def one(numbered: tuple[int, Source | Path], tell: Progress) -> tuple[Result, Context]:
        number, source = numbered
        if isinstance(source, Path):
            context = Context(None, Diagnostics())
            if source.name == STACKS_NAME:
                return consume(_without_calls(source, number, context, options)), context
            return consume(_sampled(source, context, options, tell)), context
        with _DECODED_PACKETS.claim(_packet_bytes(source)), snapshots.opened(source) as snapshot:
            tell(0)  # raises if the work was abandoned while this thread waited
            reader = SourceReader(source, number, options, snapshot)
            return consume(reader.batches(tell)), reader.context

    outcome = Outcome[Result]([], recording_problems(files), [])
    sources: list[Source | Path] = [*files.sources, *files.samples, *files.stacks_alone]
    for result, context in parallel_map(one, list(enumerate(sources)), on_progress):
        outcome.results.append(result)
        outcome.diagnostics.update(context.diagnostics)
        outcome.labels += context.labels
        outcome.starts += context.starts
        outcome.time_in_calls += context.coverage["time"]
        outcome.ranks_with_calls += context.coverage["ranks"]
        outcome.timers.vstack(context.timers, in_place=True)
        for device, name in context.devices:
            outcome.device_names.setdefault((context.host, device), set()).add(name)
    return outcome


def recording_problems(files: TraceFiles) -> Diagnostics:
    diagnostics = Diagnostics()
    for problem in files.problems:
        diagnostics.add(None, Diagnostic.RECORDING_PROBLEMS, 1, problem.text)
    return diagnostics


def _packet_bytes(source: Source) -> int:
    with contextlib.suppress(OSError):  # the reader will report the error
        sizes = Counter[str]()
        for file in stream_files(source.folders[:1]):
            piece = pieces.STREAM_FILE.fullmatch(file.name)
            sizes[piece[1] if piece else file.name] += file.stat().st_size
        return sum(min(size, _USUAL_PACKET) for size in sizes.values())
    return 0


def require_rows(files: TraceFiles, purpose: str) -> None:
    """Refuses a trace that has only totals. ``purpose`` names what needs more, as in "the timeline"."""
    files.require_raw(purpose)
    if holds_only_totals(files):
        raise ThapiError(f"{purpose} needs more than the totals that upstream iprof kept; record again")


def holds_only_totals(files: TraceFiles) -> bool:
    return _holds_upstream(files, Aggregates.EVENTS)


def holds_upstream_samples(files: TraceFiles) -> bool:
    return _holds_upstream(files, CondensedSampling.EVENTS)


def _holds_upstream(files: TraceFiles, events: frozenset[str]) -> bool:
    """Returns whether a source declares any of ``events``. Sources not loaded are from our own jobs."""
    return any(source.loaded and source.loaded.event_names & events for source in files.sources)


def _sampled(file: Path, context: Context, options: ReadOptions, on_progress: Progress) -> Iterator[Batch]:
    time = shifted(pl.col("time"), *options.shifts.get(file.parent, Shift()))
    for rows in samples.read(file, context, on_progress):
        yield Batch(samples=[samples.filtered(rows.lazy(), options).with_columns(time)])


def _without_calls(file: Path, number: int, context: Context, options: ReadOptions) -> Iterator[Batch]:
    if not options.cpu_samples:
        yield Batch()
        return
    from thapi_py.ingest.cpu_samples import CpuSamples
    from thapi_py.ingest.stacks import Stacks

    stacks = Stacks(file, context, number << CALL_BITS)
    rows = CpuSamples(stacks, context, stacks.contents.clock_offset).rows(options)
    yield Batch(cpu_samples=[rows], stacks=[stacks.table()])
