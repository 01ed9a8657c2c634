"""Numbers the operations of one host within their channels.

A channel is a communicator, a sender, a receiver and a tag. MPI matches a channel's nth send with its nth
receive, each in the order of posting. A receive's channel may be known only once it has completed, so the
numbering waits for the end of the host's trace.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

import polars as pl

from thapi_py.ingest.mpi.absences import Absences
from thapi_py.tables.batch import Batch
from thapi_py.tables.mpi import (
    BATCHED_OPERATIONS,
    BLOCKED_SO_FAR,
    BLOCKED_TIME,
    CHANNELS,
    IS_COLLECTIVE,
    IS_SEND,
    OPERATIONS,
    WORLDS,
    Kind,
    MpiProgress,
)
from thapi_py.tables.schemas import conform
from thapi_py.tables.spill import FAN_OUT, Partitions, hashed

_GROUP = pl.col("channel") % FAN_OUT
_CARRIED = pl.Schema({"channel": pl.UInt64, "taken": pl.Int64, "last_start": pl.Int64, "last_idle": pl.Int64})
_KEYS = ["pid", "side", "communicator", "peer", "tag"]
_SIDE = pl.when(IS_COLLECTIVE).then("kind").otherwise(IS_SEND.cast(pl.UInt8))
_PENDING = pl.Schema(
    {name: BATCHED_OPERATIONS[name] for name in ("id", "pid", "kind", "communicator", "peer", "tag")}
)
_MOST_DEFERRED = 4096  # for each process


class Consumer(Protocol):
    """The hosts' threads may call these at once."""

    def add_worlds(self, worlds: pl.DataFrame) -> None: ...

    def add(self, operations: pl.DataFrame) -> None:
        """The rows are OPERATIONS with the process's ``rank`` and world's ``size``, and with ``period``: the
        time since the channel's previous operation was posted, which no wait for this one is likely to pass.
        """


@runtime_checkable
class Resumable(Protocol):
    """A consumer that is of the whole run, and so takes what the cut has kept of the earlier operations."""

    def resume(self, earlier: MpiProgress) -> None: ...


def passing(batches: Iterable[Batch], *consumers: Consumer) -> Iterator[Batch]:
    """Yields the batches of one CTF trace. After the last, it gives their operations to the consumers."""
    with Numbering(consumers) as numbering:
        yield from numbering.passing(batches)
        numbering.finish()


class Numbering(contextlib.ExitStack):
    """Gathers the operations of one CTF trace, until its end or a cut."""

    def __init__(self, consumers: Sequence[Consumer]) -> None:
        super().__init__()
        self._consumers, self._earlier = consumers, MpiProgress()
        self._worlds, self._blocked = [WORLDS.to_frame()], BLOCKED_SO_FAR.to_frame()
        self._absences = Absences()
        self._partitions = self.enter_context(Partitions([_GROUP, pl.col("id") // 2**18]))

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._worlds += pl.collect_all(batch.worlds)
            if earlier := batch.progress:
                self._earlier, self._blocked = earlier, earlier.blocked_so_far
                self._absences.add_returns([earlier.returns])
                self._partitions.add(earlier.deferred.with_columns(channel=_channel()))
            if batch.returns:
                self._absences.add_returns(batch.returns)
            if batch.operations:
                rows = pl.concat(batch.operations).with_columns(channel=_channel())
                timed, self._blocked = _with_time_blocked(rows.collect(engine="in-memory"), self._blocked)
                self._partitions.add(self._absences.added(timed))
            yield batch

    def finish(self) -> None:
        deque(self._give(self._partitions), maxlen=0)

    def cut(self, pending: Sequence[pl.LazyFrame]) -> MpiProgress:
        """Gives those operations whose numbers are certain, and returns what is needed to number the rest.

        One that was posted after a ``pending`` request that may be of its channel must wait for that.
        """
        requests = pl.concat(
            [_PENDING.to_frame(), *pl.collect_all(conform(each, _PENDING) for each in pending)]
        )
        deferred = [BATCHED_OPERATIONS.to_frame()]

        def certain() -> Iterator[pl.DataFrame]:
            for part in self._partitions:
                waits = _follows_any(part, requests)
                deferred.append(part.filter(waits).select(*BATCHED_OPERATIONS))
                yield part.filter(~waits)

        channels = pl.concat([self._earlier.channels, *self._give(certain())])
        self._absences.add_returns([])
        return MpiProgress(
            channels.unique(_KEYS, keep="last"), pl.concat(deferred), self._blocked, self._absences.returns
        )

    def _give(self, parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Gives the consumers each part's operations, and yields the state of its channels after it."""
        worlds = pl.concat(self._worlds).unique("pid", keep="first", maintain_order=True)
        for consumer in self._consumers:
            consumer.add_worlds(worlds)
            if isinstance(consumer, Resumable):
                consumer.resume(self._earlier)
        earlier = self._earlier.channels.with_columns(channel=hashed(*_KEYS)).select(*_CARRIED)
        carried = _CARRIED.to_frame()
        for part in parts:
            known = (
                pl.concat([earlier, carried]).unique("channel", keep="last") if earlier.height else carried
            )
            numbered, last = _numbered(part, known, worlds)
            for consumer in self._consumers:
                consumer.add(numbered)
            carried = pl.concat([carried, last.select(*_CARRIED)])
            carried = carried.filter(_GROUP.max() == _GROUP).unique("channel", keep="last")
            yield last.select(*CHANNELS)


def _channel() -> pl.Expr:
    return hashed(*(_SIDE if each == "side" else each for each in _KEYS))


def _follows_any(part: pl.DataFrame, requests: pl.DataFrame) -> pl.Series:
    """Returns for each operation whether an earlier request may be of its channel. A null is a wildcard.

    So that a request that is never completed holds back no more than a bounded number, only the latest count.
    """
    rows, requests = (each.with_columns(side=_SIDE) for each in (part, requests.filter(~IS_COLLECTIVE)))
    follows = pl.repeat(False, part.height, eager=True)
    for wild in ([], ["peer"], ["tag"], ["peer", "tag"]):
        keys = [each for each in _KEYS if each not in wild]
        alike = requests.filter(*(pl.col(each).is_null() == (each in wild) for each in ("peer", "tag")))
        if alike.height:
            first = alike.group_by(keys).agg(first=pl.min("id"))
            joined = rows.select("id", *keys).join(first, on=keys, how="left", maintain_order="left")
            follows |= (joined["id"] > joined["first"]).fill_null(False)
    if not follows.any():
        return follows
    place = pl.when("follows").then("id").rank("ordinal", descending=True).over("pid")
    return part.with_columns(follows=follows).select((place <= _MOST_DEFERRED).fill_null(False)).to_series()


def _with_time_blocked(rows: pl.DataFrame, before: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sets a collective's ``idle`` to its process's BLOCKED_TIME so far. Also returns each process's."""
    sums = rows.group_by("pid").agg(blocked=BLOCKED_TIME.sum())
    if rows.select(IS_COLLECTIVE.any()).item():
        so_far = BLOCKED_TIME.cum_sum().over("pid", order_by="end") + pl.col("blocked").fill_null(0)
        rows = rows.join(before, on="pid", how="left").with_columns(idle=pl.when(IS_COLLECTIVE).then(so_far))
    return rows.drop("blocked", strict=False), pl.concat([before, sums]).group_by("pid").sum()


def _numbered(part: pl.DataFrame, carried: pl.DataFrame, worlds: pl.DataFrame) -> tuple[pl.DataFrame, ...]:
    """Also returns the last row of each channel, with that channel's state."""
    channel = pl.col("channel")
    is_first, is_last = channel.ne_missing(channel.shift()), channel.ne_missing(channel.shift(-1))
    takes = pl.col("skipped").fill_null((pl.col("kind") != Kind.PROBE).cast(pl.Int64))  # a probe only looks
    before = takes.cum_sum() - takes
    place = before - pl.when(is_first).then(before - pl.col("taken").fill_null(0)).forward_fill()
    previous = pl.when(is_first).then(pl.coalesce("last_start", "began")).otherwise(pl.col("start").shift())
    idle_then = pl.when(is_first).then(pl.col("last_idle").fill_null(0)).otherwise(pl.col("idle").shift())
    rows = (
        part.lazy()
        .sort(channel, pl.col("id") * 2 + pl.col("skipped").is_not_null())
        .join(carried.lazy(), on="channel", how="left", maintain_order="left")
        .join(
            worlds.lazy().select("pid", "rank", "size", "began"), on="pid", how="left", maintain_order="left"
        )
        .with_columns(
            number=pl.coalesce("number", place),
            taken=place + takes,
            idle=pl.col("idle") - idle_then - BLOCKED_TIME,
            last_idle="idle",
            period=(pl.coalesce("end", "start") - previous).clip(1),
        )
        .collect(engine="in-memory")
    )
    return (
        rows.filter(pl.col("skipped").is_null()).select(*OPERATIONS, "rank", "size", "period"),
        rows.filter(is_last).with_columns(last_start="start", side=_SIDE),
    )
