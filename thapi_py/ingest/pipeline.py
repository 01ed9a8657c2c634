"""Reads all the sources and samples of a trace, and gathers their results and diagnostics."""

from __future__ import annotations

import contextlib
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
from thapi_py.ingest.source_reader import SourceReader
from thapi_py.reader.direct import stream_files
from thapi_py.reader.stream import Options
from thapi_py.store.sources import Source, TraceFiles
from thapi_py.tables.schemas import TIMERS, Batch, Diagnostics

Result = TypeVar("Result")

# A reader holds a decoded packet of each stream, and a large node has hundreds.
_DECODED_PACKETS = Budget(512 << 20)
_USUAL_PACKET = 1 << 20


@dataclass
class Outcome(Generic[Result]):
    results: list[Result]  # one per source, and per file of samples
    diagnostics: Diagnostics
    labels: list[str]
    starts: int = 0
    timers: pl.DataFrame = field(default_factory=TIMERS.to_frame)


def fold(
    contents: TraceFiles,
    consume: Callable[[Iterator[Batch]], Result],
    options: Options,
    on_progress: Progress = lambda _: None,
) -> Outcome[Result]:
    """Gives ``consume`` the batches of each source, with the sources spread over the cores."""

    def one(numbered: tuple[int, Source | Path], tell: Progress) -> tuple[Result, Context]:
        number, source = numbered
        if isinstance(source, Path):
            context = Context(None, Diagnostics())
            return consume(_sampled(source, context, options, tell)), context
        with _DECODED_PACKETS.claim(_packet_bytes(source)):
            tell(0)  # the work may have been abandoned meanwhile
            reader = SourceReader(source, number, options)
            return consume(reader.batches(tell)), reader.context

    outcome = Outcome[Result]([], Diagnostics(), [])
    for problem in contents.problems:
        outcome.diagnostics.add(None, "recording_problems", 1, problem)
    sources: list[Source | Path] = [*contents.sources, *contents.samples]
    for result, context in parallel_map(one, list(enumerate(sources)), on_progress):
        outcome.results.append(result)
        outcome.diagnostics.update(context.diagnostics)
        outcome.labels += context.labels
        outcome.starts += context.starts
        outcome.timers.vstack(context.timers, in_place=True)
    return outcome


def _packet_bytes(source: Source) -> int:
    with contextlib.suppress(OSError):  # which the reader will explain
        return sum(min(file.stat().st_size, _USUAL_PACKET) for file in stream_files(source.folders[:1]))
    return 0


def require_rows(contents: TraceFiles, purpose: str) -> None:
    """Refuses a trace that has only totals. ``purpose`` names what needs more, as in "the timeline"."""
    contents.require_raw(purpose)
    if holds_only_totals(contents):
        raise ThapiError(f"{purpose} needs more than the totals that upstream iprof kept; record again")


def holds_only_totals(contents: TraceFiles) -> bool:
    return _holds_upstream(contents, Aggregates.EVENTS)


def holds_upstream_samples(contents: TraceFiles) -> bool:
    return _holds_upstream(contents, CondensedSampling.EVENTS)


def _holds_upstream(contents: TraceFiles, events: frozenset[str]) -> bool:
    """Only the hosts of our own jobs have metadata that is not loaded."""
    return any(source.loaded and source.loaded.event_names & events for source in contents.sources)


def _sampled(file: Path, context: Context, options: Options, on_progress: Progress) -> Iterator[Batch]:
    for rows in samples.read(file, context, on_progress):
        yield Batch(samples=[samples.narrowed(rows.lazy(), options)])
