"""Arithmetic on the intervals of many lanes at once, such as processes or devices, however many they are.

A *place* is a lane and a time in one number, which sorts by lane first. Intervals from place to place meet
only those of their own lane, so all of ``intervals`` applies to them.
"""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.long_rows import Parts, Rows, aligned, reduced
from thapi_py.base.parallel import Progress

_START, _END = pl.col("start"), pl.col("end")
_WIDTH, _HALF = pl.lit(2**64, pl.Int128), pl.lit(2**63, pl.Int128)
NOWHERE = pl.lit(-(2**127), pl.Int128)  # before every place


def place(lane: pl.Expr, time: pl.Expr) -> pl.Expr:
    return time.cast(pl.Int128) + lane.cast(pl.Int128) * _WIDTH


def lane_of(places: pl.Expr) -> pl.Expr:
    return ((places + _HALF) // _WIDTH).cast(pl.Int64)


def time_of(places: pl.Expr) -> pl.Expr:
    return ((places + _HALF) % _WIDTH - _HALF).cast(pl.Int64)


def placed(rows: pl.DataFrame, lane: pl.Expr) -> pl.DataFrame:
    """Turns times into places. Drops any interval that lacks an end, or ends before it starts."""
    return rows.filter(_START <= _END).with_columns(place(lane, _START), place(lane, _END))


def timed(rows: pl.DataFrame, lane: str) -> pl.DataFrame:
    """Turns places back into times, and a column for the lane."""
    return rows.with_columns(lane_of(_START).alias(lane), time_of(_START), time_of(_END))


class Timeline:
    """Placed intervals. Those that overlap count once, or once for each ``owner`` if they have one."""

    def __init__(self, on_progress: Progress, parts: Parts = ()) -> None:
        self.rows = Rows(on_progress, key="start")
        for part in parts:
            self.add(part)

    def add(self, rows: pl.DataFrame) -> None:
        self.rows.add(rows.select("owner", "start", "end") if "owner" in rows else intervals.merged(rows))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (part for (part,) in _swept(self))


def _swept(*tables: Timeline | Rows) -> Iterator[list[pl.DataFrame]]:
    """Yields a part of each for one range of places. A timeline's are cut to that range, and disjoint."""
    rests: list[list[pl.DataFrame]] = [[] for _ in tables]
    for parts, bound in aligned(*(each.rows if isinstance(each, Timeline) else each for each in tables)):
        for at, table in enumerate(tables):
            if isinstance(table, Timeline):
                rows = pl.concat([*rests[at], parts[at]], rechunk=True)
                if bound is not None:
                    cut = pl.lit(bound, pl.Int128)
                    rests[at] = [_disjoint(rows.filter(cut < _END).with_columns(start=cut), is_one_each=True)]
                    rows = rows.with_columns(_END.clip(upper_bound=cut))
                parts[at] = _disjoint(rows)
        yield parts


def _disjoint(rows: pl.DataFrame, is_one_each: bool = False) -> pl.DataFrame:
    """The rows are sorted by start. With ``is_one_each``, they all have the same."""
    if "owner" not in rows:
        return intervals.merged(rows)
    if is_one_each:
        return rows.group_by("owner").agg(_START.min(), _END.max())
    start = pl.max_horizontal(_START, _END.cum_max().shift().over("owner"))
    return rows.with_columns(start).filter(_START < _END)


def lengths(timeline: Timeline, hiding: Timeline | None = None) -> dict[int, int]:
    """Returns the time that the timeline covers and ``hiding`` does not, by owner or else by lane."""

    def measured(rows: pl.DataFrame, *hidden: pl.DataFrame) -> pl.DataFrame:
        time = _END - _START - (intervals.shared(hidden[0], rows) if hidden else 0)
        return rows.select(owner="owner" if "owner" in rows else lane_of(_START), time=time)

    if not timeline.rows.height:
        return {}
    parts = (measured(*each) for each in _swept(timeline, *filter(None, [hiding])))
    return dict(reduced(parts, ["owner"], pl.sum("time")).iter_rows())


def without(timeline: Timeline, hiding: Timeline) -> Iterator[pl.DataFrame]:
    """Yields what the timeline covers and ``hiding`` does not. Neither has owners."""
    return (intervals.without(*each) for each in _swept(timeline, hiding))


def within(timeline: Timeline, other: Timeline) -> Iterator[pl.DataFrame]:
    """Yields what both cover. Neither has owners."""
    return (
        intervals.without(rows, intervals.without(rows, others)) for rows, others in _swept(timeline, other)
    )


def marked(on_progress: Progress, parts: Parts, timeline: Timeline) -> Iterator[pl.DataFrame]:
    """Adds ``is_inside``: whether the timeline covers the nanosecond at each row's ``start``."""
    for rows, covers in _swept(Rows(on_progress, parts, key="start"), timeline):
        yield rows.with_columns(is_inside=intervals.shared(covers, rows.select(_START, end=_START + 1)) > 0)
