"""MPI operations, from which messages and waits are made, and what a host's summary keeps of them.

An operation is one process's end of a message, or its part in a collective. None of this is public.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import polars as pl


class Kind(IntEnum):
    """As in tracepoints/mpi/operations.h."""

    SEND = 0
    SYNCHRONOUS_SEND = 1
    RECEIVE = 2
    PROBE = 3
    FILE_READ = 4
    COLLECTIVE = 5
    BARRIER = 6
    FINALIZE = 7
    FROM_ROOT = 8
    SCAN = 9
    NEIGHBOURHOOD = 10
    FROM_NEIGHBOUR = 11


IS_SEND = pl.col("kind") <= Kind.SYNCHRONOUS_SEND
IS_COLLECTIVE = pl.col("kind") >= Kind.COLLECTIVE
IS_MEMBER = IS_COLLECTIVE & (pl.col("kind") < Kind.NEIGHBOURHOOD)  # of a collective that is not by neighbours
# A smaller message is usually eager. One of this size may not move until both ends are inside MPI.
IS_LARGE = pl.col("bytes") >= 4096
# An operation's share of the call in which it ended.
BLOCKED_TIME = (pl.col("end") - pl.col("end_start")) // pl.col("together")
WAIT_KINDS = ("late_sender", "collective", "late_receiver")  # a call's time goes to the first that claims it

# A row for each process that initialised MPI. ``clock`` is the number of its CTF trace, whose times are all
# by one clock. ``began`` is when MPI_Init ended, and ``launch`` tells concurrent jobs apart.
WORLDS = pl.Schema(
    {
        "clock": pl.UInt32,
        "pid": pl.Int32,
        "host": pl.String,
        "rank": pl.Int32,
        "size": pl.Int32,
        "launch": pl.UInt64,
        "began": pl.Int64,
    }
)

# A row for each call with which a process came back to MPI: the call, its start, and the time outside before.
RETURNS = pl.Schema(
    {"pid": pl.Int32, "return_call": pl.UInt64, "return_start": pl.Int64, "return_absence": pl.Int64}
)

OPERATIONS = pl.Schema(
    {
        "clock": pl.UInt32,
        "pid": pl.Int32,
        "kind": pl.UInt8,
        "communicator": pl.UInt64,  # null if the tracer did not know it
        "peer": pl.Int32,  # a world rank
        "tag": pl.Int64,  # the upper half tells partitioned and persistent collective requests apart
        "number": pl.Int64,  # which one of its channel it is. A Batch has it only for collectives
        "position": pl.Int32,  # the process's rank in the communicator of a collective
        "bytes": pl.Int64,
        "call": pl.UInt64,  # that posted it, and that call's start
        "start": pl.Int64,
        "end_call": pl.UInt64,  # in which it ended, and that call's start
        "end_start": pl.Int64,
        "end": pl.Int64,
        "together": pl.UInt32,  # how many operations ended in that call
        "idle": pl.Int64,  # for a collective: the process's BLOCKED_TIME since its channel's previous one
        "absence": pl.Int64,  # for a request: how long it was pending outside MPI just before ``end_call``
        "return_call": pl.UInt64,  # these three are as in RETURNS, for its longest earlier absence
        "return_start": pl.Int64,
        "return_absence": pl.Int64,
        "is_selected": pl.Boolean,  # by the filters: the first call, and the second
        "is_end_selected": pl.Boolean,
    }
)

# In a Batch. ``id`` is the order of posting. A row with ``skipped`` stands for so many of a pause.
BATCHED_OPERATIONS = pl.Schema(OPERATIONS | {"id": pl.UInt64(), "skipped": pl.Int64()})

# ``share`` is the chance that an operation had of being kept.
SAMPLED_OPERATIONS = pl.Schema(OPERATIONS | {"rank": pl.Int32(), "share": pl.Float32()})

_COUNTS = {"messages": pl.Int64, "bytes": pl.Int64}
# ``destination`` is the first of a block of ranks. Either is null if it is unknown.
PAIRS = pl.Schema({"source": pl.Int32, "destination": pl.Int32, **_COUNTS})
SIZES = pl.Schema({"size_class": pl.UInt8, **_COUNTS})  # the class is the size's length in bits
# The time in the calls in which a rank's operations ended.
BLOCKED = pl.Schema({"rank": pl.Int32, "is_collective": pl.Boolean, "blocked": pl.Int64})


@dataclass(frozen=True)
class MpiSummary:
    """Its size depends on the number of ranks, and not on how long they ran."""

    worlds: pl.DataFrame = field(default_factory=WORLDS.to_frame)
    pairs: pl.DataFrame = field(default_factory=PAIRS.to_frame)
    sizes: pl.DataFrame = field(default_factory=SIZES.to_frame)
    blocked: pl.DataFrame = field(default_factory=BLOCKED.to_frame)
    sample: pl.DataFrame = field(default_factory=SAMPLED_OPERATIONS.to_frame)


# ``side`` is the kind of a collective, and otherwise whether it sends. ``taken`` counts its operations.
CHANNELS = pl.Schema(
    {"pid": pl.Int32, "side": pl.UInt8, "communicator": pl.UInt64, "peer": pl.Int32, "tag": pl.Int64}
    | dict.fromkeys(["taken", "last_start", "last_idle"], pl.Int64)
)
BLOCKED_SO_FAR = pl.Schema({"pid": pl.Int32, "blocked": pl.Int64})
CANDIDATES = pl.Schema(  # for a summary's sample
    OPERATIONS
    | {"rank": pl.Int32(), "size": pl.Int32(), "period": pl.Int64()}
    | {"is_collective": pl.Boolean(), "priority": pl.Float64()}
)


@dataclass(frozen=True)
class MpiProgress:
    """What a cut keeps of the operations before it: for the numbering, and then for the summary."""

    channels: pl.DataFrame = field(default_factory=CHANNELS.to_frame)
    deferred: pl.DataFrame = field(default_factory=BATCHED_OPERATIONS.to_frame)  # these have no number yet
    blocked_so_far: pl.DataFrame = field(default_factory=BLOCKED_SO_FAR.to_frame)
    returns: pl.DataFrame = field(default_factory=RETURNS.to_frame)
    pairs: pl.DataFrame = field(default_factory=PAIRS.to_frame)
    sizes: pl.DataFrame = field(default_factory=SIZES.to_frame)
    blocked: pl.DataFrame = field(default_factory=BLOCKED.to_frame)
    best: pl.DataFrame = field(default_factory=CANDIDATES.to_frame)

    def of_source(self, clock: int, first_call: int) -> MpiProgress:
        """A cut is made of a CTF trace on its own, and read as one of several."""
        calls = pl.col("^(.*_)?call$") + first_call
        deferred, best = (
            each.with_columns(calls, clock=pl.lit(clock, pl.UInt32)) for each in (self.deferred, self.best)
        )
        return replace(self, deferred=deferred, best=best, returns=self.returns.with_columns(calls))


class Shift(NamedTuple):
    """A clock was ``offset`` ahead at its own time ``origin``, and gained ``drift`` in each nanosecond."""

    origin: int = 0
    offset: int = 0
    drift: float = 0.0


def shifted(time: pl.Expr, origin: pl.Expr | int, offset: pl.Expr | int, drift: pl.Expr | float) -> pl.Expr:
    """Corrects a time by the values of a Shift."""
    return time - offset - ((time - origin) * drift).cast(pl.Int64)


def block_for(ranks: int, most_blocks: int) -> int:
    """Returns the least power of two that divides the ranks into no more blocks than that."""
    return 1 << max(0, (ranks - 1) // most_blocks).bit_length()


def counted(rows: pl.DataFrame, *keys: str | pl.Expr) -> pl.DataFrame:
    """Adds up ``messages`` and ``bytes``."""
    return rows.group_by(*keys).agg(pl.col(*_COUNTS).sum())
