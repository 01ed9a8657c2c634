"""Numbers the operations of one host within their channels.

A channel is a communicator, a sender, a receiver and a tag. MPI matches a channel's nth send with its nth
receive, each in the order of posting. A receive's channel may be known only once it has completed, so the
numbering waits for the end of the host's trace.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

import polars as pl

from thapi_py.tables.batch import Batch
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, OPERATIONS, WORLDS, Kind
from thapi_py.tables.spill import FAN_OUT, Partitions, hashed

_GROUP = pl.col("channel") % FAN_OUT
_CARRIED = pl.Schema({"channel": pl.UInt64, "taken": pl.Int64, "last_start": pl.Int64})


class Consumer(Protocol):
    """The hosts' threads may call these at once."""

    def add_worlds(self, worlds: pl.DataFrame) -> None: ...

    def add(self, operations: pl.DataFrame) -> None:
        """The rows are OPERATIONS with the process's ``rank`` and world's ``size``, and with ``period``: the
        time since the channel's previous operation was posted, which no wait for this one is likely to pass.
        """


def passing(batches: Iterable[Batch], *consumers: Consumer) -> Iterator[Batch]:
    """Yields the batches of one CTF trace. After the last, it gives their operations to the consumers."""
    found = [WORLDS.to_frame()]
    with Partitions([_GROUP, pl.col("id") // 2**18]) as partitions:
        for batch in batches:
            found += pl.collect_all(batch.worlds)
            for frame in batch.operations:
                partitions.add(frame.with_columns(channel=_channel()).collect(engine="in-memory"))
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


def _numbered(part: pl.DataFrame, carried: pl.DataFrame, worlds: pl.DataFrame) -> tuple[pl.DataFrame, ...]:
    """Also returns the state of the channels that may go on in the next part."""
    channel = pl.col("channel")
    is_first, is_last = channel.ne_missing(channel.shift()), channel.ne_missing(channel.shift(-1))
    takes = pl.col("skipped").fill_null((pl.col("kind") != Kind.PROBE).cast(pl.Int64))  # a probe only looks
    before = takes.cum_sum() - takes
    place = before - pl.when(is_first).then(before - pl.col("taken").fill_null(0)).forward_fill()
    previous = pl.when(is_first).then(pl.coalesce("last_start", "began")).otherwise(pl.col("start").shift())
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
            period=(pl.coalesce("end", "start") - previous).clip(1),
        )
        .collect(engine="in-memory")
    )
    states = pl.concat([carried, rows.filter(is_last).select("channel", "taken", last_start="start")])
    return (
        rows.filter(pl.col("skipped").is_null()).select(*OPERATIONS, "rank", "size", "period"),
        states.filter(_GROUP.max() == _GROUP).unique("channel", keep="last"),
    )
