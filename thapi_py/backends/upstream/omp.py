"""Imports upstream's OpenMP traces: an event per callback, whose ``endpoint`` says if it begins or ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.backends.needs import OMPT_PROVIDER
from thapi_py.backends.omp_rows import DATA_OPS, SYNC_KINDS, TARGET_KINDS, row_name
from thapi_py.reader.plan import Field, Record, signed
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_BEGIN, _END, _BOTH = 1, 2, 3
_TO_DEVICE, _FROM_DEVICE = (2, 18), (3, 19)
_FIRST_NOWAIT, _FIRST_ASYNC = 9, 17
_LANE = ("pid", "name", "thread", "identity")


@dataclass(frozen=True)
class _Callback:
    name: str
    words: Mapping[int, str] = field(default_factory=dict)
    kind: str = "kind"
    identity: str = "host_op_id"  # the field that matches an end to its beginning on any thread
    first_detached: int | None = None  # kinds from this number on are asynchronous, and need not nest

    @cached_property
    def record(self) -> Record:
        columns = {"endpoint": signed("endpoint"), "kind": signed(self.kind), "bytes": signed("bytes")}
        return Record([f"{OMPT_PROVIDER}:{self.name}"], columns | {"identity": Field(self.identity)})

    def events(self, rows: pl.DataFrame) -> pl.DataFrame:
        detached = pl.col("kind") >= self.first_detached if self.first_detached else pl.lit(False)
        return rows.select(
            *("order", "time", "pid", "tid", "endpoint", "bytes"),
            name=row_name(self.name, self.words),
            optype=pl.when(self.words is DATA_OPS).then("kind"),
            thread=pl.when(detached).then(0).otherwise("tid"),
            identity=pl.when(detached).then("identity").otherwise(0),
        )


_CALLBACKS = (
    _Callback("ompt_callback_target", TARGET_KINDS, "kind", "target_id", _FIRST_NOWAIT),
    _Callback("ompt_callback_target_emi", TARGET_KINDS, "kind", "target_data", _FIRST_NOWAIT),
    _Callback("ompt_callback_target_data_op_emi", DATA_OPS, "optype", "host_op_id", _FIRST_ASYNC),
    _Callback("ompt_callback_target_data_op_intel", DATA_OPS, "optype", "host_op_id", _FIRST_ASYNC),
    _Callback("ompt_callback_sync_region", SYNC_KINDS),
    *(
        _Callback(f"ompt_callback_{name}")
        for name in ("target_submit_emi", "target_submit_intel", "implicit_task", "work")
    ),
    *(_Callback(f"ompt_callback_{name}") for name in ("masked", "master", "nest_lock")),
)


class UpstreamOpenMP(Importer):
    records = tuple(callback.record for callback in _CALLBACKS)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._open: list[pl.DataFrame] = []

    def feed(self, records: Records) -> Batch:
        new = [each.events(records[each.record]) for each in _CALLBACKS if records[each.record].height]
        if not new:
            return Batch()
        events = pl.concat([*self._open, *new])
        instants = events.filter(endpoint=_BOTH).with_columns(duration=pl.lit(0, pl.Int64))
        ended = pl.concat([self._pair(events.filter(pl.col("endpoint").is_in([_BEGIN, _END]))), instants])
        return Batch(calls=[_calls(ended)], traffic=[_traffic(ended)])

    def finish(self) -> Batch:
        for rows in self._open:
            for name, count in rows["name"].value_counts().iter_rows():
                self.context.count(Diagnostic.UNFINISHED_CALLS, count, name)
        return Batch(calls=[_calls(rows.with_columns(duration=None)) for rows in self._open])

    def _pair(self, events: pl.DataFrame) -> pl.DataFrame:
        """Returns the beginnings that have ended, with their durations. Each ``_LANE`` group is one stack."""
        begins, height, floor = pl.col("endpoint") == _BEGIN, pl.col("height"), pl.col("floor")
        rows = (
            events.sort("order")
            .with_columns(height=(2 * begins.cast(pl.Int64) - 1).cum_sum().over(_LANE))
            .with_columns(floor=height.cum_min().clip(upper_bound=0).over(_LANE))
            # An end that takes the stack to a new low, below empty, has no beginning.
            .filter(floor == floor.shift(1, fill_value=0).over(_LANE))
            .with_columns(level=height - floor + (~begins).cast(pl.Int64))
            .with_columns(duration=pl.col("time").shift(-1).over(*_LANE, "level") - pl.col("time"))
        )
        self.context.count(Diagnostic.UNMATCHED_EXITS, events.height - rows.height)
        self._open = [rows.filter(begins & pl.col("duration").is_null()).select(events.columns)]
        return rows.filter(begins & pl.col("duration").is_not_null()).select(*events.columns, "duration")


def _calls(rows: pl.DataFrame) -> pl.LazyFrame:
    return rows.lazy().with_columns(start="time", error=False)


def _traffic(rows: pl.DataFrame) -> pl.LazyFrame:
    to_device = pl.col("optype").is_in(_TO_DEVICE)
    device, host = pl.lit("device"), pl.lit("pageable")
    return (
        rows.lazy()
        .filter(to_device | pl.col("optype").is_in(_FROM_DEVICE))
        .with_columns(
            start="time",
            source=pl.when(to_device).then(host).otherwise(device),
            destination=pl.when(to_device).then(device).otherwise(host),
        )
    )
