"""Which MPI ranks made the others wait, as ``--by-rank`` shows it."""

from __future__ import annotations

from typing import Any

import polars as pl

from thapi_py.analysis.mpi.results import Blame, RankBlame
from thapi_py.base import units
from thapi_py.tables.mpi import WAIT_KINDS
from thapi_py.views.tally.text import heading
from thapi_py.views.text.fitting import Fitted, fitted

_MOST_RANKS = 16
_HEADS = [
    "Rank",
    "Cost to others",
    "Cost(%)",
    "Late sender",
    "Late receiver",
    "Collective",
    "Own waits",
    "Net cost",
]
_DROPPABLE = [
    _HEADS.index(each) for each in ("Cost(%)", "Own waits", "Late receiver", "Late sender", "Collective")
]


def as_text(blame: Blame | None, width: int | None = None) -> Fitted:
    if not blame or not blame.ranks:
        return Fitted([], [])
    whole, rest = _summed(blame.ranks), blame.ranks[_MOST_RANKS:]

    def cells(name: object, row: RankBlame) -> list[str]:
        times = (
            row.late_sender,
            row.late_receiver,
            row.collective,
            row.waited,
            max(0, row.caused - row.waited),
        )
        share = f"{100 * row.caused / whole.caused:.2f}%" if whole.caused else ""
        return [str(name), units.time(row.caused), share, *map(units.time, times)]

    rows = [_HEADS, *(cells(each.rank, each) for each in blame.ranks[:_MOST_RANKS])]
    rows += [cells(f"({len(rest):,} others)", _summed(rest))] if rest else []
    table = fitted([*rows, cells("Total", whole)], width, None, _DROPPABLE, hidden_in_last=[len(_HEADS) - 1])
    items = ["Ranks that made others wait in MPI"]
    items += ["Estimated from a sample"] if blame.is_estimate else []
    items += [f"Clock error {units.time(blame.clock_error)}"] if blame.clock_error else []
    return Fitted([*heading(items, width), "", *table.lines, ""], table.dropped)


def _summed(rows: list[RankBlame]) -> RankBlame:
    return RankBlame(*map(sum, zip(*rows, strict=True)))


def as_json(blame: Blame) -> dict[str, Any]:
    return {
        "ranks": [each._asdict() | {"caused": each.caused} for each in blame.ranks],
        "is_estimate": blame.is_estimate,
        "clock_error": blame.clock_error,
    }


def as_rows(blame: Blame) -> pl.DataFrame:
    """Returns the CSV's lines: one for each rank and kind of wait that it caused."""
    section = "estimated_blame" if blame.is_estimate else "blame"
    rows = [
        (section, kind, "ns", time, str(each.rank))
        for each in blame.ranks
        for kind in WAIT_KINDS
        if (time := getattr(each, kind))
    ]
    texts = dict.fromkeys(["section", "name", "unit"], pl.String)
    return pl.DataFrame(rows, {**texts, "total": pl.Int128, "slowest": pl.String}, orient="row")
