"""Converts the names in a trace to the names that reports show."""

from __future__ import annotations

import re
from collections.abc import Callable

import polars as pl

from thapi_py.tables.demangle import demangle

_TRANSFER = re.compile(r"(\w+)\(([MHDS])(?:2([MHDS]))?\)")


def command_names(raw: pl.Series, long_copy_names: bool = False) -> pl.Series:
    return transfer_names(_renamed(raw, raw.str.starts_with("_"), demangle), long_copy_names)


def transfer_names(raw: pl.Series, long_copy_names: bool = False) -> pl.Series:
    """``zeCommandListAppendMemoryCopy(M2D)`` becomes ``zeMemoryCopy(MD)``."""
    return raw if long_copy_names else _renamed(raw, raw.str.ends_with(")"), _short)


def _short(name: str) -> str:
    transfer = _TRANSFER.fullmatch(name)
    if not transfer:
        return name
    function, source, destination = transfer.groups("")
    return f"{function.replace('zeCommandListAppend', 'ze')}({source}{destination})"


def _renamed(names: pl.Series, may_change: pl.Series, rename: Callable[[str], str]) -> pl.Series:
    changed = {raw: name for raw in names.filter(may_change).unique() if (name := rename(raw)) != raw}
    return names.replace(changed) if changed else names
