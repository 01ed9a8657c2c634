"""Computes each row's minimum, mean and maximum over ranks, or over processes if the trace has no ranks."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from thapi_py.tables import texts
from thapi_py.tables.totals import TotalKind


class RankStatistics(NamedTuple):
    """One row's total across the ranks. A rank that lacks the row counts as zero."""

    ranks: int  # the number of ranks that have the row
    min: int
    mean: float
    max: int
    slowest: int | str  # the rank with the maximum, or host:pid


class Partial(NamedTuple):
    rows: pl.DataFrame  # by section and name; a null name is the section's total
    members: int


def partial(totals: pl.DataFrame, section: list[str]) -> Partial:
    # Of the processes without a rank, drop a launcher that calls a traced API, and keep spawned ones.
    if totals["rank"].is_not_null().any():
        has_rank, calls_mpi = pl.col("rank").is_not_null(), (pl.col("backend") == "mpi").any()
        totals = totals.filter(has_rank | calls_mpi.over("host", "pid"))
        totals = totals.with_columns(pid=pl.when(~has_rank).then("pid"))
    member = ["rank", "host", "pid"]
    is_in_total = pl.col("direction").ne_missing(TotalKind.RECEIVED.value)
    sums = [
        texts.grouped(totals, [*section, *name, *member], total.sum())
        for total, name in ((pl.col("total"), ["name"]), (pl.col("total") * is_in_total, []))
    ]
    rows = pl.concat(sums, how="diagonal").with_columns(ranks=pl.lit(1, pl.Int64), min="total", max="total")
    return Partial(_merge(rows, section), totals.select(member).n_unique())


def merged(partials: list[Partial], section: list[str]) -> Partial:
    rows = _merge(pl.concat(each.rows for each in partials), section)
    return Partial(rows, sum(each.members for each in partials))


def _merge(rows: pl.DataFrame, section: list[str]) -> pl.DataFrame:
    slowest_first = rows.sort("max", "rank", "host", "pid", descending=[True, False, False, False])
    return texts.grouped(
        slowest_first,
        [*section, "name"],
        pl.sum("ranks", "total"),
        pl.min("min"),
        pl.first("max", "rank", "host", "pid"),
    )


def by_name(whole: Partial, is_wanted: pl.Expr) -> dict[str | None, RankStatistics]:
    return {
        row["name"]: RankStatistics(
            row["ranks"],
            row["min"] if row["ranks"] == whole.members else 0,
            row["total"] / whole.members,
            row["max"],
            f"{row['host']}:{row['pid']}" if row["rank"] is None else row["rank"],
        )
        for row in whole.rows.filter(is_wanted).iter_rows(named=True)
    }
