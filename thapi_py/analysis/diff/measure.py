"""One quantity in the runs of both sides: its change, and the noise of that change."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

CONFIDENCE = 0.95
_WIDEST = 20  # a factor of 500 million, which says as little as any larger one


@dataclass(frozen=True)
class Measure:
    before: Sequence[int]  # a value for each run
    after: Sequence[int]

    @functools.cached_property
    def a(self) -> Fraction:
        return Fraction(sum(self.before), len(self.before))

    @functools.cached_property
    def b(self) -> Fraction:
        return Fraction(sum(self.after), len(self.after))

    @functools.cached_property
    def amount(self) -> Fraction:
        return self.b - self.a

    @property
    def percent(self) -> Fraction | None:
        """The change as a percentage of A's mean, or None if that is zero."""
        return 100 * self.amount / self.a if self.a else None

    def exceeds(self, limit: Fraction) -> bool:
        """Returns whether the growth exceeds ``limit`` percent. Any growth from zero does."""
        return 100 * self.amount > limit * self.a

    def interval(self, confidence: float = CONFIDENCE) -> tuple[float, float] | None:
        """Returns the confidence interval of ``percent``. None with one run a side, or if a mean is zero."""
        if not (self.a and self.b) or (margin := self._margin(confidence)) is None:
            return None
        ratio, factor = self.b / self.a, Fraction(math.exp(min(margin, _WIDEST)))
        return float(100 * (ratio / factor - 1)), float(100 * (ratio * factor - 1))

    def is_beyond_noise(self, confidence: float = CONFIDENCE) -> bool:
        """Returns whether it grew by more than the runs' differences explain. It did if they are unknown."""
        if interval := self.interval(confidence):
            return interval[0] > 0
        return self.amount > 0 and (self._margin(confidence) or 0) < 1

    def is_apart(self, limit: Fraction) -> bool:
        """Returns whether each of B's runs exceeds each of A's by ``limit`` percent.

        One very slow run can widen the interval past zero. This needs five runs a side, which if they are
        alike fall in that order only 1 time in 252.
        """
        has_enough = min(len(self.before), len(self.after)) >= 5
        return has_enough and Measure([max(self.before)], [min(self.after)]).exceeds(limit)

    def _margin(self, confidence: float) -> float | None:
        """Returns half the width of Welch's interval for log(b / a), since noise grows with the time.

        A side of one run is taken to vary as the other side does.
        """
        sides = [each for each in (self.before, self.after) if len(each) > 1]
        if not sides:
            return None
        # The variance of each side's mean over that mean's square, and its degrees of freedom.
        parts = [
            (statistics.variance(each) * len(each) / (sum(each) ** 2 or 1), len(each) - 1) for each in sides
        ]
        if not (variance := sum(part for part, _ in parts)):
            return 0.0
        freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)
        if len(sides) == 1:
            variance *= len(sides[0]) + 1
        # Between whole degrees of freedom, log(t) is nearly linear in their inverse.
        whole = math.floor(round(freedom, 6))
        low, high = (students_t(confidence, each) for each in (whole, whole + 1))
        return low * math.pow(high / low, (whole + 1) * (1 - whole / freedom)) * math.sqrt(variance)


@functools.cache
def students_t(confidence: float, freedom: int) -> float:
    """Returns the t within which, on either side of 0, that share of Student's distribution lies.

    SciPy has this, but is too large a dependency for one function.
    """
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _share_within(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _share_within(angle: float, freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density is a power of the cosine, which integrates by parts."""
    sine, cosine = math.sin(angle), math.cos(angle)
    share, term = (angle * 2 / math.pi, sine * cosine * 2 / math.pi) if freedom % 2 else (0.0, sine)
    for degree in range(2 + freedom % 2, freedom + 1, 2):
        share += term
        term *= cosine**2 * (degree - 1) / degree
    return share
