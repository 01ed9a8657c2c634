"""Estimates Spyre's matrix unit activity from its power, by IBM's fits. They suit no other device."""

from __future__ import annotations

import math


def from_power(above_idle: float, llm_type: str) -> int:
    """Returns the activity in whole percent, as aiu-smi does."""
    watts = max(0.0, above_idle)
    if llm_type == "encoder":
        fit = 2.64 + 1.76 * watts if watts < 23 else 58.78781248 + 4.1989422 * _step(5, watts - 26.26734353)
    else:
        fit = 0.2977 - 0.0099 * watts if watts < 15 else 68.4298 + 16.0466 * _step(1.21865, watts - 53.1163)
    return int(round(fit, 2))


def _step(slope: float, distance: float) -> float:
    return 1 / (1 + math.exp(-slope * distance))
