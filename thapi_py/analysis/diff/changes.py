"""Matches the rows of the runs' tallies, and finds the time that leads the comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thapi_py.analysis.diff.measure import Measure
from thapi_py.analysis.diff.runs import Run
from thapi_py.analysis.tally import Tally
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.base.filters import Filters
from thapi_py.tables.totals import TotalKind

_TABLES = (TotalKind.HOST, TotalKind.DEVICE, TotalKind.TRAFFIC)


class Change(NamedTuple):
    """A run that lacks the row counts as 0 in its side's mean."""

    name: str
    total: Measure
    calls: Measure
    errors: Measure
    in_a: bool  # whether any run of that side has the row
    in_b: bool
    is_received: bool  # it is a row of MPI's receives, which the total leaves out

    @property
    def state(self) -> str:
        if not (self.in_a and self.in_b):
            return "new" if self.in_b else "vanished"
        return "changed" if self.total.amount or self.calls.amount or self.errors.amount else "same"


@dataclass(frozen=True)
class Comparison:
    table: TotalKind
    level: int | None
    backends: list[str]
    unit: str
    is_self_time: bool
    rows: list[Change]  # the largest change first, up or down
    total: Change
    workers: int  # the processes or devices whose times the section adds up


class Elapsed(NamedTuple):
    """In nanoseconds. With ``region``, the wall time is the region's, and there is no other."""

    wall: Measure
    cpu: Measure | None = None
    outside_calls: Measure | None = None
    region: str | None = None
    has_pauses: bool = False  # it covers more of the run than the rows do


def sections(before: Sequence[Tally], after: Sequence[Tally]) -> list[Comparison]:
    runs = [
        {(each.table, each.level): each for each in run.sections if each.table in _TABLES}
        for run in (*before, *after)
    ]
    keys = {key for run in runs for key in run}
    return [
        _compared([run.get(key) for run in runs], len(before))
        for key in sorted(keys, key=lambda key: (_TABLES.index(key[0]), -(key[1] or 0)))
    ]


def _compared(runs: Sequence[Section | None], count_a: int) -> Comparison:
    by_name = [{row.name: row for row in each.rows} if each else {} for each in runs]
    names = {name for rows in by_name for name in rows}
    rows = [_change(name, [each.get(name) for each in by_name], count_a) for name in names]
    present = [each for each in runs if each]
    first = present[0]
    worker = "device" if first.table == TotalKind.DEVICE else "pid"
    return Comparison(
        first.table,
        first.level,
        sorted({name for each in present for name in each.backends}),
        first.unit,
        first.is_self_time,
        sorted(rows, key=lambda row: (-abs(float(row.total.amount)), row.name)),
        _change("Total", [each.total if each else None for each in runs], count_a),
        max((each.counts or {})[worker] for each in present),
    )


def _change(name: str, rows: Sequence[Row | None], count_a: int) -> Change:
    def measure(field: str) -> Measure:
        values = [getattr(row, field, 0) for row in rows]
        return Measure(values[:count_a], values[count_a:])

    return Change(
        name,
        measure("total"),
        measure("calls"),
        measure("errors"),
        any(rows[:count_a]),
        any(rows[count_a:]),
        any(row.is_received for row in rows if row),
    )


def elapsed(before: Sequence[Run], after: Sequence[Run], filters: Filters) -> Elapsed | None:
    """Returns None if a run lacks the time: an older trace does, and so does a range of time."""

    def measure(values: Sequence[int | None]) -> Measure | None:
        known = [each for each in values if each is not None]
        return Measure(known[: len(before)], known[len(before) :]) if len(known) == len(values) else None

    runs = [*before, *after]
    has_pauses = any(each.tally.starts for each in runs)
    if filters.region is not None:
        wall = measure([each.in_region for each in runs])
        return Elapsed(wall, region=filters.region, has_pauses=has_pauses) if wall else None
    wall, cpu, outside = (
        measure([getattr(each.tally.run, field, None) for each in runs])
        for field in ("elapsed", "cpu", "outside_calls")
    )
    return Elapsed(wall, cpu, outside, has_pauses=has_pauses) if wall and not filters else None
