"""Numbers the operations of one host within their channels.

A channel is a communicator, a sender, a receiver and a tag. MPI matches a channel's nth send with its nth
receive, each in the order of posting. A receive's channel may be known only once it has completed, so the
numbering waits for the end of the host's trace.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

import polars as pl

from thapi_py.ingest.mpi.absences import Absences
from thapi_py.tables.batch import Batch
from thapi_py.tables.mpi import BLOCKED_TIME, IS_COLLECTIVE, IS_SEND, OPERATIONS, WORLDS, Kind
from thapi_py.tables.spill import FAN_OUT, Partitions, hashed

_GROUP = pl.col("channel") % FAN_OUT
_CARRIED = pl.Schema({"channel": pl.UInt64, "taken": pl.Int64, "last_start": pl.Int64, "last_idle": pl.Int64})


class Consumer(Protocol):
    """The hosts' threads may call these at once."""

    def add_worlds(self, worlds: pl.DataFrame) -> None: ...

    def add(self, operations: pl.DataFrame) -> None:
        """The rows are OPERATIONS with the process's ``rank`` and world's ``size``, and with ``period``: the
        time since the channel's previous operation was posted, which no wait for this one is likely to pass.
        """


def passing(batches: Iterable[Batch], *consumers: Consumer) -> Iterator[Batch]:
    """Yields the batches of one CTF trace. After the last, it gives their operations to the consumers."""
    found, blocked = [WORLDS.to_frame()], pl.DataFrame(schema={"pid": pl.Int32, "blocked": pl.Int64})
    absences = Absences()
    with Partitions([_GROUP, pl.col("id") // 2**18]) as partitions:
        for batch in batches:
            found += pl.collect_all(batch.worlds)
            if batch.returns:
                absences.add_returns(batch.returns)
            if batch.operations:
                rows = pl.concat(batch.operations).with_columns(channel=_channel())
                timed, blocked = _with_time_blocked(rows.collect(engine="in-memory"), blocked)
                partitions.add(absences.added(timed))
            yield batch
        worlds = pl.concat(found).unique("pid", keep="first", maintain_order=True)
        for consumer in consumers:
            consumer.add_worlds(worlds)
        carried = _CARRIED.to_frame()
        for part in partitions:
            numbered, carried = _numbered(part, carried, worlds)
            for consumer in consumers:
                consumer.add(numbered)


def _channel() -> pl.Expr:
    side = pl.when(IS_COLLECTIVE).then("kind").otherwise(IS_SEND.cast(pl.UInt8))
    return hashed("pid", side, "communicator", "peer", "tag")


def _with_time_blocked(rows: pl.DataFrame, before: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sets a collective's ``idle`` to its process's BLOCKED_TIME so far. Also returns each process's."""
    sums = rows.group_by("pid").agg(blocked=BLOCKED_TIME.sum())
    if rows.select(IS_COLLECTIVE.any()).item():
        so_far = BLOCKED_TIME.cum_sum().over("pid", order_by="end") + pl.col("blocked").fill_null(0)
        rows = rows.join(before, on="pid", how="left").with_columns(idle=pl.when(IS_COLLECTIVE).then(so_far))
    return rows.drop("blocked", strict=False), pl.concat([before, sums]).group_by("pid").sum()


def _numbered(part: pl.DataFrame, carried: pl.DataFrame, worlds: pl.DataFrame) -> tuple[pl.DataFrame, ...]:
    """Also returns the state of the channels that may go on in the next part."""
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
    states = pl.concat([carried, rows.filter(is_last).with_columns(last_start="start").select(*_CARRIED)])
    return (
        rows.filter(pl.col("skipped").is_null()).select(*OPERATIONS, "rank", "size", "period"),
        states.filter(_GROUP.max() == _GROUP).unique("channel", keep="last"),
    )
