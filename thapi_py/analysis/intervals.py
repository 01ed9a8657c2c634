"""Arithmetic on time intervals, given as frames with ``start`` and ``end`` columns."""

from __future__ import annotations

import polars as pl

_START, _END = pl.col("start"), pl.col("end")


def merged(*frames: pl.DataFrame) -> pl.DataFrame:
    """Returns the union as sorted, disjoint intervals. Ignores any that ends before it starts."""
    starts, ends = _edges(frames)
    opens = (ends.shift() < starts).fill_null(True).rechunk()
    return pl.DataFrame([starts.filter(opens), ends.filter(opens.shift(-1, fill_value=True))]).rechunk()


def _edges(frames: tuple[pl.DataFrame, ...]) -> tuple[pl.Series, pl.Series]:
    """Sorts starts and ends separately. The union is the same, and it takes far less memory."""
    rows = [each.select("start", "end").filter(_START <= _END) for each in frames]
    starts, ends = (pl.concat(each[edge] for each in rows).sort() for edge in ("start", "end"))
    return starts, ends


def without(frame: pl.DataFrame, *hiding: pl.DataFrame) -> pl.DataFrame:
    """Returns the intervals that ``frame`` covers and ``hiding`` does not, sorted and disjoint."""
    whole = merged(frame)
    if whole.is_empty():
        return whole
    first, last = whole["start"][0], whole["end"][-1]
    bounds = pl.DataFrame({"start": [first, last], "end": [first, last]}, whole.schema)
    left = holes(merged(bounds, holes(whole), *hiding))
    return left.filter(first <= _START, last >= _END)


def holes(frame: pl.DataFrame) -> pl.DataFrame:
    return merged(frame).select(start=_END.shift(), end=_START).drop_nulls()


def shared(frame: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """Returns for each row the time that it shares with each of the frame's intervals, added up."""

    def since(edges: pl.Series) -> pl.Series:
        """Returns how much the times since all earlier edges grow during each row."""
        sums = pl.concat([pl.Series([0], dtype=pl.Int128), edges.cast(pl.Int128).cum_sum()], rechunk=True)
        until_start, until_end = (
            times.cast(pl.Int128) * earlier.cast(pl.Int128) - sums.gather(earlier)
            for times in (rows["start"], rows["end"])
            for earlier in [edges.search_sorted(times)]
        )
        return until_end - until_start

    starts, ends = _edges((frame,))
    return since(starts) - since(ends)
