"""Reduces a trace host by host: one function, mapped over the cores or over a cluster."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from thapi_py.analysis.tally.sections import Partial, Tally, TallyOptions, partial, tally
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress, parallel_map
from thapi_py.ingest import pipeline, totals
from thapi_py.ingest.self_time import NoSelfTime
from thapi_py.reader.stream import Options
from thapi_py.store import summary
from thapi_py.store.sources import TraceFiles, discover
from thapi_py.tables.schemas import DIAGNOSTICS, TOTAL_KEYS, TOTALS

_SUMMARIES_AT_ONCE = 100


@dataclass(frozen=True)
class Reduced:
    partial: Partial
    notes: pl.DataFrame  # as in a summary


def pieces(contents: TraceFiles) -> list[TraceFiles]:
    """Each holds whole hosts, and so whole ranks."""
    by_host = defaultdict(list)
    for source in contents.sources:
        by_host[source.host].append(source)
    files = contents.summaries
    return [
        *(
            TraceFiles(summaries=files[at : at + _SUMMARIES_AT_ONCE])
            for at in range(0, len(files), _SUMMARIES_AT_ONCE)
        ),
        *(TraceFiles(sources) for sources in by_host.values()),
        *(TraceFiles(samples=[file]) for file in contents.samples),
    ]


def reduce(piece: TraceFiles, view: TallyOptions, options: Options, on_progress: Progress) -> Reduced:
    options = replace(options, self_time=view.self_time)
    if piece.summaries:
        rows = _from_summaries(piece.summaries, options, on_progress)
        on_progress(piece.size())
    else:
        rows = _condensed(piece, options, on_progress)
    table = pl.col("table")
    rows = rows.filter(table != ("host" if view.self_time else "self"))
    if view.self_time:
        rows = rows.with_columns(table.replace("self", "host"))
    is_note = ~table.is_in(["host", "device", "traffic"])
    return Reduced(partial(rows.filter(~is_note), view), rows.filter(is_note))


def reduce_locally(
    contents: TraceFiles, view: TallyOptions, options: Options, on_progress: Progress
) -> Iterator[Reduced]:
    return parallel_map(lambda piece, tell: reduce(piece, view, options, tell), pieces(contents), on_progress)


def tallied(
    reduced: Iterable[Reduced], view: TallyOptions, rank_count: int = 0
) -> tuple[Tally, pl.DataFrame]:
    """The tally, and the notes that a summary has."""
    noted = [summary.notes(DIAGNOSTICS.to_frame(), [])]

    def partials() -> Iterator[Partial]:
        for each in reduced:
            noted.append(each.notes)
            yield each.partial

    return tally(partials(), view, rank_count), pl.concat(noted)


def summarise(folder: Path) -> None:
    """Writes the summary of one host's folder into it."""
    contents = discover([folder])
    try:
        rows = _condensed(contents, Options(self_time=True), _unheard)
    except NoSelfTime:
        rows = _condensed(contents, Options(totals_only=True), _unheard)
    summary.write(rows, folder)


def _unheard(_: int) -> None:
    pass


def _condensed(contents: TraceFiles, options: Options, on_progress: Progress) -> pl.DataFrame:
    consume = functools.partial(totals.with_telemetry, with_details=options.details)
    outcome = pipeline.fold(contents, consume, options, on_progress)
    rows = totals.merge(pl.concat([TOTALS.to_frame(), *(each for each, _ in outcome.results)]), TOTAL_KEYS)
    notes = summary.notes(outcome.diagnostics.frame(), outcome.labels, outcome.starts, options.self_time)
    sampled = (summary.telemetry_notes(each) for _, each in outcome.results if each.height)
    return pl.concat([rows, notes, summary.timer_notes(outcome.timers), *sampled])


def _from_summaries(files: Sequence[Path], options: Options, on_progress: Progress) -> pl.DataFrame:
    """The raw trace is the truth. Where it is there, it overrules a damaged summary or another release's."""
    with contextlib.suppress(ThapiError):
        rows, is_current = summary.read(files)
        if is_current and (not options.self_time or summary.have_self_times(rows, len(files))):
            return rows
    if len(files) > 1:
        return pl.concat(_from_summaries([each], options, on_progress) for each in files)
    raw = discover([files[0].parent])
    if not raw.sources and not raw.samples:
        rows, _ = summary.read(files)
        if options.self_time and not summary.have_self_times(rows, 1):
            raise NoSelfTime(
                f"{files[0]} has no self times, and its raw trace was not kept; leave out --self-time, "
                "or record again"
            )
        return rows
    return _condensed(replace(raw, summaries=[]), options, _unheard)
