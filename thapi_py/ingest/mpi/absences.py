"""Finds when each process was outside MPI while it had a request pending.

Many libraries move a large message, or a collective's later rounds, only while the process is inside MPI, in
whichever call. An absence is the time between two calls in which operations ended.
"""

from __future__ import annotations

import polars as pl

# Absences within a factor of 4 count as equal, so a process needs only its latest one of each such length.
_LENGTHS = [4**power * 30_000 for power in reversed(range(13))]
_LAST = pl.Schema({"pid": pl.Int32, "last_call": pl.UInt64, "last_end": pl.Int64, "last_absence": pl.Int64})
_RETURNS = pl.Schema(
    {"pid": pl.Int32, "return_call": pl.UInt64, "return_start": pl.Int64, "return_absence": pl.Int64}
)
_ABSENCE = pl.col("absence")


class Absences:
    """Takes the operations of one host, batch by batch."""

    def __init__(self) -> None:
        self._last = _LAST.to_frame()  # each process's latest operation
        self._returns = _RETURNS.to_frame()

    def added(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fills in ``absence`` and the columns ``return_...`` of OPERATIONS."""
        rows = self._with_absence(rows)
        found = rows.filter(_LENGTHS[-1] <= _ABSENCE).select(
            "pid", return_call="end_call", return_start="end_start", return_absence=_ABSENCE
        )
        returns = pl.concat([self._returns, found]).sort("return_start")
        length = pl.lit(pl.Series(_LENGTHS[::-1])).search_sorted(pl.col("return_absence"), "right")
        self._returns = returns.filter(pl.struct("pid", length.alias("length")).is_last_distinct())

        pending = pl.col("end_start") - pl.col("start")
        rows = rows.with_columns(absence=pl.when(pending > 0).then(_ABSENCE.clip(0, pending)))
        unsure = rows.with_row_index().filter(pending >= _LENGTHS[-1], pending > 2 * _ABSENCE)
        if unsure.is_empty():
            return rows
        longest = _longest(unsure.select("index", "pid", "start", "end_call", "end_start"), returns)
        others = rows.drop(longest.columns[1:]).with_row_index()
        return others.join(longest, on="index", how="left").select(rows.columns)

    def _with_absence(self, rows: pl.DataFrame) -> pl.DataFrame:
        call, end = pl.col("end_call"), pl.col("end")
        is_new_call = call.ne_missing(call.shift().fill_null(pl.col("last_call")))
        since = pl.coalesce(end.shift(), "last_end", 0)
        absence = pl.when(is_new_call).then(pl.col("end_start") - since).forward_fill()
        times = (
            rows.select("pid", call, "end_start", end)
            .join(self._last, on="pid", how="left", maintain_order="left")
            .with_columns(absence=absence.over("pid", order_by=end).fill_null(pl.col("last_absence")))
        )
        ended = times.drop_nulls("end").select("pid", last_call=call, last_end=end, last_absence=_ABSENCE)
        latest = ended.group_by("pid").agg(pl.all().get(pl.col("last_end").arg_max()))
        self._last = pl.concat([self._last, latest]).unique("pid", keep="last")
        return rows.with_columns(times["absence"])


def _longest(requests: pl.DataFrame, returns: pl.DataFrame) -> pl.DataFrame:
    """Returns, by ``index``, the end of each request's longest absence, unless that is its completion."""
    requests, found = requests.sort("end_start"), []
    since_posting = pl.col("return_start") - pl.col("start")
    most = requests.select((pl.col("end_start") - pl.col("start")).max()).item()
    for length in (each for each in _LENGTHS if each <= most):
        joined = requests.join_asof(
            returns.filter(pl.col("return_absence") >= length),
            left_on="end_start",
            right_on="return_start",
            by="pid",
            check_sortedness=False,
        )
        is_found = (since_posting >= length).fill_null(False)
        found.append(joined.filter(is_found, pl.col("return_call") != pl.col("end_call")))
        requests = joined.filter(~is_found).select(requests.columns)
    return pl.concat(found).select(
        "index", "return_call", "return_start", pl.col("return_absence").clip(upper_bound=since_posting)
    )
