"""The tally as one line of JSON, in upstream's layout."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from thapi_py.analysis.mpi.results import Blame
from thapi_py.analysis.tally.elapsed import Run
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.views.tally import blame as tally_blame
from thapi_py.views.tally.text import SCOPE_LABELS

_NO_MINIMUM = 2**64 - 1  # upstream's, for a row in which every call failed
# A row may be called Total too. Each name of this form gets one more pair, so no two rows share a key.
_LIKE_TOTAL = re.compile(r"Total(\(\))*")


def render(
    sections: Sequence[Section],
    metadata: Sequence[str] | None,
    telemetry: pl.DataFrame | None = None,
    timers: pl.DataFrame | None = None,
    run: Run | None = None,
    blame: Blame | None = None,
) -> str:
    document: dict[str, Any] = {"units": {"size": "bytes", "time": "ns"}}
    if metadata is not None:
        document["metadata"] = list(metadata)
    if run:
        document["run"] = run._asdict()
    if blame:
        document["blame"] = tally_blame.as_json(blame)
    if any(section.is_self_time for section in sections):
        document["self_time"] = True
    if telemetry is not None and telemetry.height:
        document["telemetry"] = telemetry.to_dicts()
    if timers is not None and (used := timers.filter("used")).height:
        choice = ("backend", "timer", "detail")
        counted = used.group_by(choice).agg(processes=pl.struct("host", "pid").n_unique())
        document["timers"] = counted.sort(choice).to_dicts()
    for section in sections:
        if section.level is None:
            parent, key = document, str(section.table)
        else:
            parent, key = document.setdefault(section.table, {}), str(section.level)
        block: dict[str, Any] = {"data": _data(section)}
        if section.sent is not None:
            block |= {"sent": section.sent, "received": section.received}
        if section.scope is None:
            parent[key] = block
        else:
            scope = {SCOPE_LABELS[name]: value or 0 for name, value in section.scope.items()}
            parent.setdefault(key, []).append(block | scope)
    return json.dumps(document, sort_keys=True, separators=(",", ":")) + "\n"


def _data(section: Section) -> dict[str, dict[str, Any]]:
    data = {row.name + ("()" if _LIKE_TOTAL.fullmatch(row.name) else ""): _row(row) for row in section.rows}
    return data | {"Total": _row(section.total)}


def _row(row: Row) -> dict[str, Any]:
    minimum = _NO_MINIMUM if row.min is None and row.calls else row.min or 0
    values: dict[str, Any] = {"call": row.calls, "max": row.max or 0, "min": minimum, "time": row.total}
    if row.site:
        values |= {"name": row.name_alone, "site": row.site}
    if row.direction:
        values["direction"] = row.direction
    if row.by_rank:
        values["by_rank"] = row.by_rank._asdict()
    return values | {"error": row.errors} if row.errors else values
