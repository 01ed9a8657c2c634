"""Draws a roofline, with matplotlib."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from thapi_py.modelling.roofline import Point, Roof
from thapi_py.views.roofline.text import label, number

_LOOKS = {"memory": ("#0072b2", "o"), "compute": ("#d55e00", "s")}
_NAMED = 20  # as many as fit beside the plot


def figure(roof: Roof, points: Sequence[Point]) -> Figure:
    drawn = [
        (index, each, each.gflops)
        for index, each in enumerate(points, 1)
        if each.gflops and not each.why_not_drawn
    ]
    peaks = [roof.gflops, *roof.matrix.values()]
    intensities = [min(peaks) / roof.gbytes_per_s / 10, max(peaks) / roof.gbytes_per_s * 10]
    intensities += [each.intensity for _, each, _ in drawn]
    left, right = min(intensities) / 3, max(intensities) * 3
    rates = [left * roof.gbytes_per_s, *peaks, *(gflops for _, _, gflops in drawn)]
    result = Figure(figsize=(8, 5.5))
    axes = result.add_subplot(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s")
    axes.set(xlim=(left, right), ylim=(min(rates) / 2, max(rates) * 3))
    axes.set_title(label(roof.title, 90), fontsize=11)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    _draw_roof(axes, roof, left, right)
    for order, (index, point, gflops) in enumerate(drawn):
        colour, marker = _LOOKS[point.bound]
        name = f"{index}  {label(point.name, 48)}" if order < _NAMED else None
        axes.plot(point.intensity, gflops, marker, color=colour, markeredgecolor="white", ms=8, label=name)
        if name:
            axes.annotate(str(index), (point.intensity, gflops), (5, -11), textcoords="offset points")
    if len(drawn) > _NAMED:
        axes.plot([], [], " ", label=f"and {len(drawn) - _NAMED} more")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    return result


def _draw_roof(axes: Axes, roof: Roof, left: float, right: float) -> None:
    top = max([roof.gflops, *roof.matrix.values()])
    axes.plot(
        [left, top / roof.gbytes_per_s],
        [left * roof.gbytes_per_s, top],
        color=_LOOKS["memory"][0],
        label=f"Memory: {number(roof.gbytes_per_s)} GB/s",
    )
    axes.plot(
        [roof.ridge, right],
        [roof.gflops] * 2,
        color=_LOOKS["compute"][0],
        label=f"{'Vector' if roof.matrix else 'Compute'}: {number(roof.gflops)} GFLOP/s",
    )
    for gflops in sorted(set(roof.matrix.values())):
        kinds = label(", ".join(kind for kind, each in roof.matrix.items() if each == gflops))
        axes.plot(
            [gflops / roof.gbytes_per_s, right],
            [gflops] * 2,
            color=_LOOKS["compute"][0],
            linestyle="--",
            label=f"Matrix, {kinds}: {number(gflops)} GFLOP/s",
        )
        axes.annotate(kinds, (right, gflops), (-4, 3), textcoords="offset points", ha="right", fontsize=8)
    axes.axvline(roof.ridge, color="grey", linestyle=":", label=f"Ridge: {number(roof.ridge)} FLOP/B")
