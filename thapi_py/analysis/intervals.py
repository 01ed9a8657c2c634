"""Arithmetic on stretches of time: frames with a ``start`` and an ``end``."""

from __future__ import annotations

import polars as pl

_START, _END = pl.col("start"), pl.col("end")


def merged(*frames: pl.DataFrame) -> pl.DataFrame:
    """The same time, in order and without overlaps."""
    rows = pl.concat(each.select("start", "end") for each in frames).drop_nulls().sort("start")
    rows = rows.with_columns(_END.cum_max())
    opens = rows.select((_END.shift() < _START).fill_null(True)).to_series()
    closes = opens.shift(-1, fill_value=True)
    return pl.DataFrame([rows["start"].filter(opens), rows["end"].filter(closes)])


def length(*frames: pl.DataFrame) -> int:
    """Of the time that any of them covers."""
    return int(merged(*frames).select((_END - _START).sum()).item())


def outside(hiding: pl.DataFrame, *frames: pl.DataFrame) -> int:
    """The time that ``frames`` cover and ``hiding`` does not."""
    return length(hiding, *frames) - length(hiding)


def holes(frame: pl.DataFrame) -> pl.DataFrame:
    return merged(frame).select(start=_END.shift(), end=_START).drop_nulls()
