"""The verdicts of a roofline, as text."""

from __future__ import annotations

from collections.abc import Sequence

from thapi_py.base.names import printable, shortened
from thapi_py.modelling.roofline import LeftOut, Point, Roof
from thapi_py.views.text import fitting
from thapi_py.views.text.screen import filled

_FAR_BELOW = 0.1
_ABOVE = 1.05  # measured peaks vary by a few percent
_DROPPABLE = (5, 3)  # GB/s and FLOP/B: with GFLOP/s, either gives the other


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def label(name: str, limit: int = 60) -> str:
    return shortened(printable(name), limit)


def render(roof: Roof, points: Sequence[Point], left_out: Sequence[LeftOut], width: int | None = None) -> str:
    lines = [
        printable(roof.title),
        f"Peaks: {number(roof.gflops)} GFLOP/s and {number(roof.gbytes_per_s)} GB/s, "
        f"which meet at {number(roof.ridge)} FLOP/B",
        *(
            f"Matrix peak for {label(kind)}: {number(gflops)} GFLOP/s, "
            f"which meets memory at {number(gflops / roof.gbytes_per_s)} FLOP/B"
            for kind, gflops in roof.matrix.items()
        ),
        "",
        *_table(points, bool(roof.matrix), width),
    ]
    remarks = [
        f"{index} {label(point.name)}: {remark}"
        for index, point in enumerate(points, 1)
        if (remark := _remark(point))
    ]
    return filled(lines + ([""] if remarks or left_out else []) + remarks, width) + omissions(left_out, width)


def omissions(left_out: Sequence[LeftOut], width: int | None) -> str:
    return filled((f"{label(name)} is left out: {printable(reason)}" for name, reason in left_out), width)


def _table(points: Sequence[Point], has_matrix_peaks: bool, width: int | None) -> list[str]:
    rows = [["#", "Name", "Bound", "FLOP/B", "GFLOP/s", "GB/s", "Of roof", "Compute peak"]]
    for index, each in enumerate(points, 1):
        share = "-" if each.share is None else f"{number(each.share * 100)}%"
        rates = map(number, (each.intensity, each.gflops, each.gbytes_per_s))
        name = printable(each.name) if width else label(each.name)
        rows.append([str(index), name, each.bound, *rates, share, label(each.matrix_kind or "vector")])
    sides = "><<>>>>>" if has_matrix_peaks else "><<>>>>"
    rows = [row[: len(sides)] for row in rows]
    if width:
        lines, dropped = fitting.fitted(rows, width, 1, _DROPPABLE, left=(1, 2), bars=False)
        return lines + fitting.note(dropped, width)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{size}}" for cell, side, size in zip(row, sides, widths, strict=True))
        for row in rows
    ]


def _remark(point: Point) -> str:
    remarks = [f"not drawn, since {point.why_not_drawn}"] if point.why_not_drawn else []
    if point.share is not None and point.share > _ABOVE:
        cause = (
            "its data stays in a cache" if point.bound == "memory" else "it uses another precision or unit"
        )
        remarks.append(f"above the roof, so {cause}, its counts are too high, or the peak is too low")
    elif point.share is not None and point.share < _FAR_BELOW:
        remarks.append("far below the roof, so latency or too little parallelism may limit it first")
    return "; ".join(remarks)
