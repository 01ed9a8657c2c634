"""Runs the reader and the importers over one CTF trace, and yields batches of the public tables."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.backends.region_paths import RegionPaths
from thapi_py.backends.upstream.condensed import Aggregates
from thapi_py.base.extensions import NativeCut
from thapi_py.base.parallel import Progress
from thapi_py.ingest import arguments, importers, samples, totals
from thapi_py.ingest.condensed.resuming import Earlier
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.row_filters import filtered, is_selected
from thapi_py.ingest.self_time import NoSelfTime, SelfTimer, may_nest, self_timer
from thapi_py.reader.plan import Plan, Record, Request
from thapi_py.reader.stream import RawBatch, Stream
from thapi_py.registry import Backend
from thapi_py.store.condensed import snapshots
from thapi_py.store.condensed.snapshots import Snapshot
from thapi_py.store.sources import Source
from thapi_py.tables import mpi, schemas
from thapi_py.tables.batch import Batch
from thapi_py.tables.demangle import demangled
from thapi_py.tables.diagnostics import Diagnostic, Diagnostics
from thapi_py.tables.naming import command_names, transfer_names
from thapi_py.tables.totals import TotalKind

if TYPE_CHECKING:
    from thapi_py.ingest.cpu_samples import CpuSamples
    from thapi_py.ingest.stacks import Stacks

# A call's id has its source's number in the high bits, and its number within that source in the low bits.
CALL_BITS = 40
# Set in the ids of the calls that importers make, so that they differ from those that the reader makes.
_FROM_RECORDS = 1 << (CALL_BITS - 1)


def _count(rows: pl.LazyFrame) -> pl.Expr:
    return pl.sum("count") if "count" in rows.collect_schema() else pl.len()


class Remainder(NamedTuple):
    """What is still open at a cut."""

    native: NativeCut
    self_times: bytes
    pending: list[pl.LazyFrame]  # MPI's requests


class SourceReader:
    """If the snapshot's extent ends in a cut, what is open there goes to ``remainder``."""

    def __init__(
        self, source: Source, number: int, options: ReadOptions, snapshot: Snapshot | None = None
    ) -> None:
        self._number, self._first_call = number, number << CALL_BITS
        self._shift = options.shifts.get(source.host)
        snapshot = snapshot or snapshots.saved(source)
        metadata, extent, self._cut = snapshot.metadata, snapshot.extent, snapshot.cut
        self._ends_in_cut = bool(extent and extent.most_events)
        self._held: list[int] = []
        self.remainder: Remainder | None = None
        if options.self_time and metadata.event_names & Aggregates.EVENTS:
            raise NoSelfTime(
                "self times need each call, and upstream iprof kept only this trace's totals; record again"
            )
        self.context = context = Context(metadata.hostname, Diagnostics(), metadata.clock_offset)
        self._options, context.paths = options, RegionPaths(options.region)
        self._earlier = Earlier(self._cut, source.folders[0], options, context) if self._cut else None
        self._stacks: Stacks | None = None
        self._cpu_samples: CpuSamples | None = None
        self._has_sites = False
        for_samples = self._open_stacks(source, metadata.clock_offset)
        self._importers = list(importers.choose(metadata, context))
        requests = [importer.request(backend, self._has_sites) for backend, importer in self._importers]
        providers = [provider for request in requests for provider in request.providers]
        self._arguments = arguments.Arguments(metadata, providers) if options.arguments else None
        requests += [Request(records=[self._arguments.record])] if self._arguments else []
        self._lasting = [record for _, importer in self._importers for record in importer.lasting]
        requests += [Request(records=for_samples)] if for_samples else []
        self._lasting += for_samples if self._ends_in_cut else ()
        plan = Plan(requests, metadata.event_names, options.details)
        if self._arguments:
            self._signatures = self._arguments.signatures(each.name for each in plan.functions)
        next_call = self._first_call + (self._cut.next_call if self._cut else 0)
        self._stream = Stream(
            source.folders,
            metadata,
            plan,
            options.for_stream(self._has_sites),
            next_call,
            extent,
            options.begun,
        )

        owners = [self._importers[function.request] for function in plan.functions]
        # HIP exports a few functions under C++ names.
        plain = demangled(each.name for each in plan.functions)
        names = [
            self._importers[each.request][1].row_name(plain.get(each.name, each.name))
            for each in plan.functions
        ]
        context.functions = pl.Series(names, dtype=pl.String)
        context.backends = pl.Series([backend and backend.name for backend, _ in owners], dtype=pl.String)
        self._has_status = pl.Series(
            [
                importer.has_status(name)
                for (_, importer), name in zip(owners, context.functions, strict=True)
            ],
            dtype=pl.Boolean,
        )

    def _open_stacks(self, source: Source, clock_offset: int) -> Sequence[Record]:
        """Returns the records that the CPU samples need. Most traces are spared these imports."""
        if not source.stacks:
            return ()
        from thapi_py.ingest.cpu_samples import CpuSamples
        from thapi_py.ingest.stacks import Stacks

        if self._ends_in_cut:  # which comes before any symbols, so its totals have stacks' ids for sites
            self._has_sites = True
            return [CpuSamples.SWITCHES] if source.has_cpu_samples else ()
        if self._options.sites or self._options.cpu_samples:
            self._stacks = Stacks(source.stacks, self.context, self._first_call)
            self._has_sites = bool(self._options.sites and self._stacks.contents.calls)
            if source.has_cpu_samples and self._options.cpu_samples:
                self._cpu_samples = CpuSamples(self._stacks, self.context, clock_offset)
        return CpuSamples.records if self._cpu_samples else ()

    def batches(self, on_progress: Progress) -> Iterator[Batch]:
        earlier = self._cut.self_times if self._cut else b""
        with self_timer(earlier) if self._options.self_time else contextlib.nullcontext() as timer:
            for batch in self._batches(on_progress):
                batch.calls = self._finished(batch.calls, timer)
                yield batch
            if self._ends_in_cut:
                self.remainder = self._remainder(timer)
        losses = {name: n for name, n in self._stream.counters().items() if name not in ("events", "bytes")}
        self.context.diagnostics.add_readers(self.context.host, losses, self._stream.damage())
        if self._earlier:
            self._earlier.finish()

    def _finished(self, calls: list[pl.LazyFrame], timer: SelfTimer | None) -> list[pl.LazyFrame]:
        """Adds self times if wanted, and only then filters: a dropped call still ran inside its caller."""
        schema = schemas.SELF_TIMED_CALLS if timer else schemas.BATCHED_CALLS
        finished = []
        for frame in timer.measured(calls) if timer else calls:
            present = frame.collect_schema()
            if self._options.may_sum and "api_depth" in present and "count" not in present:  # the reader's
                frame = self._labelled(totals.summed_calls(frame))
            wanted = pl.Schema(schema | schemas.ARGUMENTS) if "signature" in present else schema
            finished.append(self._conform(frame, wanted, None))
        return finished

    def _batches(self, on_progress: Progress) -> Iterator[Batch]:
        reported, is_first = 0, True
        if self._cpu_samples:
            self._cpu_samples.prepare(self._options, self._cut.time if self._cut else None)
        for raw in self._stream.batches():
            if self._ends_in_cut:
                self._held += (order for record in self._lasting for order in raw.records[record]["order"])
            if raw.is_carried and self._earlier:
                with self._uncounted():
                    worlds = self._batch(raw, is_first).worlds
                yield replace(
                    self._earlier.batch(self._number, self._first_call, self._with_sites), worlds=worlds
                )
            else:
                yield self._batch(raw, is_first)
            read = self._stream.counters()["bytes"]
            on_progress(read - reported)
            reported, is_first = read, False
        if not self._ends_in_cut:
            batch = self._last_batch()
            if self._cpu_samples:
                batch.cpu_samples.append(self._cpu_samples.rows(self._options))
            if self._stacks and self._options.sites:
                batch.stacks.append(self._stacks.table())
            self.context.coverage = self._stream.coverage()
            yield batch

    def _batch(self, raw: RawBatch, is_first: bool) -> Batch:
        batch = Batch(returns=[raw.returns] if raw.returns.height else [])
        # Feed every importer before adding any rows, since rows need the ranks and regions that others find.
        fed = [
            (importer.feed(raw.records), backend)
            for backend, importer in self._importers
            if is_first or any(raw.records[record].height for record in importer.records)
        ]
        for rows, backend in fed:
            self._add(batch, rows, backend)
        calls = self._arguments.attach(raw.calls, raw.records) if self._arguments else raw.calls
        polls = raw.polls
        if self._cut and not self._options.whole_run:  # a run that was held back may be of before the cut
            polls = polls.filter(pl.col("start") + pl.col("duration") >= self._cut.time)
        batch.calls += (self._calls(each) for each in (calls, polls) if each.height)
        if self._cpu_samples:
            self._cpu_samples.note_records(raw.records)
        self._link_samples(raw.calls.lazy())
        if raw.totals.height:
            summed = self._labelled(raw.totals).with_columns(table=pl.lit(TotalKind.HOST), errors=0)
            batch.totals.append(self._conform(summed, schemas.TOTALS, None))
        return batch

    def _last_batch(self) -> Batch:
        batch = Batch()
        for backend, importer in self._importers:
            self._add(batch, importer.finish(), backend)
        return batch

    @contextlib.contextmanager
    def _uncounted(self) -> Iterator[None]:
        """What is counted in this block belongs to an earlier cut, or to a later reading."""
        context = self.context
        diagnostics, starts, context.diagnostics = context.diagnostics, context.starts, Diagnostics()
        yield
        context.diagnostics, context.starts = diagnostics, starts

    def _with_sites(self, earlier: pl.DataFrame) -> pl.LazyFrame:
        if not (self._stacks and self._has_sites):
            return earlier.lazy() if self._has_sites else earlier.lazy().drop("site")
        sited, lost = self._stacks.of_totals(earlier)
        self.context.count(Diagnostic.LOST_STACKS, lost)
        return sited

    def _remainder(self, timer: SelfTimer | None) -> Remainder:
        held = (order for _, importer in self._importers for order in importer.held())
        native, raw = self._stream.cut([*self._held, *held])
        with self._uncounted():
            rest = self._batch(raw, is_first=False)
            unfinished = [*rest.calls, *self._last_batch().calls]
        return Remainder(native, timer.stored(native["last"], unfinished) if timer else b"", rest.pending)

    def _link_samples(self, calls: pl.LazyFrame) -> None:
        if self._cpu_samples and not self._options.totals_only and "is_region" not in calls.collect_schema():
            self._cpu_samples.note_calls(calls.select("id", "pid", "tid", "start", "duration").collect())

    def _labelled(self, rows: pl.DataFrame) -> pl.LazyFrame:
        return rows.lazy().with_columns(
            name=self.context.function_name(), backend=self.context.function_backend()
        )

    def _calls(self, calls: pl.DataFrame) -> pl.LazyFrame:
        context = self.context
        if calls["duration"].has_nulls():
            unfinished = calls.filter(pl.col("duration").is_null()).select(name=context.function_name())
            for name, count in unfinished["name"].value_counts().iter_rows():
                context.count(Diagnostic.UNFINISHED_CALLS, count, name)

        if self._stacks and self._has_sites:
            context.count(Diagnostic.LOST_STACKS, self._stacks.count_unknown(calls))

        rows = self._labelled(calls).with_columns(error=self._has_failed(calls["result"]))
        if self._options.self_time:
            return rows.with_columns(nests=self._nests)
        if self._arguments and "count" not in calls.columns:
            rows = rows.with_columns(signature=pl.lit(self._signatures).gather(pl.col("function")))
        return rows

    @functools.cached_property
    def _nests(self) -> pl.Expr:
        nests = pl.select(may_nest(pl.lit(self.context.functions))).to_series()
        return pl.lit(True) if nests.all() else pl.lit(nests).gather(pl.col("function"))

    def _has_failed(self, results: pl.Series) -> pl.Expr:
        if not (results.min() or results.max()):
            return pl.lit(False)
        result, function = pl.col("result"), pl.col("function")
        error = (result != 0) & pl.lit(self._has_status).gather(function)
        for backend, importer in self._importers:
            if backend:
                is_its = pl.lit(self.context.backends == backend.name).gather(function)
                error &= ~(is_its & result.is_in(importer.successes))
        return error.fill_null(False)

    def _add(self, batch: Batch, rows: Batch, backend: Backend | None) -> None:
        for frame in rows.calls:
            frame = frame.with_columns(id=pl.col("order") + (self._first_call + _FROM_RECORDS))
            if backend and "backend" not in frame.collect_schema():
                frame = frame.with_columns(backend=pl.lit(backend.name))
            batch.calls.append(frame)
            self._link_samples(frame)
        for frame in rows.device:
            is_untimed = pl.col("duration").is_null() & ~pl.col("error")
            if frame.select(is_untimed.any()).collect(engine="in-memory").item():  # fast: computes no names
                untimed = frame.filter(is_untimed).group_by("raw_name").agg(_count(frame)).collect()
                for name, count in untimed.iter_rows():
                    self.context.count(Diagnostic.COMMANDS_WITHOUT_TIMING, count, name)
            frame = frame.with_columns(name=pl.col("raw_name").map_batches(command_names, pl.String))
            batch.device.append(self._conform(frame, schemas.SIZED_DEVICE, backend))
        for frame in rows.traffic:
            is_absurd = pl.col("bytes").cast(pl.Int64, strict=False).is_null()  # as in a damaged event
            if absurd := frame.filter(is_absurd).select(_count(frame)).collect(engine="in-memory").item():
                self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, absurd)
                frame = frame.filter(~is_absurd)
            frame = frame.with_columns(
                raw_name="name", name=pl.col("name").map_batches(transfer_names, pl.String)
            )
            batch.traffic.append(self._conform(frame, schemas.TRAFFIC, backend))
        batch.samples += map(self._samples, rows.samples)
        batch.totals += [self._conform(frame, schemas.TOTALS, backend) for frame in rows.totals]
        for frame in rows.worlds:
            frame = frame.with_columns(clock=self._number, host=pl.lit(self.context.host))
            batch.worlds.append(schemas.conform(frame, mpi.WORLDS))
        batch.operations += map(self._operations, rows.operations)
        batch.pending += rows.pending

    def _operations(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Keeps those that the filters leave out too, since each has its place in its channel."""
        if "end_path" in frame.collect_schema():
            frame = frame.with_columns(
                is_selected=is_selected("path", "start", self.context, self._options),
                is_end_selected=is_selected("end_path", "end_start", self.context, self._options),
            )
        return schemas.conform(frame.with_columns(clock=self._number), mpi.BATCHED_OPERATIONS)

    def _samples(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if "host" not in frame.collect_schema():
            frame = frame.with_columns(host=pl.lit(self.context.host))
        return samples.filtered(schemas.conform(frame, schemas.SAMPLES), self._options)

    def _conform(self, frame: pl.LazyFrame, schema: pl.Schema, backend: Backend | None) -> pl.LazyFrame:
        defaults = {"host": self.context.host, "backend": backend and backend.name}
        present = frame.collect_schema()
        missing = {name: pl.lit(value) for name, value in defaults.items() if name not in present}
        if self.context.ranks:
            missing["rank"] = pl.col("pid").replace_strict(self.context.ranks, default=None)
        if "path" in present:
            missing["region"] = self.context.paths.innermost()
        frame = filtered(frame, self.context, self._options).with_columns(**missing)
        if self._shift and "start" in present:
            start = mpi.shifted(pl.col("start"), *self._shift)
            if "duration" in present:
                end = mpi.shifted(pl.col("start") + pl.col("duration"), *self._shift)
                frame = frame.with_columns(duration=end - start)
            frame = frame.with_columns(start=start)
        if "max_duration" in schema and "count" not in present:
            frame = frame.with_columns(count=1, min_duration="duration", max_duration="duration")
        if "stack" in present and self._has_sites and self._ends_in_cut:
            frame = frame.with_columns(site=pl.when(pl.col("stack") != 0).then("stack"))
        elif "stack" in present:
            frame = self._stacks.of_calls(frame) if self._stacks and self._has_sites else frame.drop("stack")
        if sums := [name for name in totals.SUMS if name in present]:
            schema = pl.Schema(schema | {name: present[name] for name in ("count", *sums)})
        return schemas.conform(frame, schema)
