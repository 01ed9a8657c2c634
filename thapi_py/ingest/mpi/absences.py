"""Finds when each process was outside MPI while it had a request pending.

Many libraries move a large message, or a collective's later rounds, only while the process is inside a call
that communicates or polls. The reader gives a return for each such call that ended an absence.
"""

from __future__ import annotations

import polars as pl

from thapi_py.tables.mpi import RETURNS

# Absences within a factor of 4 count as equal, so few of a process's need to be kept from batch to batch.
# The first length is SHORTEST_ABSENCE of reader/native/presence.c.
_LENGTHS = [4**power * 30_000 for power in range(13)]
_ABSENCE = pl.col("return_absence")


class Absences:
    """Takes the operations and returns of one host, batch by batch."""

    def __init__(self) -> None:
        self.returns = RETURNS.to_frame()

    def add_returns(self, found: list[pl.DataFrame]) -> None:
        """Of the earlier ones it keeps two of each length, since the latest may be a call that still runs."""
        length = pl.lit(pl.Series(_LENGTHS)).search_sorted(_ABSENCE, "right")
        is_late = pl.int_range(pl.len()).reverse().over("pid", "length") < 2
        kept = self.returns.with_columns(length=length).filter(is_late).drop("length")
        self.returns = pl.concat([kept, *found]).sort("return_start")

    def added(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fills in ``absence`` and the columns ``return_...`` of OPERATIONS."""
        pending = pl.col("end_start") - pl.col("start")
        requests = rows.select("pid", "start", "end_call", "end_start").with_row_index()
        if (requests := requests.filter(pending >= _LENGTHS[0])).is_empty():
            return rows
        own = self.returns.select(end_call="return_call", absence=_ABSENCE)
        requests = requests.join(own, on="end_call", how="left")
        found = requests.select("index", pl.col("absence").clip(upper_bound=pending))
        earlier = requests.with_columns(until=pl.col("end_start") - pl.col("absence").fill_null(1))
        found = found.join(self._longest(earlier), on="index", how="left")
        others = rows.drop(found.columns[1:]).with_row_index()
        return others.join(found, on="index", how="left").select(rows.columns)

    def _longest(self, requests: pl.DataFrame) -> pl.DataFrame:
        """Returns, by ``index``, the longest absence that ended between ``start`` and ``until``."""
        requests = requests.select("index", "pid", "start", "until").sort("until")
        found = [requests.clear().join(self.returns.clear(), on="pid")]
        since_posting = pl.col("return_start") - pl.col("start")
        for length in reversed(_LENGTHS):
            if (able := requests.filter(pl.col("until") - pl.col("start") >= length)).is_empty():
                continue
            returns = self.returns.filter(_ABSENCE.ge(length))
            joined = able.join_asof(
                returns, left_on="until", right_on="return_start", by="pid", check_sortedness=False
            )
            found.append(joined.filter(since_posting >= length))
            requests = requests.join(found[-1], on="index", how="anti", maintain_order="left")
        clipped = _ABSENCE.clip(upper_bound=since_posting)
        return pl.concat(found).select("index", "return_call", "return_start", clipped)
