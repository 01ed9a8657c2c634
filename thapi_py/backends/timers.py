"""Tracks which timer each process used for its CUDA and HIP commands (tracepoints/runtime/activity.h)."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.registry import NAME_BY_NUMBER, TIMER_NAMES
from thapi_py.tables.schemas import TIMERS

_NAMES = dict(enumerate(TIMER_NAMES))


@dataclass
class _Choice:
    order: int
    time: int
    timer: int
    name_id: int
    used: bool = False


class Timers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._choices: dict[tuple[int, int], list[_Choice]] = {}  # by pid and backend, in order
        self._unused = 0

    def feed(self, choices: pl.DataFrame, commands: pl.DataFrame) -> None:
        """Stores the choices, and marks those used. A command may arrive late, so ``order`` matches them."""
        for pid, backend, *choice in choices["pid", "backend", "order", "time", "timer", "name_id"].rows():
            self._choices.setdefault((pid, backend), []).append(_Choice(*choice))
        self._unused += choices.height
        if not self._unused:
            return
        for (pid, backend), orders in commands["pid", "backend", "order"].group_by("pid", "backend"):
            own = self._choices.get((pid, backend), [])
            if all(each.used for each in own):
                continue
            earlier = pl.Series([each.order for each in own], dtype=pl.UInt64).search_sorted(orders["order"])
            for count in filter(None, earlier.unique()):
                self._unused -= not own[count - 1].used
                own[count - 1].used = True

    def rows(self) -> pl.DataFrame:
        context = self._context
        rows = [
            (
                *(context.host, context.ranks.get(pid), pid, NAME_BY_NUMBER.get(backend, "unknown")),
                *(each.time, _NAMES.get(each.timer, "unknown"), context.names.get(each.name_id), each.used),
            )
            for (pid, backend), choices in self._choices.items()
            for each in choices
        ]
        return pl.DataFrame(rows, TIMERS, orient="row", strict=False)
