"""Gathers what messages and collectives say of the offsets between hosts' clocks.

A message cannot end before it was sent, which bounds an offset from one side. Where one rank is always late,
the bound from the other side is as loose as its delay. So there are guesses too: a call that blocked for one
small message ended about when that was sent, and a barrier's members leave it at about the same time.
"""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from thapi_py.tables.mpi import IS_LARGE, IS_SEND, Kind

# How far a guess may be off, in nanoseconds: a slow network's latency, and its time for each byte.
_LATENCY, _TIME_PER_BYTE = 100_000, 10
_SHORTEST_WINDOW = 10_000_000
_PARTS_BETWEEN_MERGES = 8

# For the clocks a < b and a window of time: what is known of b's reading less a's.
_BOUNDS = pl.Schema(
    dict.fromkeys(["a", "b"], pl.UInt32())
    | dict.fromkeys(["window", "lower", "upper", "guess", "allowance"], pl.Int64())
    | {"weight": pl.Float64()}
)
_KIND = pl.col("kind")
_BLOCKED = pl.col("end") - pl.col("end_start")


@dataclass(frozen=True)
class Grid:
    """Divides the run into windows. Each clock's count from its first MPI_Init, so they roughly coincide."""

    origins: pl.Series  # by clock
    width: int
    count: int

    @classmethod
    def of(cls, worlds: pl.DataFrame, spans: pl.DataFrame) -> Grid:
        began = dict(spans.group_by("clock").agg(pl.min("first")).iter_rows())  # if MPI_Init was lost
        began |= dict(worlds.group_by("clock").agg(pl.min("began")).iter_rows())
        origins = [began.get(clock) for clock in range(max(began, default=0) + 1)]
        lengths = (last - began[clock] for clock, _, last in spans.iter_rows())
        length = max(0, max(lengths, default=0))
        width = max(_SHORTEST_WINDOW, length // min(2**14, max(16, 2**16 // len(origins))) + 1)
        return cls(pl.Series(origins, dtype=pl.Int64), width, length // width + 1)

    def window(self, clock: pl.Expr, time: pl.Expr) -> pl.Expr:
        return ((time - pl.lit(self.origins).gather(clock)) // self.width).clip(0, self.count - 1)


class Bounds:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._parts = [_BOUNDS.to_frame()]

    def add(self, joined: pl.DataFrame) -> None:
        """The rows are those of ``Matcher.joined``."""
        rows = joined.lazy().drop_nulls("end")
        for found in (_of_messages(rows), _of_barriers(rows)):
            windowed = found.with_columns(window=self.grid.window(pl.col("a"), pl.col("time")))
            self._parts.append(_tightest(windowed.select(*_BOUNDS).cast(_BOUNDS)))
        if len(self._parts) > _PARTS_BETWEEN_MERGES:
            self._parts = [self.rows()]

    def rows(self) -> pl.DataFrame:
        return _tightest(pl.concat(self._parts).lazy())


def _tightest(rows: pl.LazyFrame) -> pl.DataFrame:
    keys = ["a", "b", "window"]
    bounds = rows.group_by(keys).agg(pl.max("lower"), pl.min("upper"))
    guesses = (
        rows.drop_nulls("guess")
        .sort("weight", "guess", "allowance")
        .group_by(keys)
        .agg(pl.col("guess", "allowance", "weight").last())
    )
    return bounds.join(guesses, on=keys, how="left").collect(engine="in-memory")


def _of_messages(rows: pl.LazyFrame) -> pl.LazyFrame:
    size, clock, other = pl.col("bytes").fill_null(0), pl.col("clock"), pl.col("other_clock")
    is_caused = _KIND.is_in([Kind.RECEIVE, Kind.PROBE, Kind.SYNCHRONOUS_SEND])
    allowance = _LATENCY + _TIME_PER_BYTE * size
    other_blocks = pl.col("other_call") == pl.col("other_end_call")
    if_large, if_small = other_blocks & (is_caused | IS_SEND), is_caused & (other_blocks | ~IS_SEND)
    is_prompt = pl.when(IS_LARGE).then(if_large).otherwise(if_small)
    is_guess = is_prompt & (pl.col("together") == 1) & (pl.col("tag") < 2**32) & (allowance < _BLOCKED)
    # This gives no guess: another member, which may be late, can pass the root's data on.
    is_caused |= (_KIND == Kind.FROM_ROOT) & (size > 0)
    is_b, gap = clock > other, pl.col("end") - pl.col("other_start")
    return rows.filter(clock != other, is_caused | is_guess).select(
        a=pl.min_horizontal(clock, other),
        b=pl.max_horizontal(clock, other),
        time=pl.when(is_b).then("other_start").otherwise("end"),
        lower=pl.when(is_caused, ~is_b).then(-gap),
        upper=pl.when(is_caused, is_b).then(gap),
        guess=pl.when(is_guess).then(pl.when(is_b).then(gap).otherwise(-gap)),
        allowance=allowance,
        weight=_BLOCKED / allowance,
    )


def _of_barriers(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Compares each host with the first that took part. MPI_Finalize is a barrier only by habit."""
    hosts = (
        rows.filter(_KIND.is_in([Kind.BARRIER, Kind.FINALIZE]))
        .group_by("instance", "clock")
        .agg(
            pl.max("start"),
            pl.min("end"),
            is_certain=(_KIND == Kind.BARRIER).all(),
            blocks=pl.col("call").eq_missing(pl.col("end_call")).all(),
            shortest=_BLOCKED.min(),
            longest=_BLOCKED.max(),
        )
    )
    firsts = (
        hosts.sort("clock")
        .group_by("instance")
        .agg(pl.col("clock", "start", "end").first(), pl.min("shortest"), pl.max("longest"))
    )
    allowance = _LATENCY + pl.col("shortest_a")
    return (
        hosts.join(firsts, on="instance", suffix="_a")
        .filter(pl.col("clock") != pl.col("clock_a"))
        .select(
            a="clock_a",
            b="clock",
            time="end_a",
            lower=pl.when("is_certain").then(pl.col("start") - pl.col("end_a")),
            upper=pl.when("is_certain").then(pl.col("end") - pl.col("start_a")),
            guess=pl.when("blocks").then(pl.col("end") - pl.col("end_a")),
            allowance=allowance,
            weight=pl.col("longest_a") / allowance,
        )
    )
