"""The verdicts of a roofline, as text."""

from __future__ import annotations

from collections.abc import Sequence

from thapi_py.base.names import printable, shortened
from thapi_py.modelling.roofline import LeftOut, Point, Roof

_FAR_BELOW = 0.1
_ABOVE = 1.05  # measured peaks vary by a few percent


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def label(name: str, limit: int = 60) -> str:
    return shortened(printable(name), limit)


def render(roof: Roof, points: Sequence[Point], left_out: Sequence[LeftOut]) -> str:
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
        *_table(points, bool(roof.matrix)),
    ]
    remarks = [
        f"{index} {label(point.name)}: {remark}"
        for index, point in enumerate(points, 1)
        if (remark := _remark(point))
    ]
    return "\n".join(lines + ([""] if remarks or left_out else []) + remarks) + "\n" + omissions(left_out)


def omissions(left_out: Sequence[LeftOut]) -> str:
    return "".join(f"{label(name)} is left out: {printable(reason)}\n" for name, reason in left_out)


def _table(points: Sequence[Point], has_matrix_peaks: bool) -> list[str]:
    rows = [["#", "Name", "Bound", "FLOP/B", "GFLOP/s", "GB/s", "Of roof", "Compute peak"]]
    for index, each in enumerate(points, 1):
        share = "-" if each.share is None else f"{number(each.share * 100)}%"
        rates = map(number, (each.intensity, each.gflops, each.gbytes_per_s))
        rows.append(
            [str(index), label(each.name), each.bound, *rates, share, label(each.matrix_kind or "vector")]
        )
    sides = "><<>>>>>" if has_matrix_peaks else "><<>>>>"
    rows = [row[: len(sides)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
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
