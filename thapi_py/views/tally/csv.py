"""The tally as CSV: a line for each row, and none for totals, so that a column can be summed."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from thapi_py.analysis.mpi.results import Blame
from thapi_py.analysis.tally.options import TallyOptions
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.views.tally import blame as tally_blame
from thapi_py.views.text import csv_text

_SECTION = {"section": pl.String, "level": pl.Int64, "backends": pl.String}
_SCOPE = {"host": pl.String, "pid": pl.Int64, "tid": pl.Int64, "device": pl.UInt64, "subdevice": pl.UInt64}
_ROW = {
    "name": pl.String,
    "unit": pl.String,
    "total": pl.Int128,
    **dict.fromkeys(["calls", "errors"], pl.Int64),
    "average": pl.Float64,
    **dict.fromkeys(["min", "max"], pl.Int64),
}
_BY_RANK = {
    "ranks": pl.Int64,
    "rank_min": pl.Int128,
    "rank_mean": pl.Float64,
    "rank_max": pl.Int128,
    "slowest": pl.String,
}
# The tally's own `device` and `min` are integers.
_TELEMETRY = {"device": "sampled_device", "metric": "name", "mean": "average", "min": "low"}


def render(
    sections: Sequence[Section],
    options: TallyOptions,
    for_terminal: bool,
    telemetry: pl.DataFrame | None = None,
    blame: Blame | None = None,
) -> str:
    return csv_text.render(frame(sections, options, telemetry, blame), for_terminal=for_terminal)


def frame(
    sections: Sequence[Section], options: TallyOptions, telemetry: pl.DataFrame | None, blame: Blame | None
) -> pl.DataFrame:
    schema = pl.Schema(
        {
            **_SECTION,
            **(_SCOPE if options.per_thread else {}),
            **_ROW,
            **(_BY_RANK if options.by_rank else {}),
            **({"site": pl.String} if options.by_site else {}),
        }
    )
    rows = [_row(row, section) for section in sections for row in section.rows]
    table = pl.DataFrame(rows, schema)
    if blame:
        table = pl.concat([table, tally_blame.as_rows(blame)], how="diagonal")
    if telemetry is not None and telemetry.height:
        sampled = telemetry.rename(_TELEMETRY).with_columns(section=pl.lit("telemetry"))
        table = pl.concat([table, sampled], how="diagonal")
    return table


def _row(row: Row, section: Section) -> dict[str, object]:
    successes = row.calls - row.errors
    values = {
        "section": row.direction if row.is_received else section.table,
        "level": section.level,
        "backends": " ".join(section.backends) or None,
        **(section.scope or {}),
        **row._asdict(),
        "name": row.name_alone,
        "unit": section.unit,
        "average": row.total / successes if successes else None,
    }
    del values["by_rank"], values["direction"]
    if each := row.by_rank:
        values |= zip(_BY_RANK, (*each[:-1], str(each.slowest)), strict=True)
    return values
