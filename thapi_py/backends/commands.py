"""Imports device commands in the form that our tracers share (tracepoints/runtime/command.h, activity.h)."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Importer, Records, count_of
from thapi_py.backends.needs import HANDLES, IN_PARTS, CommandNeeds
from thapi_py.backends.shared import memory_kind
from thapi_py.backends.timers import Timers
from thapi_py.registry import COMMAND_KINDS, NAME_BY_NUMBER
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_KINDS = pl.Series(COMMAND_KINDS)
_COPY, _FILL = 2, 3
_TIMED, _NOT_TIMED, _FAILED, _IN_PARTS = 0, 1, 2, IN_PARTS

_IS_TIMED = pl.col("outcome") == _TIMED
_MOVES_BYTES, _IS_SIZED = pl.col("kind").is_in([_COPY, _FILL]), pl.col("bytes") >= 0


def _geometry() -> pl.Expr:
    def braces(column: str) -> pl.Expr:
        return "{" + pl.concat_str([f"{column}{i}" for i in range(3)], separator=",") + "}"

    parts = [
        pl.when(pl.col("simd") != 0).then(pl.format("SIMD{}", "simd")),
        braces("grid"),
        braces("block"),
        "{" + pl.format("ordinal: {}, index: {}", "engine0", "engine1") + "}",
    ]
    return pl.concat_str(parts, separator=", ", ignore_nulls=True).replace("", None)


def _nonzero(column: str) -> pl.Expr:
    return pl.when(pl.col(column) != 0).then(column)


class Commands(CommandNeeds, Importer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._timers = Timers(context)

    def feed(self, records: Records) -> Batch:
        commands, activities = records[self.COMMANDS], records[self.ACTIVITIES]
        # An unmatched "not timed" record is no loss: a tracer may give up on a command before it learns that
        # the runtime has refused it.
        self.context.count(
            Diagnostic.UNMATCHED_RECORDS, int((records[self.TIMINGS]["outcome"] != _NOT_TIMED).sum())
        )
        for backend, count in records[self.DROPPED].select("backend", "count").iter_rows():
            self.context.count(Diagnostic.DROPPED_RECORDS, count or 0, NAME_BY_NUMBER.get(backend, "unknown"))
        profiled = commands if commands["command_id"].min() else commands.filter(pl.col("command_id") != 0)
        self._timers.feed(records[self.CHOICES], profiled)
        batch = Batch()
        if commands.height:
            if (in_parts := profiled["outcome"].eq_missing(_IN_PARTS)).any():
                profiled = profiled.filter(~in_parts)
            batch.device.append(self._device(profiled))
            batch.traffic.append(self._traffic(commands, pl.col("time")))
        if activities.height:
            batch.device.append(self._device(activities))
            start = self._start().fill_null(pl.col("time"))
            batch.traffic.append(self._traffic(activities.filter(pl.col("is_traffic") != 0), start))
        return batch

    def finish(self) -> Batch:
        self.context.timers = self._timers.rows()
        return Batch()

    def _labelled(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(
            memory_kind("source"),
            memory_kind("destination"),
            backend=pl.col("backend").replace_strict(NAME_BY_NUMBER, default="unknown"),
            raw_name=self.context.name_of_id().fill_null("(unknown)"),
            command=_nonzero("command_id"),
        )

    def _start(self) -> pl.Expr:
        return pl.when(_IS_TIMED).then(pl.col("began") + self.context.clock_offset)

    def _device(self, commands: pl.DataFrame) -> pl.LazyFrame:
        return self._labelled(commands.lazy()).with_columns(
            *(_nonzero(name).alias(name) for name in HANDLES),
            kind=pl.lit(_KINDS).gather(pl.col("kind"), null_on_oob=True),
            start=self._start(),
            duration=pl.when(_IS_TIMED).then("lasted"),
            error=pl.col("outcome").eq_missing(_FAILED),
            geometry=_geometry(),
            knows_size=True,
            bytes=pl.when(_MOVES_BYTES & _IS_SIZED).then("bytes"),
        )

    def _traffic(self, commands: pl.DataFrame, start_without_call: pl.Expr) -> pl.LazyFrame:
        unsized = count_of(commands, _MOVES_BYTES & ~_IS_SIZED)
        self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, unsized)
        return self._labelled(commands.lazy().filter(_MOVES_BYTES & _IS_SIZED)).with_columns(
            name="raw_name", start=pl.coalesce("call_start", start_without_call), detail=_geometry()
        )
