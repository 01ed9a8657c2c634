"""Makes a model of pt_act from samples, and measures its error on jobs that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.pt_act import fit, jobs
from thapi_py.modelling.pt_act.samples import BUSY, IDLE, Floats, Indices, Samples
from thapi_py.telemetry.spyre_activity import SHIPPED, ActivityModel

_FEWEST, _FEWEST_IDLE, _FEWEST_BUSY = 50, 5, 20
_FOLDS, _PARTS = 5, 20
_LEAST_EXPLAINED = 0.1


class Unfit(ThapiError):
    """The samples cannot give a model."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"no model: {reason}")


class Error(NamedTuple):
    """Of the estimate less the measurement, in points of percent."""

    samples: int
    mean_absolute: float
    rms: float
    bias: float


@dataclass(frozen=True)
class Training:
    model: ActivityModel
    power: Floats
    activity: Floats
    job_count: int
    # Each sample's estimate by a model made without its job, or NaN if the other jobs gave none.
    held_out_estimates: Floats
    holds_out_jobs: bool  # or else parts of the samples, since too few jobs were found
    held_out: Error | None
    by_job: list[tuple[str, Error]]
    fitted: Error
    shipped: dict[str, Error]
    gaps: list[tuple[float, float]]  # wide ranges of power without samples


def train(recordings: Sequence[Samples], idle_power: float | None) -> Training:
    """``idle_power`` is the user's, and is otherwise found."""
    power = np.concatenate([each.power for each in recordings])
    activity = np.concatenate([each.activity for each in recordings])
    model = _model(power, activity, idle_power)
    fitted = _error(fit.predicted(model, power) - activity)
    if fitted.rms**2 > (1 - _LEAST_EXPLAINED) * activity.var():
        raise Unfit("the activity does not follow the power; check that both are of one device and one time")

    found = jobs.split([each for each in recordings if len(each.power)], model.idle_power)
    estimates = _cross_validated(power, activity, found.of_sample, idle_power)
    holds_out_jobs = not np.isnan(estimates).all()
    if not holds_out_jobs:
        estimates = _cross_validated(
            power, activity, np.arange(len(power)) * _PARTS // len(power), idle_power
        )
    misses = estimates - activity
    of_jobs = np.split(misses[found.of_sample.argsort()], np.bincount(found.of_sample).cumsum()[:-1])
    known = misses[~np.isnan(misses)]
    return Training(
        model,
        power,
        activity,
        len(found.names),
        estimates,
        holds_out_jobs,
        _error(known) if len(known) else None,
        [
            (name, _error(each))
            for name, each in zip(found.names, of_jobs, strict=True)
            if holds_out_jobs and not np.isnan(each).any()
        ],
        fitted,
        {name: _error(fit.predicted(each, power) - activity) for name, each in SHIPPED.items()},
        _gaps(power, model.idle_power),
    )


def _checked_idle_power(power: Floats, activity: Floats, share: float) -> float:
    """Raises Unfit if the samples cannot give a model. ``share`` lowers the least numbers, for a part."""
    idle, busy = power[activity <= IDLE], power[activity >= BUSY]
    if len(power) < share * _FEWEST:
        raise Unfit(f"{len(power)} samples are too few; it takes {_FEWEST}")
    if len(busy) < share * _FEWEST_BUSY:
        fractions = "; if it is a fraction, multiply it by 100" if 0.1 < activity.max() <= 1.1 else ""
        raise Unfit(
            f"there is no busy stretch: {len(busy)} samples have an activity of {BUSY}% or more, "
            f"and it takes {_FEWEST_BUSY}{fractions}"
        )
    if len(idle) < share * _FEWEST_IDLE:
        raise Unfit(
            f"there is no idle stretch: {len(idle)} samples have an activity of {IDLE}% or less, "
            f"and it takes {_FEWEST_IDLE}; also record the time before or between jobs"
        )
    if len(busy) < len(power) / 50 and not jobs.lasting(activity >= BUSY, 3).any():
        raise Unfit(f"there is no busy stretch: the {len(busy)} busy samples are only scattered spikes")
    # Noise alone carries some samples of an idle device past BUSY, and some of a busy one below IDLE.
    if np.median(busy) < 1.1 * (lowest := jobs.idle_power(power, activity)):
        raise Unfit(
            f"there is no idle stretch or no busy one: the device draws {lowest:.1f} W when it is inactive, "
            f"and {np.median(busy):.1f} W when it is active"
        )
    if np.median(activity[power <= 1.05 * lowest]) >= BUSY:
        raise Unfit(
            f"there is no idle stretch: the device is mostly busy even at {lowest:.1f} W, its lowest power "
            "without activity; also record the time before or between jobs"
        )
    return lowest


def _model(power: Floats, activity: Floats, idle_power: float | None, share: float = 1) -> ActivityModel:
    found = _checked_idle_power(power, activity, share)
    idle = found if idle_power is None else idle_power
    if (power > idle).sum() < share * _FEWEST_BUSY:
        raise Unfit(f"hardly any sample is above the idle power of {idle:g} W")
    return ActivityModel(idle, fit.fitted(power - idle, activity))


def _error(misses: Floats) -> Error:
    return Error(
        len(misses), float(abs(misses).mean()), float(np.sqrt((misses**2).mean())), float(misses.mean())
    )


def _cross_validated(power: Floats, activity: Floats, groups: Indices, idle_power: float | None) -> Floats:
    estimates = np.full(len(power), np.nan)
    for fold in np.unique(groups % _FOLDS):
        is_held = groups % _FOLDS == fold
        try:
            model = _model(power[~is_held], activity[~is_held], idle_power, share=0.5)
        except Unfit:
            continue
        estimates[is_held] = fit.predicted(model, power[is_held])
    return estimates


def _gaps(power: Floats, idle: float) -> list[tuple[float, float]]:
    watts = np.unique(np.maximum(power, idle))
    wide = np.flatnonzero(np.diff(watts) > (watts[-1] - watts[0]) / 5)
    return [(float(watts[each]), float(watts[each + 1])) for each in wide]
