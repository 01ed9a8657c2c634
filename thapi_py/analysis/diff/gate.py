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
    section: Comparison | None = None  # None for the elapsed time
    change: Change | None = None

    @property
    def is_beyond_noise(self) -> bool:
        return self.measure.is_beyond_noise(self.confidence)


def growths(elapsed: Elapsed | None, sections: Sequence[Comparison], gate: Gate) -> Iterator[Growth]:
    if elapsed and elapsed.wall.exceeds(gate.limit):
        yield Growth(elapsed.wall, CONFIDENCE)
    elapsed = None if elapsed and elapsed.has_pauses else elapsed
    times = [each for each in sections if each.table != TotalKind.TRAFFIC]
    whole = (
        elapsed.wall.a if elapsed else max((each.total.total.a / each.workers for each in times), default=0)
    )
    least = whole * gate.limit / 100 * _LEAST_PART

    judged: list[tuple[Measure, Comparison, Change]] = []
    large = 0
    for section in sections:
        is_time = section.table != TotalKind.TRAFFIC
        shared = [row for row in section.rows if gate.each_row and row.in_a and row.in_b]
        asked = [section.total, *shared]
        if gate.calls and is_time:
            judged += [(each.calls, section, each) for each in asked]
        if gate.each_row if is_time else gate.bytes:
            judged += [(each.total, section, each) for each in asked]
        elif is_time:
            rows = [each for each in (section.total, *section.rows) if each.total.b > least * section.workers]
            mattering = [each for each in rows if _matters(each, section, elapsed, least)]
            judged += [(each.total, section, each) for each in mattering]
            large += len(rows) - len(mattering)

    # The rows share the chance of a false alarm that the elapsed time has alone (Bonferroni's correction).
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(judged) + large)
    for measure, section, change in judged:
        if measure.exceeds(gate.limit):
            yield Growth(measure, confidence, section, change)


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
