"""Keeps the rows that are handled at once few.

Rows share a long name only until Polars sorts or groups them by several keys, or they are written out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source

_TEXT_BYTES = 16 << 20
_ROWS = 1 << 17


def height(*tables: pl.LazyFrame) -> int:
    """Returns how many rows to handle at once, if each has a copy of the longest texts of these tables."""
    longest = pl.col(pl.String).str.len_bytes().max()
    lengths = [length for each in tables for length in each.select(longest).collect(engine="in-memory")]
    return max(1, _TEXT_BYTES // max(1, sum(each.item() or 0 for each in lengths)))


def bounded(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return rows.iter_slices(height(rows.lazy()))


def computed(table: str, rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yields the rows of a batch's frame, in order. One frame may have all of a host's samples."""
    if table in ("samples", "cpu_samples"):
        yield from rows.collect_batches(chunk_size=_ROWS)
    else:
        yield rows.collect(engine="in-memory")  # faster at this size


def deferred(parts: Callable[[list[str] | None], Iterator[pl.LazyFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """Returns a frame that makes its parts in turn when it is collected. It tells ``parts`` its columns."""

    def scan(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for part in parts(columns):
            rows = part.select(columns or list(schema)).collect(engine="in-memory")
            if most is not None:
                rows, most = rows.head(most), most - min(most, rows.height)
            yield rows if predicate is None else rows.filter(predicate)
            if most == 0:
                return

    return register_io_source(scan, schema=schema)
