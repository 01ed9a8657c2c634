"""Chains of nested regions, by the ids with which the reader stamps rows."""

from __future__ import annotations

import polars as pl


class Paths:
    def __init__(self, wanted: str | None = None) -> None:
        self._wanted = wanted
        self._names: dict[int, str] = {}
        self._inside_wanted: set[int] = set()

    def add(self, path: int, parent: int, name: str) -> None:
        """A parent comes before its children."""
        self._names[path] = name
        if name == self._wanted or parent in self._inside_wanted:
            self._inside_wanted.add(path)

    def innermost(self) -> pl.Expr:
        """The name, for a row's ``path``."""
        if not self._names:
            return pl.lit(None, pl.String)
        return pl.col("path").map_batches(self._look_up, pl.String, is_elementwise=True)

    def _look_up(self, paths: pl.Series) -> pl.Series:
        names = {path: self._names[path] for path in paths.unique() if path in self._names}
        return paths.replace_strict(names, default=None, return_dtype=pl.String)

    def is_inside_wanted(self) -> pl.Expr:
        return pl.col("path").is_in(pl.Series(list(self._inside_wanted), dtype=pl.UInt64).implode())
