"""Finds the idle power of samples, and splits them into jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from thapi_py.modelling.pt_act.samples import BUSY, IDLE, Flags, Floats, Indices, Samples

_SHORT_PAUSE, _LONG_PAUSE = 5, 20  # samples


class Jobs(NamedTuple):
    names: list[str]
    of_sample: Indices


def idle_power(power: Floats, activity: Floats) -> float:
    """Returns the lowest power at which inactive samples gather or, if they do not, the low end of them.

    Their median would be too high: copies and vector work draw power while the matrix units rest.
    """
    inactive = np.sort(power[activity <= IDLE])
    low_end = float(np.quantile(inactive, 0.02))
    for radius in (low_end / 20, low_end / 10, low_end / 5):  # for ever noisier sensors
        centre = _lowest_cluster(inactive, radius)
        there, above = ((abs(power - each) <= radius).sum() for each in (centre, centre + 3 * radius))
        if there > 2 * above:
            return centre
    return low_end


def _lowest_cluster(ordered: Floats, radius: float) -> float:
    """Starts at the first value with many others near it, and moves to their middle."""

    def near(watts: Floats) -> tuple[Indices, Indices]:
        return ordered.searchsorted(watts - radius), ordered.searchsorted(watts + radius, "right")

    first, end = near(ordered)
    centre = ordered[np.argmax(end - first >= (end - first).max() / 5)]
    for _ in range(100):
        first, end = near(centre)
        centre = (ordered[(first + end - 1) // 2] + ordered[(first + end) // 2]) / 2
    return float(centre)


def split(recordings: Sequence[Samples], idle: float) -> Jobs:
    """Numbers the jobs of all recordings. Devices of one file that ran the same job share its number."""
    indices: dict[tuple[str, str], int] = {}
    parts = []
    for each in recordings:
        own = _between_pauses(each, idle) if each.jobs is None else each.jobs
        present, positions = np.unique(own, return_inverse=True)
        names = [each.job_names[job] if each.job_names else f"job {job + 1}" for job in present]
        numbers = [indices.setdefault((each.source, name), len(indices)) for name in names]
        parts.append(np.array(numbers, np.intp)[positions])
    has_several = len({source for source, _ in indices}) > 1
    return Jobs(
        [f"{name} of {source}" if has_several else name for source, name in indices], np.concatenate(parts)
    )


def _between_pauses(samples: Samples, idle: float) -> Indices:
    """A pause is near idle power, unlike a gap between kernels. A job has the pause that follows it."""
    power, activity = (
        ndimage.median_filter(each, _SHORT_PAUSE) for each in (samples.power, samples.activity)
    )
    is_paused = lasting((power <= 1.15 * idle) & (activity < BUSY), _SHORT_PAUSE)
    is_paused |= lasting((power <= 1.5 * idle) & (activity <= IDLE), _LONG_PAUSE)  # a warm card draws more
    stretch = np.cumsum(np.diff(is_paused.astype(np.intp), prepend=0) < 0)
    # A job must rise well above a pause, or noise at that border would begin one.
    has_work = np.bincount(stretch, (activity >= BUSY) & (power > 1.25 * idle)) > 0
    jobs: Indices = np.maximum(np.cumsum(has_work) - 1, 0)
    return jobs[stretch]


def lasting(is_so: Flags, count: int) -> Flags:
    """Keeps only the runs of at least ``count`` in a row."""
    return ndimage.binary_opening(is_so, np.ones(count, np.bool_))
