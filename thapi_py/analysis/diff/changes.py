"""Matches the rows of the runs' tallies, and finds the time that leads the comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from thapi_py.analysis.diff.measure import Measure
from thapi_py.analysis.tally import Tally, TallyOptions
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.registry import MARKERS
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
    """In nanoseconds. With ``region``, the wall time is a thread's mean time in it, and there is no other."""

    wall: Measure
    cpu: Measure | None = None
    outside_calls: Measure | None = None
    region: str | None = None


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


def elapsed(before: Sequence[Tally], after: Sequence[Tally], options: TallyOptions) -> Elapsed | None:
    """Returns None if a run lacks the time: an older trace does, and so does a range of time."""

    def measure(values: Sequence[int | None]) -> Measure | None:
        known = [each for each in values if each is not None]
        return Measure(known[: len(before)], known[len(before) :]) if len(known) == len(values) else None

    runs = [*before, *after]
    if (region := options.filters.region) is not None:
        wall = measure([_time_in(region, run) for run in runs])
        return Elapsed(wall, region=region) if wall else None
    wall, cpu, outside = (
        measure([getattr(each.run, field, None) for each in runs])
        for field in ("elapsed", "cpu", "outside_calls")
    )
    return Elapsed(wall, cpu, outside) if wall and not options.filters else None


def _time_in(region: str, run: Tally) -> int | None:
    for section in run.sections:
        if section.table == TotalKind.HOST and not section.is_self_time and {*section.backends} & {*MARKERS}:
            for row in section.rows:
                if row.name == region:
                    return row.total // (section.counts or {})["tid"]
    return None
