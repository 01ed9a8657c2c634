"""Condenses MPI operations to what a summary keeps: counts by pair and by size, and a sample for the waits.

A wait needs the times of both ends, and no host sees the others'. So each rank keeps the operations with the
highest priority: the period, divided by a number from 0 to 1 that depends only on the operation's number.
Both ends thus tend to keep the same ones, and nearly always those that follow a long delay. This is
coordinated priority sampling.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from thapi_py.ingest.mpi import matching
from thapi_py.ingest.options import ReadOptions
from thapi_py.store import mpi_summary
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import mpi
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, MpiProgress, MpiSummary, counted

KEPT = 512  # for each rank: this many ends of messages, and this many collectives
_MOST_DESTINATIONS = 1024
_HOSTS_AT_ONCE = 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, whatever pattern the program repeats
_GROUP = ("clock", "pid", "is_collective")


class Counts:
    """A ``channels.Consumer`` that counts the messages that the filters select."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.pairs, self.sizes = mpi.PAIRS.to_frame(), mpi.SIZES.to_frame()
        self.ranks = 0

    def add_worlds(self, worlds: pl.DataFrame) -> None:
        with self._lock:
            self.ranks = max([self.ranks, *worlds["size"]])

    def add(self, operations: pl.DataFrame) -> None:
        sent = operations.filter(IS_SEND, "is_selected").with_columns(messages=pl.lit(1, pl.Int64))
        size_class = (64 - pl.col("bytes").bitwise_leading_zeros()).cast(pl.UInt8).alias("size_class")
        pairs = counted(sent, pl.col("rank").alias("source"), pl.col("peer").alias("destination"))
        self.add_counted(pairs, counted(sent, size_class))

    def add_counted(self, pairs: pl.DataFrame, sizes: pl.DataFrame) -> None:
        with self._lock:
            self.pairs = counted(pl.concat([self.pairs, pairs]), *self.keys())
            self.sizes = counted(pl.concat([self.sizes, sizes]), "size_class")

    def keys(self) -> list[pl.Expr]:
        block = mpi.block_for(self.ranks, _MOST_DESTINATIONS)
        return [pl.col("source"), pl.col("destination") // block * block]


class Condenser:
    """A ``channels.Consumer`` that makes a host's summary."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = Counts()
        self._worlds, self._blocked = [mpi.WORLDS.to_frame()], [mpi.BLOCKED.to_frame()]
        self._best: list[pl.DataFrame] = []  # one more than are kept, whose priority is the threshold

    def add_worlds(self, worlds: pl.DataFrame) -> None:
        self._counts.add_worlds(worlds)
        with self._lock:
            self._worlds.append(worlds)

    def add(self, operations: pl.DataFrame) -> None:
        self._counts.add(operations)
        rows = operations.drop_nulls(["communicator", "rank"]).with_columns(
            is_collective=IS_COLLECTIVE,
            priority=pl.col("period") / ((pl.col("number") + 1) * _GOLDEN_RATIO % 1),
        )
        with self._lock:
            self._blocked.append(rows.group_by("rank", "is_collective").agg(blocked=mpi.BLOCKED_TIME.sum()))
            rows = pl.concat([*self._best, rows])
            self._best = [rows.filter(_place() <= KEPT + 1)]

    def resume(self, earlier: MpiProgress) -> None:
        self._counts.add_counted(earlier.pairs, earlier.sizes)
        with self._lock:
            self._blocked.append(earlier.blocked)
            if earlier.best.height:
                self._best = [pl.concat([*self._best, earlier.best])]

    def progress(self, numbering: MpiProgress) -> MpiProgress:
        best = pl.concat([mpi.CANDIDATES.to_frame(), *self._best])
        counts = self._counts
        return replace(
            numbering, pairs=counts.pairs, sizes=counts.sizes, blocked=self._time_blocked(), best=best
        )

    def _time_blocked(self) -> pl.DataFrame:
        return pl.concat(self._blocked).group_by("rank", "is_collective").sum()

    def summary(self) -> MpiSummary | None:
        """Returns None for a host without MPI."""
        worlds = pl.concat(self._worlds)
        if worlds.is_empty() and not self._best:
            return None
        sample = mpi.SAMPLED_OPERATIONS.to_frame()
        for rows in self._best:
            is_kept = pl.col("place") <= KEPT
            threshold = pl.col("priority").filter(~is_kept).max().over(_GROUP)
            share = (pl.col("period") / threshold).clip(upper_bound=1).fill_null(1).cast(pl.Float32)
            rows = rows.with_columns(place=_place()).with_columns(share=share).filter(is_kept)
            sample = rows.select(*mpi.SAMPLED_OPERATIONS).sort("clock", "pid", "start")
        return MpiSummary(worlds, self._counts.pairs, self._counts.sizes, self._time_blocked(), sample)


def _place() -> pl.Expr:
    return pl.col("priority").rank("ordinal", descending=True).over(_GROUP)


def is_thinned(summary: MpiSummary) -> bool:
    """Returns whether the sample may lack some operations."""
    return bool((summary.sample.group_by("clock", "pid", IS_COLLECTIVE).len()["len"] >= KEPT).any())


def summaries(files: TraceFiles, options: ReadOptions) -> Iterator[MpiSummary]:
    """Yields those of all hosts, a few hosts to each. Those that the job did not store are made now."""
    condenser, clock = Condenser(), len(files.sources)
    matching.read(files, replace(options, whole_run=True), lambda _: None, condenser)
    yield condenser.summary() or MpiSummary()
    for at in range(0, len(files.summaries), _HOSTS_AT_ONCE):
        yield (
            found := mpi_summary.read(
                [each.parent for each in files.summaries[at : at + _HOSTS_AT_ONCE]], clock
            )
        )
        clock += pl.concat([found.worlds["clock"], found.sample["clock"]]).n_unique()
