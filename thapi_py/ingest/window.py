"""Turns the user's filters into read options. ``--time-range`` counts from the trace's first event."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from thapi_py.backends.base import Context
from thapi_py.backends.upstream.condensed import Intervals
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import parallel_map
from thapi_py.ingest import pipeline, samples
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.whole_tables import read_tables
from thapi_py.reader.decoder import ReaderName, StreamOptions
from thapi_py.reader.plan import Plan, Record, Request, signed
from thapi_py.reader.stream import Stream
from thapi_py.store.condensed import cuts
from thapi_py.store.sources import Source, TraceFiles
from thapi_py.tables.diagnostics import Diagnostics


def first_time(files: TraceFiles, reader: ReaderName = "auto") -> int:
    firsts = parallel_map(lambda source, _: _first_time(source, reader), files.sources, lambda _: None)
    times = [each for each in firsts if each is not None]
    # Samples count only where there is no event, so that -s does not change what a range means.
    for file in () if times else files.samples:
        if (rows := next(samples.read(file, Context(None, Diagnostics())), None)) is not None:
            times.extend(rows["time"].head(1))
    if not times and files.stacks_alone:
        alone = TraceFiles(stacks_alone=files.stacks_alone)
        times.extend(read_tables(alone, ReadOptions(), ["cpu_samples"])["cpu_samples"]["time"].head(1))
    return min(times, default=0)


def with_filters(files: TraceFiles, filters: Filters, options: ReadOptions) -> ReadOptions:
    """Returns options that keep only what the filters select. Refuses a trace that has only totals."""
    if not filters:
        return options
    pipeline.require_rows(files, "a time range" if filters.region is None else "a filter by region")
    if filters.time_range:
        origin = first_time(files, options.reader)
        begin, end = (None if each is None else origin + each for each in filters.time_range)
        options = replace(options, window=(begin, end))
    return replace(options, region=filters.region)


def in_detail(files: TraceFiles, options: ReadOptions) -> ReadOptions:
    """Narrows the window to the time of which every host still has its events."""
    times = [cut.time for source in files.sources if (cut := cuts.load(source.folders[0]))]
    begin, end = options.window
    return replace(options, window=(max(begin or 0, *times), end)) if times else options


def _first_time(source: Source, reader: ReaderName) -> int | None:
    if cut := cuts.load(source.folders[0]):
        return cut.began
    metadata = source.metadata
    # Upstream's interval traces have no event timestamps, and are ordered by end time, so all must be read.
    has_clock = not metadata.event_names & Intervals.EVENTS
    record = Record(["*"], {}) if has_clock else Record(sorted(Intervals.EVENTS), {"ts": signed("ts")})
    plan = Plan([Request(records=[record])], metadata.event_names)
    stream = Stream(
        source.folders, metadata, plan, StreamOptions(reader, 1 if has_clock else StreamOptions.batch_size)
    )
    with contextlib.closing(stream.batches()) as batches:
        frames = (batch.records[record] for batch in batches)
        times = (rows["time" if has_clock else "ts"].sort()[0] for rows in frames if rows.height)
        return next(times, None) if has_clock else min(times, default=None)
