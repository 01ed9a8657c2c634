"""A comparison of two runs as text, JSON and CSV."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import polars as pl

from thapi_py.analysis.diff import Change, Comparison
from thapi_py.base import units
from thapi_py.base.names import printable, shortened
from thapi_py.tables.totals import TotalKind
from thapi_py.views.tally.text import title
from thapi_py.views.text import csv_text, tables

_COLUMNS = pl.Schema(
    {
        "section": pl.String,
        "level": pl.Int64,
        "backends": pl.String,
        "name": pl.String,
        "state": pl.String,
        "unit": pl.String,
        **dict.fromkeys(["total_a", "total_b", "change"], pl.Int128),
        "percent": pl.Float64,
        **dict.fromkeys(["calls_a", "calls_b", "errors_a", "errors_b"], pl.Int64),
    }
)


def as_text(sections: Sequence[Comparison], max_name_size: int) -> str:
    return "".join(f"{line}\n" for section in sections for line in _lines(section, max_name_size))


def _lines(section: Comparison, max_name_size: int) -> Iterator[str]:
    quantity = "Byte" if section.table == TotalKind.TRAFFIC else "Self" if section.is_self_time else "Time"
    heads = ["Name", f"{quantity} A", f"{quantity} B", "Change", "Change(%)", "Calls A", "Calls B"]
    if any(row.errors for row in (section.total.a, section.total.b) if row):
        heads += ["Error A", "Error B"]
    body = [[shortened(printable(row.name), max_name_size), *_cells(row, section)] for row in section.rows]
    table = [each[: len(heads)] for each in (heads, *body, ["Total", *_cells(section.total, section)])]
    yield from (title(section.table, section.backends), "")
    yield from (line.removesuffix(" ") for line in tables.upstream(table))
    yield ""
    if received := [printable(row.name) for row in section.rows if row.is_received]:
        yield from (f"The total counts each message once, and so leaves out {', '.join(received)}.", "")


def _cells(change: Change, section: Comparison) -> list[str]:
    show = units.size if section.table == TotalKind.TRAFFIC else units.time
    sides, amount = (change.a, change.b), change.amount
    if change.a is None or change.b is None:
        percent = change.state
    else:
        percent = "" if change.percent is None else f"{float(change.percent):+.2f}%"
    return [
        *(show(row.total) if row else "" for row in sides),
        ("+" if amount > 0 else "-" if amount else "") + show(abs(amount)),
        percent,
        *(str(row.calls) if row else "" for row in sides),
        *(str(row.errors) if row else "" for row in sides),
    ]


def growth(section: Comparison, change: Change) -> str:
    a, b = _cells(change, section)[:2]
    percent = "" if change.percent is None else f" ({float(change.percent):+.2f}%)"
    name = shortened(change.name, 80)
    if change is not section.total and name == section.total.name:
        name = f"the row named {name}"
    return f"{name} of {title(section.table, section.backends)} grew from {a or 'nothing'} to {b}{percent}"


def as_json(sections: Sequence[Comparison]) -> str:
    blocks = [
        {
            "section": each.table,
            "level": each.level,
            "backends": each.backends,
            "unit": each.unit,
            "self_time": each.is_self_time,
            "rows": [
                _values(row) | ({"direction": "received"} if row.is_received else {}) for row in each.rows
            ],
            "total": _values(each.total),
        }
        for each in sections
    ]
    return json.dumps({"sections": blocks}, separators=(",", ":")) + "\n"


def as_csv(sections: Sequence[Comparison], for_terminal: bool) -> str:
    rows = [
        {"section": each.table, "level": each.level, "backends": " ".join(each.backends) or None}
        | {"unit": each.unit, **_values(row)}
        | ({"section": TotalKind.RECEIVED} if row.is_received else {})
        for each in sections
        for row in each.rows
    ]
    return csv_text.render(pl.DataFrame(rows, _COLUMNS), for_terminal=for_terminal)


def _values(change: Change) -> dict[str, object]:
    return {
        "name": change.name,
        "state": change.state,
        "change": change.amount,
        "percent": None if change.percent is None else float(change.percent),
        **{
            f"{field}_{side}": getattr(row, field) if row else None
            for field in ("total", "calls", "errors")
            for side, row in (("a", change.a), ("b", change.b))
        },
    }
