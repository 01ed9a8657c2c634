"""The section on MPI communication: its tables, and the numbers that communication.js draws."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from thapi_py.analysis.mpi.results import Blame, Communication, Matrix
from thapi_py.base import units
from thapi_py.views.report import text
from thapi_py.views.report.grids import Cell, Grid

_MOST_CELLS = 10
_MOST_RANKS = 100
_MOST_NOTES = 10
_TO = "\N{EN DASH}"
_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_TIMES = {
    "caused": "Made others wait",
    "waited": "Waited itself",
    "late_sender": "As late sender",
    "late_receiver": "As late receiver",
    "collective": "In collectives",
}


@dataclass(frozen=True)
class Parts:
    """Each is empty if it has no data."""

    plots: dict[str, Any]  # may have "matrix" and "sizes"
    heaviest: Grid | None
    blame: Grid | None
    remarks: list[str]  # on the blame


def parts(communication: Communication) -> Parts | None:
    matrix, blame = communication.matrix, communication.blame
    plots: dict[str, Any] = {}
    heaviest = None
    if matrix and not matrix.cells.is_empty():
        plots["matrix"], heaviest = _heatmap(matrix), _heaviest(matrix)
    if matrix and not matrix.sizes.is_empty():
        plots["sizes"] = _sizes(matrix.sizes)
    if not (plots or blame.ranks or blame.notes):
        return None
    return Parts(plots, heaviest, _blame(blame) if blame.ranks else None, _remarks(blame))


def _ranks(matrix: Matrix, first: int) -> str:
    last = min(first + matrix.block, matrix.ranks) - 1
    return f"{first}{_TO}{last}" if last > first else f"{first}"


def _heatmap(matrix: Matrix) -> dict[str, Any]:
    """``bytes`` and ``messages`` have a row for each label as a sender, and a column for it as a receiver."""
    labels = [_ranks(matrix, first) for first in range(0, matrix.ranks, matrix.block)]
    plot: dict[str, Any] = {"ranks": matrix.ranks, "block": matrix.block, "labels": labels}
    for column in ("bytes", "messages"):
        plot[column] = rows = [[0] * len(labels) for _ in labels]
        for source, destination, value in matrix.cells.select("source", "destination", column).iter_rows():
            rows[source // matrix.block][destination // matrix.block] = value
    return plot


def _heaviest(matrix: Matrix) -> Grid:
    def amounts(size: int, messages: int) -> list[Cell]:
        return [Cell(units.size(size), size), Cell(f"{messages:,}", messages)]

    cells = matrix.cells.select("bytes", "messages", "source", "destination")
    shown = cells.sort(cells.columns, descending=[True, True, False, False]).head(_MOST_CELLS)
    return Grid(
        "Heaviest cells",
        "by bytes",
        ["Sender", "Receiver", "Bytes", "Messages"],
        [
            [*(Cell(_ranks(matrix, first), first) for first in ends), *amounts(size, messages)]
            for size, messages, *ends in shown.iter_rows()
        ],
        [Cell("Total"), Cell(""), *amounts(sum(cells["bytes"]), sum(cells["messages"]))],
        text.left_out(shown.height, cells.height, "cells, the lightest. The total covers all"),
        sorted_by=2,
    )


def _sizes(sizes: pl.DataFrame) -> list[dict[str, Any]]:
    """Has the classes between those that occur too, so that a gap shows."""
    known = {number: rest for number, *rest in sizes.select("size_class", "messages", "bytes").iter_rows()}
    least = min(filter(None, known), default=0)
    numbers = sorted({*known, *range(least, max(known))})
    return [
        _size_class(number) | dict(zip(("messages", "bytes"), known.get(number, (0, 0)), strict=True))
        for number in numbers
    ]


def _size_class(number: int) -> dict[str, Any]:
    least, most = 2**number // 2, 2**number - 1
    if least == most:
        return {"label": f"{least}B", "span": f"{least}B"}
    step = (number - 1) // 10
    low = least >> 10 * step
    label = f"{low}{_TO}{2 * low if step else most}{_BINARY_UNITS[step]}"
    return {"label": label, "span": f"{least:,} to {most:,}B"}


def _blame(blame: Blame) -> Grid:
    def cells(times: list[int]) -> list[Cell]:
        return [Cell(units.time(time), time) for time in times]

    shown = blame.ranks[:_MOST_RANKS]
    return Grid(
        "Who made the others wait",
        "an estimate" if blame.is_estimate else "",
        ["Rank", *_TIMES.values()],
        [[Cell(f"{each.rank}", each.rank), *cells([getattr(each, key) for key in _TIMES])] for each in shown],
        [Cell("Total"), *cells([sum(getattr(each, key) for each in blame.ranks) for key in _TIMES])],
        text.left_out(len(shown), len(blame.ranks), "ranks, the least to blame. The total covers all"),
        sorted_by=None,
        caption="The last three columns split the time that a rank made others wait. The first rank is the "
        "one whose time most exceeds its own wait: a rank that is late because it waited only passes a "
        "delay on.",
    )


def _remarks(blame: Blame) -> list[str]:
    remarks = []
    if blame.ranks and blame.is_estimate:
        remarks.append("The waits are estimated from a sample of operations that the job's summaries keep.")
    if blame.clock_error:
        error = units.time(blame.clock_error)
        remarks.append(f"The hosts' clocks differ, so a wait between hosts has a mean error of {error}.")
    remarks += blame.notes[:_MOST_NOTES]
    return [*filter(None, [*remarks, text.left_out(_MOST_NOTES, len(blame.notes), "notes")])]
