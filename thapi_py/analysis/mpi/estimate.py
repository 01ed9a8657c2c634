"""Estimates a job's waits from the sample of operations that its summaries keep.

Each rank's time in the calls that end operations is known exactly. The calls that every end was sure to keep
count as they are. The rest of that time is shared out like the time of the other sampled calls, each of
which stands for more the less likely it was to be kept. So no estimate passes the time that was spent.
"""

from __future__ import annotations

import polars as pl

from thapi_py.analysis.mpi.blame import WaitTotals
from thapi_py.ingest.mpi import Matcher, waits
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_MEMBER
from thapi_py.tables.spill import Partitions, spread_by

_CALL, _GROUP = ["clock", "call"], ["rank", "is_collective"]
_MOSTLY = 0.9  # a call whose waits explain this much of it needs no more of its operations


def add_estimate(totals: WaitTotals, matcher: Matcher, blocked: pl.DataFrame, members: pl.DataFrame) -> int:
    """Returns the time in calls of which the sample has no example.

    ``blocked`` is as in MpiSummary. ``members`` has the clock and pid of each communicator's members.
    """
    sizes = members.join(matcher.worlds, on=["clock", "pid"]).group_by("world", "communicator").len("members")
    blocked = blocked.group_by(_GROUP).sum()
    explained = 0
    with Partitions(spread_by("rank")) as by_rank:
        for part in matcher.joined():
            by_rank.add(_as_one(_operations(part, sizes, matcher.worlds["rank"].unique())))
        for part in matcher.waits():
            by_rank.add(_as_one(part))
        for part in by_rank:
            found = part.drop_nulls("duration")
            calls = _weighted(part.filter(pl.col("duration").is_null()), found, blocked)
            explained += round(calls.select((pl.col("blocked") * pl.col("weight")).sum()).item())
            scaled = found.join(calls.select(*_CALL, "weight"), on=_CALL)
            totals.add(scaled.with_columns((pl.col("duration") * pl.col("weight")).round().cast(pl.Int64)))
    return max(0, int(blocked["blocked"].sum()) - explained)


_OPERATION = pl.Schema(
    {"blocked": pl.Int64, "together": pl.UInt32, "share": pl.Float32}
    | dict.fromkeys(["is_collective", "is_matched"], pl.Boolean)
)


def _as_one(rows: pl.DataFrame) -> pl.DataFrame:
    """Gives operations and waits the same columns, so that they can be partitioned together."""
    return pl.concat([pl.Schema(waits.SCHEMA | _OPERATION).to_frame(), rows], how="diagonal")


def _operations(joined: pl.DataFrame, sizes: pl.DataFrame, traced: pl.Series) -> pl.DataFrame:
    has_peer = pl.col("other_start").is_not_null() | ~pl.col("peer").is_in(traced.implode()).fill_null(False)
    return (
        joined.join(sizes, on=["world", "communicator"], how="left")
        .select(
            "rank",
            "clock",
            "together",
            call="end_call",
            blocked=pl.col("end") - pl.col("end_start"),
            is_collective=IS_COLLECTIVE,
            is_matched=pl.when(IS_MEMBER)
            .then(pl.len().over("instance") == pl.col("members"))
            .otherwise(has_peer),
            share=pl.when(IS_MEMBER)
            .then(pl.min("share").over("instance"))
            .otherwise(pl.min_horizontal("share", "other_share")),
        )
        .drop_nulls("call")
    )


def _weighted(operations: pl.DataFrame, found: pl.DataFrame, blocked: pl.DataFrame) -> pl.DataFrame:
    """Returns the usable calls, each with the number of calls that it stands for as its ``weight``."""
    calls = operations.group_by(_CALL).agg(
        pl.col("rank", "blocked", "is_collective").max(),
        pl.min("share").cast(pl.Float64),
        is_whole=pl.col("is_matched").all() & (pl.len() == pl.max("together")),
    )
    time, is_whole = pl.col("blocked"), pl.col("is_whole")
    waited = pl.col("duration").fill_null(0)
    is_sure = pl.when(is_whole).then(pl.col("share") == 1).otherwise(waited >= _MOSTLY * time)
    rest = (pl.col("blocked_in_all") - time.filter("is_sure").sum().over(_GROUP)).clip(0)
    stood_for = (time / pl.col("share")).filter(~pl.col("is_sure")).sum().over(_GROUP)
    return (
        calls.join(found.group_by(_CALL).agg(pl.sum("duration")), on=_CALL, how="left")
        .join(blocked, on=_GROUP, suffix="_in_all")
        .with_columns(is_sure=is_sure)
        .filter(is_whole | pl.col("is_sure"), time > 0)
        .with_columns(weight=pl.when("is_sure").then(1.0).otherwise(rest / stood_for / pl.col("share")))
    )
