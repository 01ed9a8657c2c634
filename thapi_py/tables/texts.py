"""Operations on columns of names that never copy a name for each row.

Rows share a name's bytes, which may be 16 KiB, through a gather, a filter, and a sort or a join in memory.
Polars copies them for each row in ``replace``, in ``when`` between two columns, in a key of several columns,
and in a sort or a join of its streaming engine, which is the default of ``collect``.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

import polars as pl

_Frame = TypeVar("_Frame", pl.DataFrame, pl.LazyFrame)
_LONG = ("name", "raw_name", "region", "site", "function")


def replaced(texts: pl.Series, changes: Mapping[str, str]) -> pl.Series:
    changed = {old: new for old, new in changes.items() if new != old}
    if not changed:
        return texts
    places = texts.replace_strict(list(changed), range(len(changed)), default=None, return_dtype=pl.Int64)
    own = pl.int_range(len(changed), len(changed) + len(texts), eager=True)
    return pl.concat([pl.Series(texts.name, changed.values()), texts]).gather(places.fill_null(own))


def chosen(is_first: pl.Series, first: pl.Series, second: pl.Series) -> pl.Series:
    """Returns ``first`` where the condition is true, and ``second`` in the other rows."""
    places = pl.int_range(len(first), eager=True) + (~is_first).fill_null(True).cast(pl.Int64) * len(first)
    return pl.concat([first, second]).gather(places)


def key(column: str) -> pl.Expr:
    """Returns a number for each text, to group or join by among other keys."""
    return pl.col(column).cast(pl.Categorical)


def grouped(rows: _Frame, keys: Iterable[str], *values: pl.Expr, **named: pl.Expr) -> _Frame:
    """Returns ``rows.group_by(keys).agg(*values, **named)``."""
    keys = list(keys)
    numbers = {f"{each} key": each for each in keys if each in _LONG}
    by = [*(each for each in keys if each not in _LONG), *(key(v).alias(k) for k, v in numbers.items())]
    found = rows.group_by(by).agg(*map(pl.first, numbers.values()), *values, **named)
    return found.select(*keys, pl.exclude(*keys, *numbers))
