"""Joins each numbered operation with the one that it depends on, and makes the two tables."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import pipeline
from thapi_py.ingest.mpi import channels, waits
from thapi_py.ingest.mpi.clock_bounds import Bounds, Grid
from thapi_py.ingest.mpi.clocks import Clocks
from thapi_py.ingest.options import ReadOptions
from thapi_py.registry import MESSAGES_PROVIDER
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, OPERATIONS, WORLDS, Kind, Shift, shifted
from thapi_py.tables.spill import Partitions, digits_of, hashed, spread_by

_KIND = pl.col("kind")
_SENDER = pl.when(IS_SEND).then("rank").when(~IS_COLLECTIVE).then("peer")
_RECEIVER = pl.when(IS_SEND).then("peer").when(~IS_COLLECTIVE).then("rank")
_IS_ADDRESSED = pl.all_horizontal(pl.col("communicator", "rank", "peer", "tag").is_not_null())
_OTHER = (
    "clock",
    "pid",
    "rank",
    "call",
    "start",
    "end_call",
    "end_start",
    "absence",
    "return_call",
    "return_start",
    "return_absence",
    "bytes",
    "is_selected",
    "is_end_selected",
    "share",
)


def has_operations(files: TraceFiles) -> bool:
    return any(MESSAGES_PROVIDER in source.metadata.providers for source in files.sources)


def read(
    files: TraceFiles, options: ReadOptions, on_progress: Progress, *consumers: channels.Consumer
) -> None:
    """Reads a trace for its operations alone."""

    def consume(batches: Iterator[Batch]) -> None:
        deque(channels.passing(batches, *consumers), maxlen=0)

    options = replace(options, totals_only=True, self_time=False, sites=False, cpu_samples=False)
    pipeline.fold(TraceFiles(files.sources), consume, options, on_progress)


class Matcher(contextlib.ExitStack):
    """A ``channels.Consumer``. Once it has the operations of all hosts, it gives what follows from them."""

    def __init__(self) -> None:
        super().__init__()
        # Neighbours in a channel stay together, which compresses better.
        run = pl.when(IS_COLLECTIVE).then("number").otherwise(pl.col("number") // 4096)
        self._parts = self.enter_context(
            Partitions(spread_by("communicator", "tag", _SENDER, _RECEIVER, run))
        )
        self._lock = threading.Lock()
        self._worlds = [WORLDS.to_frame()]
        self._spans = [pl.DataFrame(schema={"clock": pl.UInt32, "first": pl.Int64, "last": pl.Int64})]

    def add_worlds(self, worlds: pl.DataFrame) -> None:
        with self._lock:
            self._worlds.append(worlds)

    def add(self, operations: pl.DataFrame) -> None:
        share = "share" if "share" in operations.columns else pl.lit(1, pl.Float32).alias("share")
        self._parts.add(operations.select(*OPERATIONS, "rank", share))
        span = operations.group_by("clock").agg(
            first=pl.min("start"), last=pl.max_horizontal("start", "end").max()
        )
        with self._lock:
            self._spans.append(span)

    @functools.cached_property
    def worlds(self) -> pl.DataFrame:
        """WORLDS, with ``world``. Where a launch has a rank several times, each is of the next world."""
        rows = pl.concat(self._worlds).sort("began", "clock", "pid")
        turn = pl.int_range(pl.len()).over("launch", "size", "rank")
        return rows.with_columns(world=hashed("launch", "size", turn))

    @functools.cached_property
    def clocks(self) -> Clocks:
        bounds = Bounds(Grid.of(self.worlds, pl.concat(self._spans)))
        if self.worlds["clock"].n_unique() > 1:
            for part in self.joined():
                bounds.add(part)
        return Clocks(bounds)

    def joined(self) -> Iterator[pl.DataFrame]:
        """Yields the operations, with the columns ``other_...`` of the one that each depends on, if any.

        ``instance`` is the same for all operations of a message or of a collective. No part splits one.
        """
        worlds = self.worlds.select("clock", "pid", "world")
        for part in self._parts:
            rows = part.lazy().join(worlds.lazy(), on=["clock", "pid"], how="left")
            instance = hashed("world", "communicator", "tag", _SENDER, _RECEIVER, "number")
            keyed = rows.with_columns(instance=instance).collect(engine="in-memory").lazy()
            # A message's ends are told apart by their sides, and a collective's members by their ranks.
            own = pl.when(IS_COLLECTIVE).then("rank").otherwise(IS_SEND.cast(pl.Int32))
            wanted = pl.when(IS_COLLECTIVE).then("peer").otherwise((~IS_SEND).cast(pl.Int32))
            others = keyed.filter(
                _IS_ADDRESSED | IS_COLLECTIVE, _KIND != Kind.PROBE, _KIND != Kind.FROM_NEIGHBOUR
            ).select(pl.col(*_OTHER).name.prefix("other_"), key=hashed("instance", own))
            yield (
                keyed.with_columns(key=pl.when(_IS_ADDRESSED).then(hashed("instance", wanted)))
                .join(others, on="key", how="left")
                .drop("key")
                .collect(engine="in-memory")
            )

    def messages(self) -> Iterator[pl.DataFrame]:
        """Yields rows of ``schemas.MESSAGES``, in no order: those of which the filters select either end."""
        for part in self.joined():
            selected = part.lazy().filter(pl.col("is_selected") | pl.col("other_is_selected"))
            yield _messages(selected).collect(engine="in-memory")

    def arrows(self, shifts: Mapping[int, Shift]) -> Iterator[pl.DataFrame]:
        """Yields the messages whose ``send_call`` and ``completion_call`` the filters both select.

        ``sent`` is the start of the first, as ``shifts`` correct it.
        """
        clock = pl.col("clock")
        values = (
            clock.replace_strict({each: shift[at] for each, shift in shifts.items()}, default=zero)
            for at, zero in enumerate(Shift())
        )
        sent = shifted(pl.col("start"), *values) if shifts else pl.col("start")
        for part in self.joined():
            yield part.filter(IS_SEND, "is_selected", "other_is_end_selected", waits.SIZES_AGREE).select(
                send_call="call", completion_call="other_end_call", sent=sent
            )

    def waits(self) -> Iterator[pl.DataFrame]:
        """Yields rows of ``waits.SCHEMA``, in no order."""
        return waits.found(self.joined(), self.clocks)

    def table(self, name: str) -> Iterator[pl.DataFrame]:
        """Yields the rows of a table in ``schemas.MATCHED``, in order of time."""
        if name == "messages":
            return self._in_order(self.messages(), "send_call", "receive_call")
        hosts = self.worlds.select("clock", "pid", "host")
        rows = (each.join(hosts, on=["clock", "pid"]) for each in self.waits())
        public = (schemas.conform(each.lazy(), schemas.WAITS).collect() for each in rows)
        return self._in_order(public, "call")

    def _in_order(self, parts: Iterable[pl.DataFrame], *ties: str) -> Iterator[pl.DataFrame]:
        first, last = pl.concat(self._spans).select(pl.min("first"), pl.max("last")).fill_null(0).row(0)
        with Partitions(digits_of(pl.col("start") - first, last - first)) as by_time:
            for part in parts:
                by_time.add(part)
            for part in by_time:
                yield part.sort("start", *ties)


def _messages(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A receive has a row of its own only if its send could have been matched, and was not recorded."""
    is_alone = (_KIND == Kind.RECEIVE) & _IS_ADDRESSED & pl.col("other_start").is_null()
    rows = rows.filter(IS_SEND | (is_alone & pl.col("end").is_not_null())).with_columns(
        source=_SENDER,
        destination=_RECEIVER,
        tag=pl.col("tag") % 2**32,
        send_call=pl.when(IS_SEND).then("call"),
        receive_call=pl.when(~IS_SEND).then("call").when(waits.SIZES_AGREE).then("other_call"),
        completion_call=pl.when(~IS_SEND).then("end_call").when(waits.SIZES_AGREE).then("other_end_call"),
    )
    return schemas.conform(rows, schemas.MESSAGES)
