"""Converts the names in a trace to the names that reports show."""

from __future__ import annotations

import re

import polars as pl

from thapi_py.tables.demangle import demangled
from thapi_py.tables.texts import replaced

_TRANSFER = re.compile(r"(\w+)\(([MHDS])(?:2([MHDS]))?\)")


def command_names(raw: pl.Series, long_copy_names: bool = False) -> pl.Series:
    names = demangled(raw.filter(raw.str.starts_with("_")).unique())
    return transfer_names(replaced(raw, names), long_copy_names)


def transfer_names(raw: pl.Series, long_copy_names: bool = False) -> pl.Series:
    """``zeCommandListAppendMemoryCopy(M2D)`` becomes ``zeMemoryCopy(MD)``."""
    if long_copy_names:
        return raw
    return replaced(raw, {name: _short(name) for name in raw.filter(raw.str.ends_with(")")).unique()})


def _short(name: str) -> str:
    transfer = _TRANSFER.fullmatch(name)
    if not transfer:
        return name
    function, source, destination = transfer.groups("")
    return f"{function.replace('zeCommandListAppend', 'ze')}({source}{destination})"
