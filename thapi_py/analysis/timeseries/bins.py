"""Adds values up in a bounded number of time bins, without knowing the time span beforehand.

Bin ``n`` begins at ``n << shift`` nanoseconds. Widths are powers of two, so that bins merge exactly.
"""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

MOST_BINS = 256


class Bins:
    def __init__(self, keys: pl.Schema, values: pl.Schema, merges: Sequence[pl.Expr], shift: int = 0) -> None:
        self._keys, self._merges = [*keys, "bin"], merges
        self.rows = pl.DataFrame(schema={**keys, "bin": pl.Int64, **values})
        self.shift = shift
        self.span: tuple[int, int] | None = None  # the first nanosecond and the last

    @property
    def width(self) -> int:
        return 1 << self.shift

    @property
    def numbers(self) -> range:
        first, last = self.span or (0, -1)
        return range(first >> self.shift, (last >> self.shift) + 1)

    def cover(self, first: int, last: int) -> None:
        """Widens the bins until these times fit too."""
        held = self.span or (first, last)
        self.span = first, last = min(first, held[0]), max(last, held[1])
        before = self.shift
        while (last >> self.shift) - (first >> self.shift) >= MOST_BINS:
            self.shift += 1
        if self.shift > before:
            self.rows = self._merged(self.rows.with_columns(pl.col("bin") // (1 << self.shift - before)))

    def add(self, rows: pl.DataFrame) -> None:
        self.rows = self._merged(
            pl.concat([self.rows, rows.select(self.rows.columns).cast(self.rows.schema)])
        )

    def absorb(self, others: Sequence[Bins]) -> None:
        for other in others:
            if other.span:
                self.cover(*other.span)
        parts = [each.rows.with_columns(pl.col("bin") // (self.width // each.width)) for each in others]
        self.add(pl.concat([self.rows.clear(), *parts]))

    def _merged(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(self._keys).agg(self._merges)
