"""Decides whether B is a regression. docs/reference/diff.md gives the rules, and the reason for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from thapi_py.analysis.diff.changes import Change, Comparison, Elapsed
from thapi_py.analysis.diff.measure import CONFIDENCE, Measure
from thapi_py.tables.totals import TotalKind

_LEAST_PART = Fraction(1, 4)  # of the time that the limit allows the whole run to gain


@dataclass(frozen=True)
class Gate:
    limit: Fraction  # in percent
    each_row: bool = False
    bytes: bool = False
    calls: bool = False
    allow_losses: bool = False


class Growth(NamedTuple):
    """A quantity that grew by more than the limit."""

    measure: Measure
    confidence: float  # of the interval that tells it from noise
    is_beyond_noise: bool
    section: Comparison | None  # None for the elapsed time
    change: Change | None


def growths(elapsed: Elapsed | None, sections: Sequence[Comparison], gate: Gate) -> Iterator[Growth]:
    least = _whole(elapsed, sections) * gate.limit / 100 * _LEAST_PART
    judged: list[tuple[Measure, Comparison | None, Change | None]] = []
    excused = 0  # rows that are large enough to fail, and so count among the chances of a false alarm
    for section in sections:
        asked = [section.total, *(row for row in section.rows if gate.each_row and row.in_a and row.in_b)]
        if section.table == TotalKind.TRAFFIC:
            judged += [(each.total, section, each) for each in asked if gate.bytes]
            continue
        judged += [(each.calls, section, each) for each in asked if gate.calls]
        if not gate.each_row:
            large = [
                each for each in (section.total, *section.rows) if each.total.b > least * section.workers
            ]
            asked = [each for each in large if _matters(each, section, elapsed, least)]
            excused += len(large) - len(asked)
        judged += [(each.total, section, each) for each in asked]

    # The rows share the chance of a false alarm that the elapsed time has alone (Bonferroni's correction).
    of_rows = 1 - (1 - CONFIDENCE) / max(1, len(judged) + excused)
    for measure, place, change in [(elapsed.wall, None, None), *judged] if elapsed else judged:
        if measure.exceeds(gate.limit):
            confidence = of_rows if place else CONFIDENCE
            is_beyond_noise = measure.is_beyond_noise(confidence) or measure.is_apart(gate.limit)
            yield Growth(measure, confidence, is_beyond_noise, place, change)


def _whole(elapsed: Elapsed | None, sections: Sequence[Comparison]) -> Fraction:
    """Returns the time of A that a row's growth is weighed against."""

    def largest(table: TotalKind) -> Fraction:
        totals = (each.total.total.a / each.workers for each in sections if each.table == table)
        return max(totals, default=Fraction(0))

    on_host = elapsed.wall.a if elapsed and not elapsed.has_pauses else largest(TotalKind.HOST)
    # A region may end long before the kernels that it launched.
    return max(on_host, largest(TotalKind.DEVICE))


def _matters(change: Change, section: Comparison, elapsed: Elapsed | None, least: Fraction) -> bool:
    """Returns whether the run lost at least ``least`` nanoseconds to this row."""
    if min(change.total.amount, section.total.total.amount) <= least * section.workers:
        return False
    if not elapsed:
        return True
    if section.table == TotalKind.DEVICE:
        return elapsed.wall.amount > -least
    # A call that waits grows when the code before it gets faster, and a new region only names old time.
    return elapsed.wall.amount > max(least, change.total.amount / section.workers / 2)
