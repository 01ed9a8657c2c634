"""Device commands in the form that our tracers share (tracepoints/runtime/command.h)."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Analysis, Records
from thapi_py.backends.shared import memory_kind
from thapi_py.reader.plan import Field, Record, elements, signed
from thapi_py.registry import NAME_BY_NUMBER, SHARED_PROVIDER
from thapi_py.tables import Batch

_KINDS = pl.Series(["other", "kernel", "copy", "fill", "barrier"])
_COPY, _FILL = 2, 3
_TIMED, _NOT_TIMED, _FAILED = 0, 1, 2

_HANDLES = ("device", "subdevice", "queue")
_TIMING = {"outcome": signed("outcome"), "began": signed("start"), "lasted": signed("duration")}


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


class IssuedCommands(Analysis):
    TIMINGS = Record([f"{SHARED_PROVIDER}_profiling:timing"], {"command_id": Field("command_id"), **_TIMING})
    COMMANDS = Record(
        [f"{SHARED_PROVIDER}:command"],
        {name: Field(name) for name in ("command_id", "backend", "kind", "name_id", *_HANDLES)}
        | {"bytes": signed("bytes")},  # so that an unknown size is -1
        needs_call=True,
        details={name: Field(name) for name in ("source", "destination", "simd")}
        | elements("grid", "grid", 3)
        | elements("block", "block", 3)
        | elements("engine", "engine", 2),
        answers=TIMINGS,
    )
    records = (COMMANDS, TIMINGS)

    def feed(self, records: Records) -> Batch:
        commands = records[self.COMMANDS]
        # A tracer may give up on a command before it learns that the runtime has refused it.
        self.context.count("unmatched_records", int((records[self.TIMINGS]["outcome"] != _NOT_TIMED).sum()))
        profiled = commands if commands["command_id"].min() else commands.filter(pl.col("command_id") != 0)
        return Batch(device=[self._device(profiled)], traffic=[self._traffic(commands)])

    def _labelled(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(
            backend=pl.col("backend").replace_strict(NAME_BY_NUMBER, default="unknown"),
            raw_name=self.context.name_of_id().fill_null("(unknown)"),
        )

    def _device(self, commands: pl.DataFrame) -> pl.LazyFrame:
        timed = pl.col("outcome") == _TIMED
        return self._labelled(commands.lazy()).with_columns(
            *(pl.when(pl.col(name) != 0).then(name).alias(name) for name in _HANDLES),
            kind=pl.lit(_KINDS).gather(pl.col("kind"), null_on_oob=True),
            start=pl.when(timed).then(pl.col("began") + self.context.clock_offset),
            duration=pl.when(timed).then("lasted"),
            error=pl.col("outcome").eq_missing(_FAILED),
            geometry=_geometry(),
        )

    def _traffic(self, commands: pl.DataFrame) -> pl.LazyFrame:
        moves_bytes, sized = pl.col("kind").is_in([_COPY, _FILL]), pl.col("bytes") >= 0
        self.context.count("transfers_without_size", commands.select((moves_bytes & ~sized).sum()).item())
        return self._labelled(commands.lazy().filter(moves_bytes & sized)).with_columns(
            memory_kind("source"),
            memory_kind("destination"),
            name="raw_name",
            start=pl.coalesce("call_start", "time"),
            detail=_geometry(),
        )
