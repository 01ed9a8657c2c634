"""The section on telemetry: the tally's table, and the numbers that timelines.js draws."""

from __future__ import annotations

from typing import Any

import polars as pl

from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.base import units
from thapi_py.telemetry.metrics import UNITS
from thapi_py.views.report import text
from thapi_py.views.report.grids import Cell, Grid, cell
from thapi_py.views.report.plots import Plot, dense, time_axis

_MOST_ROWS = 100
_MOST_METRICS = 12
_MOST_SERIES = 12
# In the order of the plots. Any other metric comes last.
TITLES = {
    "busy": "Device busy",
    "compute": "Compute engines busy",
    "copy": "Copy engines busy",
    "pwr": "Power",
    "gtemp": "Temperature",
    "freq": "Clock frequency",
    "actmem": "Device memory in use",
    "memuse": "Share of device memory in use",
    "hostcpu": "Host CPU use, summed over the CPUs",
    "hostmem": "Host memory in use",
    "smact": "SM activity",
    "smocc": "SM occupancy",
    "tensor": "Tensor core activity",
    "pt_act": "Matrix unit activity, estimated",
    "dram": "Memory bandwidth in use",
    "rdmem": "Reads of device memory",
    "wrmem": "Writes to device memory",
    "rxpci": "Received over PCIe",
    "txpci": "Sent over PCIe",
    "rdrdma": "Received from other devices",
    "wrrdma": "Sent to other devices",
    "energy": "Energy since sampling began",
    "peakmem": "Most device memory in use so far",
}


def _unit(metric: str) -> str:
    return UNITS.get(metric, "").replace("C", "\N{DEGREE SIGN}C")


def grid(summary: pl.DataFrame | None) -> Grid | None:
    if summary is None or summary.is_empty():
        return None
    rows = [_cells(row) for row in summary.head(_MOST_ROWS).iter_rows(named=True)]
    return Grid(
        "Means and peaks",
        "of each device and metric",
        ["Device and metric", "Mean", "Min", "Peak", "Energy", "Samples", "Hosts", "Meaning"],
        rows,
        [],
        text.left_out(len(rows), summary.height, "rows, the last by name; `iprof -r` prints all"),
        sorted_by=None,
        caption="A row covers the device of that name on every host. Its energy is their sum."
        * bool((summary["hosts"] > 1).any()),
        ends_in_words=True,
    )


def _cells(row: dict[str, Any]) -> list[Cell]:
    unit = _unit(row["metric"])

    def show(value: float) -> str:
        return units.size(value) + unit[1:] if unit.startswith("B") else f"{value:,.2f}{unit}"

    return [
        Cell(f"{text.label(row['device'])} {text.label(row['metric'])}"),
        *(cell(row[key], show) for key in ("mean", "min", "peak")),
        cell(row["energy"], "{:,.2f}J".format),
        *(cell(row[key], "{:,}".format) for key in ("samples", "hosts")),
        Cell(TITLES.get(row["metric"], "")),
    ]


def plots(bins: Bins, origin: int) -> Plot | None:
    if bins.rows.is_empty():
        return None
    rows = bins.rows.with_columns(mean=pl.col("sum") / pl.col("count"))
    rows = rows.with_columns(pl.col("mean", "min", "max").round_sig_figs(4))
    present = rows["metric"].unique().sort().to_list()
    names = [each for each in TITLES if each in present] + [each for each in present if each not in TITLES]
    metrics = []
    for metric in names[:_MOST_METRICS]:
        own = rows.filter(pl.col("metric").eq_missing(metric))
        places = own.select("host", "device").unique().sort("host", "device")
        own = own.join(places.head(_MOST_SERIES), on=places.columns, nulls_equal=True).sort(places.columns)
        series = [
            {"name": " ".join(text.label(each) for each in place if each is not None)}
            | {column: dense(part, bins, column, None) for column in ("mean", "min", "max")}
            for place, part in own.group_by(places.columns, maintain_order=True)
        ]
        metrics.append(
            {
                "name": text.name(metric),
                "title": TITLES.get(metric, ""),
                "unit": _unit(metric),
                "series": series,
                "note": text.left_out(len(series), places.height, "devices, the last by name"),
            }
        )
    note = text.left_out(len(metrics), len(names), "metrics, which have no plot")
    return {**time_axis(bins, origin), "metrics": metrics, "note": note}
