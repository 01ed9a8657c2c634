"""Operations on columns of names that never copy a name for each row.

Rows share a name's bytes, which may be 16 KiB, through a filter, and a sort or a join in memory. Polars
copies them for each row in ``replace``, in ``when`` between two columns, in a key of several columns, in a
gather from several chunks, and in a sort or a join of its streaming engine, the default of ``collect``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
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
    both = pl.concat([pl.Series(texts.name, changed.values()), texts], rechunk=True)
    return both.gather(places.fill_null(own))


def key(column: str) -> pl.Expr:
    """Returns a number for each text, to group or join by among other keys."""
    return pl.col(column).cast(pl.Categorical)


def grouped(rows: _Frame, keys: Iterable[str], *values: pl.Expr, **named: pl.Expr) -> _Frame:
    """Returns ``rows.group_by(keys).agg(*values, **named)``."""
    keys = list(keys)
    numbers: dict[str, str] = {f"{each} key": each for each in keys if each in _LONG}
    by = [*(each for each in keys if each not in _LONG), *(key(v).alias(k) for k, v in numbers.items())]
    found = rows.group_by(by).agg(*map(pl.first, numbers.values()), *values, **named)
    return found.select(*keys, pl.exclude(*keys, *numbers))


def once_each(
    rows: pl.DataFrame, columns: Sequence[str], make: Callable[[pl.DataFrame], pl.Series]
) -> pl.Series:
    """Returns ``make(rows)``, which may depend only on a row's ``columns``, by making the distinct ones."""
    if rows.is_empty():
        return make(rows)
    first = pl.col("row").first().over([key(each) if each in _LONG else pl.col(each) for each in columns])
    places = rows.select(columns).with_row_index("row").select(first).to_series()
    distinct = places.unique().sort()
    return make(rows.select(columns)[distinct]).rechunk().gather(distinct.search_sorted(places))


def shared(texts: pl.Series) -> list[str | None]:
    """Returns ``texts.to_list()``, with one object for each distinct text."""
    distinct: list[str | None] = [None, *texts.drop_nulls().unique().sort()]
    return [distinct[place] for place in texts.rank("dense").fill_null(0)]
