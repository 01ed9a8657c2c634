"""Runs the reader and the backends over a trace, and gives batches of the public tables."""

from __future__ import annotations

import importlib
from collections.abc import Iterator

import polars as pl

from thapi_py import tables
from thapi_py.backends.base import Analysis, Context
from thapi_py.backends.condensed import Aggregates, Intervals
from thapi_py.backends.demangle import demangle
from thapi_py.backends.issued import IssuedCommands
from thapi_py.backends.naming import command_names, transfer_names
from thapi_py.backends.registry import BACKENDS, SHARED_PROVIDER, Backend
from thapi_py.backends.shared import NAMES, SharedRecords, Unread
from thapi_py.reader.plan import Plan, Request
from thapi_py.reader.stream import BATCH_SIZE, Stream
from thapi_py.store.sources import Contents, Source
from thapi_py.tables import Batch, Diagnostics

# A call's id is its source's number, then its own number within that source.
_CALL_BITS = 40


def read(contents: Contents, diagnostics: Diagnostics, batch_size: int = BATCH_SIZE) -> Iterator[Batch]:
    """``diagnostics`` is complete once the last batch has been taken."""
    for problem in contents.problems:
        diagnostics.add(None, "recording_problems", 1, problem)
    for number, source in enumerate(contents.sources):
        yield from _SourceReader(source, number, diagnostics).batches(batch_size)


def holds_only_totals(contents: Contents) -> bool:
    return any(source.metadata.event_names & Aggregates.EVENTS for source in contents.sources)


def _analyses(source: Source, context: Context) -> Iterator[tuple[Backend | None, Analysis]]:
    metadata = source.metadata
    own_trace = metadata.event_names.issuperset(NAMES.events)  # upstream writes no such event
    if SHARED_PROVIDER in metadata.providers:
        yield None, SharedRecords(context)
    if metadata.event_names.issuperset(IssuedCommands.COMMANDS.events):
        yield None, IssuedCommands(context)
    for condensed in (Intervals, Aggregates):
        if metadata.event_names & condensed.EVENTS:
            yield None, condensed(context)
    for backend in BACKENDS:
        if metadata.providers.isdisjoint(backend.providers):
            continue
        if backend.api:
            yield (
                backend,
                importlib.import_module(f"{__package__}.{backend.api}").analysis(context, own_trace),
            )
        else:
            yield None, Unread(context, backend.name, backend.providers)


class _SourceReader:
    def __init__(self, source: Source, number: int, diagnostics: Diagnostics) -> None:
        self._first_call = number << _CALL_BITS
        self._context = context = Context(source.metadata.hostname, diagnostics, source.metadata.clock_offset)
        self._analyses = list(_analyses(source, context))
        requests = [
            Request(backend.providers if backend else (), analysis.result_field, analysis.records)
            for backend, analysis in self._analyses
        ]
        plan = Plan(requests, source.metadata.event_names)
        self._stream = Stream(source.folders, plan, self._first_call)

        owners = [self._analyses[function.request] for function in plan.functions]
        # HIP exports a few functions under C++ names.
        context.functions = pl.Series([demangle(each.name) for each in plan.functions], dtype=pl.String)
        context.backends = pl.Series([backend and backend.name for backend, _ in owners], dtype=pl.String)
        self._has_status = pl.Series(
            [
                analysis.has_status(name)
                for (_, analysis), name in zip(owners, context.functions, strict=True)
            ],
            dtype=pl.Boolean,
        )

    def batches(self, size: int) -> Iterator[Batch]:
        for raw in self._stream.batches(size):
            batch = Batch(calls=[self._calls(raw.calls)] if raw.calls.height else [])
            for backend, analysis in self._analyses:
                self._add(batch, analysis.feed(raw.records), backend)
            yield batch
        batch = Batch()
        for backend, analysis in self._analyses:
            self._add(batch, analysis.finish(), backend)
        yield batch
        for name, count in self._stream.counters().items():
            if name != "events":
                self._context.count(name, count)

    def _calls(self, calls: pl.DataFrame) -> pl.LazyFrame:
        context = self._context
        if calls["duration"].has_nulls():
            unfinished = calls.filter(pl.col("duration").is_null()).select(name=context.function_name())
            for name, count in unfinished["name"].value_counts().iter_rows():
                context.count("unfinished_calls", count, name)

        result = pl.col("result")
        error = (result != 0) & pl.lit(self._has_status).gather(pl.col("function"))
        for backend, analysis in self._analyses:
            if backend:
                error &= (context.function_backend() != backend.name) | ~result.is_in(analysis.successes)
        rows = calls.lazy().with_columns(
            name=context.function_name(), backend=context.function_backend(), error=error.fill_null(False)
        )
        return self._conform(rows, tables.CALLS, None)

    def _add(self, batch: Batch, rows: Batch, backend: Backend | None) -> None:
        for frame in rows.calls:
            frame = frame.with_columns(id=pl.col("order") + self._first_call)
            batch.calls.append(self._conform(frame, tables.CALLS, backend))
        for frame in rows.device:
            untimed = frame.filter(pl.col("duration").is_null() & ~pl.col("error")).group_by("raw_name").len()
            for name, count in untimed.collect().iter_rows():
                self._context.count("commands_without_timing", count, name)
            frame = frame.with_columns(name=pl.col("raw_name").map_batches(command_names, pl.String))
            batch.device.append(self._conform(frame, tables.DEVICE, backend))
        batch.labels += rows.labels
        for frame in rows.traffic:
            frame = frame.with_columns(
                raw_name="name", name=pl.col("name").map_batches(transfer_names, pl.String)
            )
            batch.traffic.append(self._conform(frame, tables.TRAFFIC, backend))
        batch.totals += [self._conform(frame, tables.TOTALS, backend) for frame in rows.totals]

    def _conform(self, frame: pl.LazyFrame, schema: pl.Schema, backend: Backend | None) -> pl.LazyFrame:
        defaults = {"host": self._context.host, "backend": backend and backend.name}
        present = frame.collect_schema()
        missing = {name: pl.lit(value) for name, value in defaults.items() if name not in present}
        return tables.conform(frame.with_columns(**missing), schema)
