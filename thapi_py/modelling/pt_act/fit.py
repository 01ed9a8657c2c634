"""Fits a curve's two pieces, and the threshold between them.

The curve may jump at the threshold, so its error has no gradient there and many local minima. A search over a
grid finds the start, and SciPy then refines each piece.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage, optimize, special

from thapi_py.modelling.pt_act.samples import Floats
from thapi_py.telemetry.spyre_activity import ActivityModel, Curve

_FEWEST_IN_PIECE = 5
_BINS = 200
_STEEPEST = 10.0  # per watt. Steeper is a step within the noise of any power sensor


def predicted(model: ActivityModel, power: Floats) -> Floats:
    curve, watts = model.curve, np.maximum(power - model.idle_power, 0)
    line, logistic = _line(curve[1:3], watts), _logistic(curve[3:], watts)
    return np.clip(np.where(watts < curve.threshold, line, logistic), 0, 100)


def _line(parameters: Sequence[float] | Floats, watts: Floats) -> Floats:
    intercept, slope = parameters
    return np.minimum(intercept + slope * watts, 100)


def _logistic(parameters: Sequence[float] | Floats, watts: Floats) -> Floats:
    base, rise, steepness, midpoint = parameters
    return base + rise * special.expit(steepness * (watts - midpoint))


def fitted(above_idle: Floats, activity: Floats) -> Curve:
    order = above_idle.argsort()
    watts, percent = np.maximum(above_idle[order], 0), activity[order]
    curve = _searched(*_binned(watts, percent))
    for _ in range(2):
        cut, threshold = _threshold(curve, watts, percent)
        line = _fitted_line(curve[1:3], watts[:cut], percent[:cut], threshold)
        curve = Curve(threshold, *line, *_fitted_logistic(curve[3:], watts[cut:], percent[cut:]))
    return curve._replace(threshold=_threshold(curve, watts, percent)[1])


def _binned(watts: Floats, percent: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns the power, median activity and size of bins.

    Noise in the power puts samples on the wrong side of a jump. Means would slope there; medians do not.
    """
    bins = np.minimum(watts / np.quantile(watts, 0.999).clip(1e-9) * _BINS, _BINS).astype(np.intp)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    spans = list(itertools.pairwise([*starts, len(watts)]))
    centres, medians = (np.array([np.median(each[a:b]) for a, b in spans]) for each in (watts, percent))
    return (
        centres,
        ndimage.median_filter(medians, 5, mode="nearest"),
        np.diff(starts, append=len(watts)) * 1.0,
    )


def _lines(shapes: Floats, percent: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Fits ``offset + factor * shape`` to each leading part of each row. Returns both, and the errors."""
    count = weights.cumsum()
    x, y, xx, xy, yy = (
        (weights * each).cumsum(-1) / count
        for each in (shapes, percent, shapes**2, shapes * percent, percent**2)
    )
    factor = (xy - x * y) / (xx - x * x + 1e-6)
    return y - factor * x, factor, count * (yy - y * y - factor * (xy - x * y))


def _searched(watts: Floats, percent: Floats, sizes: Floats) -> Curve:
    """Tries each threshold with each midpoint and steepness, for which the rest is linear."""
    weights = np.sqrt(sizes)  # so that a long plateau does not outweigh the rest
    midpoints = np.linspace(0, watts[-1], 100)
    shapes = np.array(list(itertools.product(np.geomspace(0.05, _STEEPEST, 9), midpoints)))
    logistics = special.expit(shapes[:, :1] * (watts - shapes[:, 1:]))
    intercepts, slopes, below = _lines(watts, percent, weights)
    bases, rises, above = (each[:, ::-1] for each in _lines(logistics[:, ::-1], percent[::-1], weights[::-1]))
    errors = np.where((bases > -1) & (rises > -1) & (rises < 101), above, 1e30) + np.append(1e30, below[:-1])
    shape, cut = np.unravel_index(errors.argmin(), errors.shape)
    line, logistic = (intercepts[cut - 1], slopes[cut - 1]), (bases[shape, cut], rises[shape, cut])
    return Curve(*map(float, (watts[cut], *line, *logistic, *shapes[shape])))


def _threshold(curve: Curve, watts: Floats, percent: Floats) -> tuple[int, float]:
    """Returns the number of samples below the best threshold for these pieces, and that threshold."""
    line, logistic = (
        np.clip(each, 0, 100) for each in (_line(curve[1:3], watts), _logistic(curve[3:], watts))
    )
    cuts = np.flatnonzero(np.diff(watts)) + 1
    allowed = cuts[(cuts >= _FEWEST_IN_PIECE) & (cuts <= len(watts) - _FEWEST_IN_PIECE)]
    cuts = allowed if len(allowed) else cuts
    cut = int(cuts[np.cumsum(abs(line - percent) - abs(logistic - percent))[cuts - 1].argmin()])
    return cut, float(watts[cut - 1] + watts[cut]) / 2


def _refined(
    piece: Callable[[Floats, Floats], Floats],
    start: Sequence[float],
    bounds: tuple[list[float], list[float]],
    watts: Floats,
    percent: Floats,
) -> list[float]:
    """Least squares, except that samples far outside the piece's own scatter count for little."""

    def misses(parameters: Floats) -> Floats:
        return piece(parameters, watts) - percent

    first = np.clip(start, *bounds)
    scatter = 1.4826 * float(np.median(abs(misses(first))))  # as a standard deviation
    found = optimize.least_squares(
        misses,
        first,
        bounds=bounds,
        loss="cauchy",
        f_scale=max(3 * scatter, 2),
        x_scale="jac",
        ftol=1e-6,
        max_nfev=50,
    )
    return [float(each) for each in found.x]


def _fitted_line(start: Sequence[float], watts: Floats, percent: Floats, threshold: float) -> list[float]:
    # Most of a recording may be pauses. Few of those count, or they would bend the line towards 0.
    paused = int(watts.searchsorted(threshold / 10))
    step = 1 + paused // max((len(watts) - paused) // 10, 10) if len(watts) - paused >= 20 else 1
    watts, percent = (np.append(each[:paused:step], each[paused:]) for each in (watts, percent))
    line = _refined(_line, start, ([-1000, -100], [1000, 100]), watts, percent)
    # Samples at idle alone give a slope that is mostly noise, and it would be extended to the threshold.
    noise, spread = np.std(_line(line, watts) - percent), np.std(watts) * np.sqrt(len(watts))
    if watts[-1] < threshold / 2 and abs(line[1]) * spread <= 4 * noise:
        return [float(np.mean(percent)), 0.0]
    return line


def _fitted_logistic(start: Sequence[float], watts: Floats, percent: Floats) -> list[float]:
    bounds = [0.0, 0.0, 0.01, -watts[-1]], [100.0, 100.0, _STEEPEST, 2 * watts[-1]]
    return _refined(_logistic, start, bounds, watts, percent)
