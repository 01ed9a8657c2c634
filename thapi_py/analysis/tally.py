"""Arranges totals into the sections of a tally."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from thapi_py.analysis.totals import merge
from thapi_py.backends.selection import Selection

Table = Literal["host", "device", "traffic"]


class Row(NamedTuple):
    name: str
    calls: int
    errors: int
    total: int  # this and the next two leave the errors out
    min: int | None
    max: int | None


@dataclass(frozen=True)
class Section:
    table: Table
    level: int | None  # None for the device section, which all backends share
    backends: list[str]
    # Keyed by host, pid, tid and, for devices, device and subdevice. A section has either how many
    # of each it covers, or which one.
    counts: dict[str, int] | None
    scope: dict[str, str | int | None] | None
    rows: list[Row]

    @property
    def total(self) -> Row:
        return Row(
            "Total",
            sum(row.calls for row in self.rows),
            sum(row.errors for row in self.rows),
            sum(row.total for row in self.rows),
            min((row.min for row in self.rows if row.min is not None), default=None),
            max((row.max for row in self.rows if row.max is not None), default=None),
        )


@dataclass(frozen=True)
class Tally:
    sections: list[Section]
    left_out: dict[str, int]  # the backends with data that is not shown, and their device time


def tally(totals: pl.DataFrame, selection: Selection, per_thread: bool) -> Tally:
    backend = pl.col("backend")
    is_shown = backend.is_null() | backend.is_in(list(selection.levels))
    shown = totals.filter(is_shown).with_columns(
        level=backend.replace_strict(dict(selection.levels), default=None, return_dtype=pl.Int64),
        name=pl.concat_str("name", "[" + pl.col("detail") + "]", ignore_nulls=True),
    )
    levels = sorted(set(selection.levels.values()), reverse=not selection.by_level_option)
    order: list[tuple[Table, int | None]] = [("host", level) for level in levels]
    order += [("device", None)]
    order += [("traffic", level) for level in levels]

    sections: list[Section] = []
    for table, level in order:
        rows = shown.filter(table=table) if level is None else shown.filter(table=table, level=level)
        if rows.height:
            sections += _sections(rows, table, level, per_thread)

    device_time = pl.col("total").filter(pl.col("table") == "device").sum()
    left_out = totals.filter(~is_shown).group_by("backend").agg(device_time).sort("backend")
    return Tally(sections, dict(left_out.iter_rows()))


def _sections(rows: pl.DataFrame, table: Table, level: int | None, per_thread: bool) -> Iterator[Section]:
    keys = ["host", "pid", "tid"] + (["device", "subdevice"] if table == "device" else [])
    if not per_thread:
        yield Section(
            table, level, _backends(rows), {key: _count(rows, key) for key in keys}, None, _rows(rows)
        )
        return
    for values, part in rows.sort(keys, nulls_last=True).group_by(keys, maintain_order=True):
        yield Section(table, level, _backends(part), None, dict(zip(keys, values, strict=True)), _rows(part))


_IDENTITIES = {
    "host": ["host"],
    "pid": ["host", "pid"],
    "tid": ["host", "pid", "tid"],
    "device": ["host", "device"],
    "subdevice": ["host", "device", "subdevice"],
}


def _count(rows: pl.DataFrame, key: str) -> int:
    """Rows that do not say which one still prove that there was one."""
    return max(1, rows.drop_nulls(_IDENTITIES[key][1:2]).select(_IDENTITIES[key]).n_unique())


def _backends(rows: pl.DataFrame) -> list[str]:
    return sorted(rows["backend"].drop_nulls().unique())


def _rows(rows: pl.DataFrame) -> list[Row]:
    merged = merge(rows, ["name"]).sort("total", "name", descending=[True, False])
    return [
        Row(*each) for each in merged.select("name", "count", "errors", "total", "min", "max").iter_rows()
    ]
