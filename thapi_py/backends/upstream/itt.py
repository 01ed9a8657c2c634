"""Imports upstream's ITT traces, which have an event per call. Our own collector writes regions instead."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.backends.upstream.itt_metadata import Metadata
from thapi_py.backends.upstream.joins import Latest
from thapi_py.reader.plan import Field, Record, text
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_BEGIN, _NOTE, _END = 1, 0, -1  # how each kind of event changes the height of its stack
_LANE = ("pid", "tid", "is_event", "key")


def _record(function: str, **columns: Field) -> Record:
    return Record([f"lttng_ust_itt:__itt_{function}"], columns)


def _steps(rows: pl.DataFrame, step: int, name: pl.Expr | None = None, *, is_event: bool) -> pl.DataFrame:
    name = pl.lit(None, pl.String) if name is None else name
    return rows.with_columns(name=name, step=pl.lit(step, pl.Int64), is_event=is_event).select(
        "order", "time", *_LANE, "step", "name"
    )


class UpstreamItt(Importer):
    TASK_BEGINS = _record(
        "task_begin", key=Field("domain"), domain=text("domain__nameA_val"), task=text("name__strA_val")
    )
    TASK_ENDS = _record("task_end", key=Field("domain"))
    EVENTS = _record("event_create", key=Field("ittResult"), event=text("name_val"))
    EVENT_STARTS = _record("event_start", key=Field("event"))
    EVENT_ENDS = _record("event_end", key=Field("event"))
    records = (TASK_BEGINS, TASK_ENDS, EVENTS, EVENT_STARTS, EVENT_ENDS, *Metadata.records)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._event_names = Latest("event", pl.String)
        self._metadata = Metadata()
        self._open: list[pl.DataFrame] = []

    def feed(self, records: Records) -> Batch:
        self._event_names.define(records[self.EVENTS], "key")
        starts = self._event_names.look_up(records[self.EVENT_STARTS], "key")
        task = pl.format("{}:{}", pl.col("domain").fill_null(""), pl.col("task").fill_null(""))
        steps = [
            *self._open,
            _steps(records[self.TASK_BEGINS], _BEGIN, task, is_event=False),
            _steps(self._metadata.feed(records), _NOTE, pl.col("note"), is_event=False),
            _steps(records[self.TASK_ENDS], _END, is_event=False),
            _steps(starts, _BEGIN, pl.col("event").fill_null("(unknown)"), is_event=True),
            _steps(records[self.EVENT_ENDS], _END, is_event=True),
        ]
        rows = self._paired(pl.concat(steps))
        self._open = [rows.filter(pl.col("duration").is_null())[steps[-1].columns]]
        return Batch(calls=[_calls(rows.drop_nulls("duration")).lazy()])

    def finish(self) -> Batch:
        if not self._open:
            return Batch()
        # ITT allows an event to have no end. Upstream gives such an event 1 ns.
        rows = _calls(self._paired(self._open[0])).with_columns(duration=pl.when("is_event").then(1))
        for name, count in rows.filter(~pl.col("is_event"))["name"].value_counts().iter_rows():
            self.context.count(Diagnostic.UNFINISHED_REGIONS, count, name)
        return Batch(calls=[rows.lazy()])

    def _paired(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Returns the beginnings and notes, each with a ``duration`` that is null if it is still open.

        ``owner`` is the ``order`` of the beginning that the row belongs to.
        """
        step, height, floor = pl.col("step"), pl.col("height"), pl.col("floor")
        rows = (
            steps.sort("order")
            .with_columns(height=step.cum_sum().over(_LANE))
            .with_columns(floor=height.cum_min().clip(upper_bound=0).over(_LANE))
            # An end that takes the stack to a new low, below empty, has no beginning.
            .with_columns(is_stray=floor != floor.shift(1, fill_value=0).over(_LANE))
            .with_columns(level=height - floor + (step == _END).cast(pl.Int64))
        )
        self.context.count(Diagnostic.UNMATCHED_EXITS, rows.filter("is_stray", ~pl.col("is_event")).height)
        return (
            rows.filter(~pl.col("is_stray"), pl.col("level") > 0)
            .with_columns(
                owner=pl.when(step == _BEGIN).then("order").forward_fill().over(*_LANE, "level"),
                duration=pl.when(step == _END).then("time").backward_fill().over(*_LANE, "level")
                - pl.col("time"),
            )
            .filter(step != _END)
        )


def _calls(rows: pl.DataFrame) -> pl.DataFrame:
    notes = rows.filter(step=_NOTE).group_by("owner").agg(notes=pl.col("name").str.join(", "))
    suffix = (" {" + pl.col("notes") + "}").fill_null("")
    return (
        rows.filter(step=_BEGIN)
        .join(notes, on="owner", how="left", maintain_order="left")
        .with_columns(name=pl.col("name") + suffix, start="time", error=False, is_region=True)
        .with_columns(nests=~pl.col("is_event"))
    )
