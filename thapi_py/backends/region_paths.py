"""Resolves region paths. A path is a set of open regions, and the reader puts its id on each row."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl


def looked_up(column: str, table: Mapping[int, object], dtype: type[pl.DataType]) -> pl.Expr:
    """Returns ``table``'s value for each id in ``column``, or null.

    Unlike ``replace_strict``, it costs no more for a large table.
    """

    def look_up(ids: pl.Series) -> pl.Series:
        found = {each: table[each] for each in ids.unique().to_list() if each in table}
        if not found:
            return pl.repeat(None, len(ids), dtype=dtype, eager=True)
        keys, values = pl.Series(list(found), dtype=ids.dtype), pl.Series(list(found.values()), dtype=dtype)
        return ids.replace_strict(keys, values, default=None, return_dtype=dtype)

    return pl.col(column).map_batches(look_up, dtype, is_elementwise=True)


class RegionPaths:
    def __init__(self, wanted: str | None = None) -> None:
        self._wanted = wanted
        self._names: dict[int, str] = {}
        self._inside_wanted: dict[int, bool] = {}

    def add(self, path: int, parent: int, name: str, ended: str | None) -> None:
        """Registers a path, after its parent. It has the parent's names less ``ended``, and ``name``."""
        self._names[path] = name
        if name == self._wanted or (parent in self._inside_wanted and ended != self._wanted):
            self._inside_wanted[path] = True

    def innermost(self) -> pl.Expr:
        """Returns the name of the innermost region of each row's ``path``."""
        return looked_up("path", self._names, pl.String) if self._names else pl.lit(None, pl.String)

    def is_inside_wanted(self, column: str = "path") -> pl.Expr:
        return looked_up(column, self._inside_wanted, pl.Boolean).fill_null(False)
