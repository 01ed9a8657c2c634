"""Estimates pt_act, the activity of Spyre's matrix units, from its power. The curves suit no other device."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from thapi_py.base.errors import ThapiError
from thapi_py.base.json_file import read_object

SIGNATURE = "thapi pt_act model"
_FORMAT = 1
_LARGEST = 10**6


class Curve(NamedTuple):
    """Activity in percent, of the watts above idle: a line below ``threshold``, and from there a logistic."""

    threshold: float
    intercept: float
    slope: float
    base: float
    rise: float
    steepness: float
    midpoint: float

    def at(self, above_idle: float) -> float:
        watts = max(0.0, above_idle)
        if watts < self.threshold:
            percent = self.intercept + self.slope * watts
        else:  # exp would overflow far from the midpoint
            percent = (
                self.base + self.rise * (1 + math.tanh(self.steepness * (watts - self.midpoint) / 2)) / 2
            )
        return min(max(percent, 0.0), 100.0)


class ActivityModel(NamedTuple):
    idle_power: float
    curve: Curve
    truncates: bool = False  # to whole percent, as aiu-smi does

    def from_power(self, watts: float) -> float:
        percent = self.curve.at(watts - self.idle_power)
        return int(round(percent, 2)) if self.truncates else percent


SHIPPED = {  # IBM's fits
    "decoder": ActivityModel(20.0, Curve(15, 0.2977, -0.0099, 68.4298, 16.0466, 1.21865, 53.1163), True),
    "encoder": ActivityModel(20.0, Curve(23, 2.64, 1.76, 58.78781248, 4.1989422, 5, 26.26734353), True),
}


def as_json(model: ActivityModel, fit: Mapping[str, object]) -> str:
    """Returns the text of a model's file. ``fit`` says how good it is, and is not read back."""
    head = {"kind": SIGNATURE, "format": _FORMAT, "idle_power": model.idle_power}
    return json.dumps({**head, "curve": model.curve._asdict(), "fit": fit}, indent=2) + "\n"


def load(path: Path) -> ActivityModel:
    kind = "a model from `thapi fit-pt-act`"
    saved = read_object(path, kind)
    if saved.get("kind") != SIGNATURE:
        raise ThapiError(f"{path} is not {kind}")
    if saved.get("format") != _FORMAT:
        raise ThapiError(
            f"{path} is not in the format that this release reads; upgrade thapi-py, or fit it again"
        )

    def number(values: object, key: str, least: int = -_LARGEST) -> float:
        value = values.get(key) if isinstance(values, dict) else None
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= _LARGEST:
            raise ThapiError(f"{path}: {key} must be a number from {least} to {_LARGEST}")
        return float(value)

    curve = Curve(*(number(saved.get("curve"), key) for key in Curve._fields))
    return ActivityModel(number(saved, "idle_power", 0), curve)
