"""Makes a row for each thread's wait at the end of a libgomp region. See tracepoints/gomp/teams.c."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.needs import OpenMPNeeds
from thapi_py.tables.diagnostics import Diagnostic

_ROW = "GOMP_implicit_barrier"


class ImplicitBarriers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: list[pl.DataFrame] = []

    def ended(self, records: Records) -> list[pl.LazyFrame]:
        """Returns the waits that end in this batch."""
        if records[OpenMPNeeds.REACHED].height:
            self._waiting.append(
                records[OpenMPNeeds.REACHED].select("order", "time", "pid", "tid", "path", "team")
            )
        if not self._waiting or records[OpenMPNeeds.PASSED].is_empty():
            return []
        ends = records[OpenMPNeeds.PASSED].select(
            "pid", "team", "stack", end="time"
        )  # the region's own stack
        waits = pl.concat(self._waiting).join(ends, on=("pid", "team"), how="left", maintain_order="left")
        has_ended = pl.col("end").is_not_null()
        self._waiting = [waits.filter(~has_ended).drop("stack", "end")]
        return [_calls(waits.filter(has_ended), pl.col("end") - pl.col("time"))]

    def held(self) -> list[int]:
        return [order for waits in self._waiting for order in waits["order"]]

    def unfinished(self) -> list[pl.LazyFrame]:
        """Returns the waits in regions that never ended."""
        self._context.count(Diagnostic.UNFINISHED_CALLS, sum(map(len, self._waiting)), _ROW)
        return [_calls(waits, pl.lit(None, pl.Int64)) for waits in self._waiting if waits.height]


def _calls(waits: pl.DataFrame, duration: pl.Expr) -> pl.LazyFrame:
    return waits.lazy().with_columns(name=pl.lit(_ROW), start="time", duration=duration, error=False)
