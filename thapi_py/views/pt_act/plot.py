"""Draws a fit of pt_act over its samples, and below it the held-out errors."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from thapi_py.modelling.pt_act.fit import predicted
from thapi_py.modelling.pt_act.training import Training
from thapi_py.telemetry.spyre_activity import SHIPPED

_MOST_POINTS = 3000


def figure(training: Training) -> Figure:
    total, (idle, curve, _) = len(training.power), training.model
    drawn = np.random.default_rng(0).permutation(total)[:_MOST_POINTS]
    power, activity = training.power[drawn], training.activity[drawn]
    result = Figure(figsize=(8, 6))
    above, below = result.subplots(2, sharex=True, height_ratios=(3, 1))
    dots = {"linestyle": "none", "marker": ".", "markersize": 3, "alpha": 0.4, "color": "#0072b2"}
    above.plot(
        power,
        activity,
        label="Samples" if total == len(drawn) else f"{len(drawn):,} of {total:,} samples",
        **dots,
    )
    watts = np.linspace(min(training.power.min(), idle), training.power.max(), 1000)
    for (name, each), style in zip(SHIPPED.items(), ("--", ":"), strict=True):
        estimates = predicted(each, watts)
        above.plot(watts, estimates, style, color="grey", linewidth=1, label=f"Shipped {name} curve")
    estimates = predicted(training.model, watts)
    for piece, label in ((watts - idle < curve.threshold, "Fit"), (watts - idle >= curve.threshold, None)):
        above.plot(watts[piece], estimates[piece], color="#d55e00", linewidth=2, label=label)
    above.axvline(idle, color="black", linewidth=0.8, label=f"Idle: {idle:.1f} W")
    above.set(ylabel="pt_act, %", title="Activity of the matrix units, by power")
    above.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    below.plot(power, training.held_out_estimates[drawn] - activity, **dots)
    below.set(xlabel="Power, W", ylabel="Held-out error")
    for axes in (above, below):
        axes.grid(color="#e6e6e6")
        axes.set_axisbelow(True)
    return result
