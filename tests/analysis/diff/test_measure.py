"""The confidence interval of a change."""

import math
import random

import pytest

from thapi_py.analysis.diff.measure import Measure, students_t

pytestmark = pytest.mark.quick

# From any printed table of Student's distribution, by degrees of freedom.
TABLE = {
    0.95: {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 8: 2.306, 30: 2.042, 100: 1.984},
    0.99: {1: 63.657, 2: 9.925, 5: 4.032, 8: 3.355, 20: 2.845},
}


@pytest.mark.parametrize("confidence", TABLE)
def test_students_t(confidence):
    assert {n: round(students_t(confidence, n), 3) for n in TABLE[confidence]} == TABLE[confidence]


def test_an_interval_worked_by_hand():
    """Both sides vary by 10% of their mean, which leaves 4 degrees of freedom."""
    factor = math.exp(2.776 * math.sqrt(2 * 0.1**2 / 3))
    expected = (100 * (2 / factor - 1), 100 * (2 * factor - 1))
    assert Measure([90, 100, 110], [180, 200, 220]).interval() == pytest.approx(expected, abs=0.05)


def test_degrees_of_freedom_need_not_be_whole():
    """The sides' variances are as 1 to 0.268, which gives 1.5 degrees, whose t is 6.017."""
    error = math.hypot(0.01, 0.005176)
    _, high = Measure([990_000, 1_010_000], [994_824, 1_005_176]).interval()
    assert 6.017 < math.log(1 + high / 100) / error < 6.2


@pytest.mark.parametrize("counts", [(5, 5), (3, 8), (1, 5), (5, 1)])
def test_the_interval_holds_the_true_change_19_times_in_20(counts):
    chance = random.Random(21)

    def side(mean, count):
        return [round(mean * chance.lognormvariate(0, 0.1)) for _ in range(count)]

    intervals = [Measure(side(10**9, counts[0]), side(13 * 10**8, counts[1])).interval() for _ in range(1000)]
    assert 930 <= sum(low < 30 < high for low, high in intervals) <= 980


@pytest.mark.parametrize(
    ("before", "after", "is_beyond"),
    [
        ([5], [6], True),
        ([5, 5], [6, 6], True),
        ([5, 5], [5, 5], False),
        ([6, 6], [0, 0], False),
        ([0, 0, 0], [99, 100, 101], True),
        ([0, 0, 0], [0, 0, 300], False),
        ([1, 10**30], [1, 10**31], False),
    ],
)
def test_without_noise_and_from_zero(before, after, is_beyond):
    assert Measure(before, after).is_beyond_noise(0.9999 if max(after) > 1000 else 0.95) == is_beyond
