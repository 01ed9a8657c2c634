"""Arithmetic on stretches of time: frames with a ``start`` and an ``end``."""

from __future__ import annotations

import polars as pl

_START, _END = pl.col("start"), pl.col("end")


def merged(*frames: pl.DataFrame) -> pl.DataFrame:
    """The same time, in order and without overlaps. What ends before it starts is no stretch."""
    starts, ends = _edges(frames)
    opens = (ends.shift() < starts).fill_null(True).rechunk()
    return pl.DataFrame([starts.filter(opens), ends.filter(opens.shift(-1, fill_value=True))]).rechunk()


def length(*frames: pl.DataFrame) -> int:
    """Of the time that any of them covers."""
    starts, ends = _edges(frames)
    if starts.is_empty():
        return 0
    return int(ends[-1] - starts[0] - (starts[1:] - ends[:-1]).clip(0).sum())


def _edges(frames: tuple[pl.DataFrame, ...]) -> tuple[pl.Series, pl.Series]:
    """The union does not depend on which end is whose, and two plain sorts take far less memory."""
    rows = [each.select("start", "end").filter(_START <= _END) for each in frames]
    starts, ends = (pl.concat(each[edge] for each in rows).sort() for edge in ("start", "end"))
    return starts, ends


def outside(hiding: pl.DataFrame, *frames: pl.DataFrame) -> int:
    """The time that ``frames`` cover and ``hiding`` does not."""
    return length(hiding, *frames) - length(hiding)


def holes(frame: pl.DataFrame) -> pl.DataFrame:
    return merged(frame).select(start=_END.shift(), end=_START).drop_nulls()
