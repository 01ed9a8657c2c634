"""Columns of any type as text, a column at a time."""

from __future__ import annotations

import polars as pl

from thapi_py.base.names import printable


def matching(texts: pl.Series, pattern: str) -> pl.Series:
    """Returns the distinct texts that match."""
    return texts.filter(texts.str.contains(pattern)).unique()


def replaced(texts: pl.Series, changes: dict[str, str]) -> pl.Series:
    return texts.replace(changes) if changes else texts


def escaped(texts: pl.Series) -> pl.Series:
    return replaced(texts, {each: printable(each) for each in matching(texts, r"[^ -~]")})


def flat(column: pl.Series) -> pl.Series:
    """Lists and structs become JSON, and the other types that CSV lacks become text."""
    if column.dtype.is_nested():
        value = pl.struct(pl.first().alias("v")).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
        return (
            column.to_frame().select(pl.when(pl.first().is_not_null()).then(value))[:, 0].alias(column.name)
        )
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    return column
