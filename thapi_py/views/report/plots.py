"""The numbers that plots.js and timelines.js draw. Times count from ``origin``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.analysis.timeseries.curves import BINS_PER_DECADE, Curves
from thapi_py.views import advice_wording
from thapi_py.views.advice_wording import Device
from thapi_py.views.report import text

Plot = dict[str, Any]

_MOST_LANES = 32  # of hosts, and of devices
_MOST_HISTOGRAMS = 60  # likewise
_MOST_DIRECTIONS = 20


def plots(curves: Curves, origin: int, names: Mapping[Device, str]) -> dict[str, Plot]:
    """By section. Each says whether it ``isEmpty``."""
    groups = [_histograms(curves.durations.filter(table=table), table) for table in ("device", "host")]
    return {
        "utilisation": _timeline(curves.busy, origin, names),
        "durations": {
            "groups": groups,
            "binsPerDecade": BINS_PER_DECADE,
            "isEmpty": curves.durations.is_empty(),
        },
        "bandwidth": _bandwidth(curves.rates, curves.copies),
    }


def time_axis(bins: Bins, origin: int) -> Plot:
    return {"first": bins.numbers.start * bins.width - origin, "width": bins.width, "bins": len(bins.numbers)}


def dense(rows: pl.DataFrame, bins: Bins, column: str, gap: float | None) -> list[float | None]:
    values = dict(rows.select("bin", column).iter_rows())
    return [values.get(number, gap) for number in bins.numbers]


def _timeline(bins: Bins, origin: int, names: Mapping[Device, str]) -> Plot:
    # Sources that share a device are summed, and may pass the whole.
    rows = bins.rows.with_columns(share=(pl.col("busy") / bins.width * 100).clip(0, 100))
    share = pl.col("share")
    means, lanes, notes = [], [], []
    for table in ("device", "host"):
        own = rows.filter(table=table)
        totals = own.group_by("host", "device").agg(pl.col("busy").sum())
        if totals.is_empty():
            continue
        mean = own.group_by("bin").agg((share.sum() / totals.height).round(2))
        means.append({"table": table, "count": totals.height, "shares": dense(mean, bins, "share", 0)})
        # An idle device says as much as a busy one.
        shown = totals.sort("busy", "host", "device")
        if shown.height > _MOST_LANES:
            shown = pl.concat([shown.head(_MOST_LANES // 2), shown.tail(_MOST_LANES // 2)])
            notes.append(text.left_out(shown.height, totals.height, f"{table}s"))
        own = own.join(shown, on=["host", "device"], how="semi", nulls_equal=True).sort("host", "device")
        for (host, device), lane in own.group_by("host", "device", maintain_order=True):
            name = names.get((host, device)) or advice_wording.device(host, device)
            name = text.name(name) if table == "device" else f"Calls on {text.label(host)}"
            lanes.append({"name": name, "shares": dense(lane.with_columns(share.round(1)), bins, "share", 0)})
    if notes:
        notes.append("The rows are the busiest and the idlest; the means above cover all.")
    return {
        **time_axis(bins, origin),
        "means": means,
        "lanes": lanes,
        "note": " ".join(notes),
        "isEmpty": not means,
    }


def _histograms(rows: pl.DataFrame, table: str) -> Plot:
    names = rows.sort("bin").group_by("name").agg("bin", "count", pl.col("total").sum())
    shown = names.sort("total", "name", descending=[True, False]).head(_MOST_HISTOGRAMS)
    return {
        "table": table,
        "names": [
            {"name": text.name(name), "bins": bins, "counts": counts}
            for name, bins, counts, _ in shown.iter_rows()
        ],
        "note": text.left_out(shown.height, names.height, "names, those with the least time"),
    }


def _bandwidth(rates: pl.DataFrame, copies: int) -> Plot:
    size = pl.col("bytes")
    directions = (
        rates.sort("bin")
        .group_by("direction")
        .agg(
            "copies",
            pl.col("slowest", "fastest").round_sig_figs(4),
            size=(size / pl.col("copies")).round(),
            rate=(size / pl.col("time")).round_sig_figs(4),
            moved=size.sum(),
        )
        .sort("moved", "direction", descending=[True, False])
    )
    shown = directions.head(_MOST_DIRECTIONS).iter_rows(named=True)
    notes = [
        text.left_out(_MOST_DIRECTIONS, directions.height, "directions, those with the fewest bytes"),
        text.left_out(int(rates["copies"].sum()), copies, "copies, whose size or time is unknown or zero"),
    ]
    return {
        "directions": [each | {"direction": text.label(each["direction"])} for each in shown],
        "note": " ".join(filter(None, notes)),
        "isEmpty": rates.is_empty(),
    }
