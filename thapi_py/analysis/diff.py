"""Compares the tallies of two runs, row by row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.tables.totals import TotalKind

_TABLES = (TotalKind.HOST, TotalKind.DEVICE, TotalKind.TRAFFIC)


class Change(NamedTuple):
    name: str
    a: Row | None
    b: Row | None

    @property
    def is_received(self) -> bool:
        """Whether it is a row of MPI's receives, which the total leaves out."""
        return any(row.is_received for row in (self.a, self.b) if row)

    @property
    def amount(self) -> int:
        return (self.b.total if self.b else 0) - (self.a.total if self.a else 0)

    @property
    def percent(self) -> Fraction | None:
        """The change as a percentage of A's total, or None if A has none."""
        return Fraction(100 * self.amount, self.a.total) if self.a and self.a.total else None

    @property
    def state(self) -> str:
        if self.a is None or self.b is None:
            return "new" if self.b else "vanished"
        is_same = (self.a.total, self.a.calls, self.a.errors) == (self.b.total, self.b.calls, self.b.errors)
        return "same" if is_same else "changed"

    def exceeds(self, limit: Fraction) -> bool:
        """Returns whether the growth exceeds ``limit`` percent. Any growth from zero does."""
        return self.amount > 0 if self.percent is None else self.percent > limit


@dataclass(frozen=True)
class Comparison:
    table: TotalKind
    level: int | None
    backends: list[str]
    unit: str
    is_self_time: bool
    rows: list[Change]  # the largest change first, up or down
    total: Change


def compare(a: Sequence[Section], b: Sequence[Section]) -> list[Comparison]:
    before, after = (
        {(each.table, each.level): each for each in run if each.table in _TABLES} for run in (a, b)
    )
    keys = sorted(before | after, key=lambda key: (_TABLES.index(key[0]), -(key[1] or 0)))
    return [_compared(before.get(key), after.get(key)) for key in keys]


def _compared(a: Section | None, b: Section | None) -> Comparison:
    before, after = ({row.name: row for row in each.rows} if each else {} for each in (a, b))
    rows = [Change(name, before.get(name), after.get(name)) for name in before | after]
    present = [each for each in (a, b) if each]
    return Comparison(
        present[0].table,
        present[0].level,
        sorted({name for each in present for name in each.backends}),
        present[0].unit,
        present[0].is_self_time,
        sorted(rows, key=lambda row: (-abs(row.amount), row.name)),
        Change("Total", a.total if a else None, b.total if b else None),
    )


def over(sections: Sequence[Comparison], limit: Fraction, rows: bool) -> Iterator[tuple[Comparison, Change]]:
    """Yields the totals that grew by more than ``limit`` percent.

    With ``rows``, it also yields such rows, if both runs have them.
    """
    for section in sections:
        shared = [row for row in section.rows if rows and row.a and row.b]
        yield from ((section, each) for each in (section.total, *shared) if each.exceeds(limit))
