"""A comparison as JSON, and as the frame that the CSV and Python share."""

from __future__ import annotations

import json

import polars as pl

from thapi_py.analysis.diff import Diff
from thapi_py.analysis.diff.changes import Change
from thapi_py.analysis.diff.measure import Measure
from thapi_py.tables.totals import TotalKind
from thapi_py.views.diff import text


def as_json(diff: Diff) -> str:
    blocks = [
        {
            "section": each.table,
            "level": each.level,
            "backends": each.backends,
            "unit": each.unit,
            "self_time": each.is_self_time,
            "rows": [_row(row) | ({"direction": "received"} if row.is_received else {}) for row in each.rows],
            "total": _row(each.total),
        }
        for each in diff.sections
    ]
    verdict = diff.verdict
    whole = {
        "elapsed": _elapsed(diff) or None,
        "runs_a": diff.counts[0],
        "runs_b": diff.counts[1],
        "gate": verdict
        and {
            "passed": verdict.passed,
            "reasons": text.reasons(diff, verdict),
            "doubts": text.doubts(diff, verdict),
        },
        "warnings": diff.warnings,
        "sections": blocks,
    }
    return json.dumps(whole, separators=(",", ":")) + "\n"


def frame(diff: Diff) -> pl.DataFrame:
    rows = [
        {"section": "elapsed", "name": name, "unit": "ns"} | each for name, each in _elapsed(diff).items()
    ]
    rows += [
        {"section": each.table, "level": each.level, "backends": " ".join(each.backends) or None}
        | {"unit": each.unit, **_row(row)}
        | ({"section": TotalKind.RECEIVED} if row.is_received else {})
        for each in diff.sections
        for row in each.rows
    ]
    columns = {
        "section": pl.String,
        "level": pl.Int64,
        **dict.fromkeys(["backends", "name", "state", "unit"], pl.String),
        **dict.fromkeys(["total_a", "total_b", "change"], pl.Int128),
        "percent": pl.Float64,
        **dict.fromkeys(
            ["calls_a", "calls_b", "errors_a", "errors_b"], pl.Float64 if diff.is_repeated else pl.Int64
        ),
        **dict.fromkeys(["percent_low", "percent_high"], pl.Float64),
    }
    return pl.DataFrame(rows, pl.Schema(columns))


def _elapsed(diff: Diff) -> dict[str, dict[str, object]]:
    names = ("wall", "cpu", "outside_calls")
    return {name: _totals(each) for name in names if (each := getattr(diff.elapsed, name, None))}


def _totals(measure: Measure) -> dict[str, object]:
    low, high = measure.interval() or (None, None)
    return {
        "change": round(measure.amount),
        "percent": None if measure.percent is None else float(measure.percent),
        "percent_low": low,
        "percent_high": high,
        "total_a": round(measure.a),
        "total_b": round(measure.b),
    }


def _row(change: Change) -> dict[str, object]:
    values = {"name": change.name, "state": change.state, **_totals(change.total)}
    for field, measure in (("calls", change.calls), ("errors", change.errors)):
        values |= {f"{field}_a": text.number(measure.a), f"{field}_b": text.number(measure.b)}
    absent = [side for side, is_there in (("a", change.in_a), ("b", change.in_b)) if not is_there]
    return values | {f"{field}_{side}": None for field in ("total", "calls", "errors") for side in absent}
