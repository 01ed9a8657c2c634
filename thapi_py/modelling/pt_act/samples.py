"""Pairs of power and measured activity, and what counts as idle and as busy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]
Indices = npt.NDArray[np.intp]

IDLE = 5  # percent. Not 0, since the shipped encoder's curve begins at 2.64 and measurements have noise
BUSY = 10
_WINDOW = 1000  # microseconds, as IBM's own fits have
_MOST_REPEATS = 50


@dataclass(frozen=True)
class Samples:
    """Of one device, in order of time."""

    source: str
    power: Floats
    activity: Floats
    # Where the file names its jobs: their names, and each sample's index into those.
    job_names: tuple[str, ...] = ()
    jobs: Indices | None = None
    left_out: int = 0  # for want of a power or an activity


class Steps(NamedTuple):
    """A counter, whose value holds from its time to the next. Times are microseconds, in order."""

    times: Floats
    values: Floats

    def integral(self, until: Floats) -> Floats:
        """The counter is 0 before its first time."""
        times = np.append(self.times, max(self.times[-1], until[-1]))
        sums = np.append(0, np.cumsum(np.diff(times) * self.values))
        return np.asarray(np.interp(until, times, sums))


def resampled(power: Steps, activity: Steps) -> tuple[Floats, Floats, Floats]:
    """Returns the middle, mean power and mean activity of windows. A power is 0 where it was not read.

    A power is a mean until the next reading, so a window holds whole readings: about 1 ms of them.
    """
    is_read = power.values > 0
    is_first = np.diff(power.times // _WINDOW, prepend=-np.inf) > 0
    is_long = np.diff(power.times, append=np.inf) >= _WINDOW
    changes = np.diff(is_read, prepend=is_read[0])
    edges = np.unique(power.times[is_first | is_long | changes])
    lengths = np.diff(edges)
    watts, percent = (np.diff(each.integral(edges)) / lengths for each in (power, activity))
    # The whole pause between two jobs may be one reading, and must still count as a stretch.
    repeats = np.where(percent <= IDLE, np.clip(lengths // _WINDOW, 1, _MOST_REPEATS), 1).astype(np.intp)
    return (edges[:-1] + lengths / 2).repeat(repeats), watts.repeat(repeats), percent.repeat(repeats)


def usable(
    source: str, power: Floats, activity: Floats, job_names: tuple[str, ...] = (), jobs: Indices | None = None
) -> Samples:
    """Leaves out what lacks a value. IBM's tools write 0 W for a power that they could not read."""
    kept = (power > 0) & ~np.isnan(activity)
    own = None if jobs is None else jobs[kept]
    return Samples(source, power[kept], activity[kept], job_names, own, int((~kept).sum()))


# An estimate of activity may pass 0 or 100 by its noise. Far beyond, the column is something else.
RANGES = {"power": (0, 10_000, "a power in watts"), "activity": (-50, 150, "an activity in percent")}
