"""The tally's telemetry section, as text."""

from __future__ import annotations

from typing import Any

import polars as pl

from thapi_py.base import units
from thapi_py.base.names import printable
from thapi_py.views.text.abbreviation import abbreviated_column
from thapi_py.views.text.fitting import Fitted, fitted

_DEVICE, _METRIC, _SAMPLES, _MEAN, _MIN, _PEAK = range(1, 7)


def render(summary: pl.DataFrame, width: int | None = None) -> Fitted:
    if summary.is_empty():
        return Fitted([], [])
    first = "host" if "host" in summary.columns else "hosts"
    heads = [first.title(), "Device", "Metric", "Samples", "Mean", "Min", "Peak", "Energy"]
    table = [heads, *(_cells(row, first) for row in summary.iter_rows(named=True))]
    if width:
        table = abbreviated_column(abbreviated_column(table, 0, width // 6), _DEVICE, width // 5)
    lines, dropped = fitted(table, width, _METRIC, (_SAMPLES, _MIN, _PEAK))
    return Fitted(["Telemetry | ", "", *lines, ""], dropped)


def _cells(row: dict[str, Any], first: str) -> list[str]:
    names = (
        "-" if row[key] is None else printable(str(row[key]))
        for key in (first, "device", "metric", "samples")
    )
    values = (_quantity(row[key], row["unit"] or "") for key in ("mean", "min", "peak"))
    return [*names, *values, _quantity(row["energy"], "J") if row["metric"] == "pwr" else ""]


def _quantity(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return units.size(value) + unit[1:] if unit in ("B", "B/s") else f"{value:.2f}{unit}"
