"""Imports MPI calls and their operations. shared.py reads the traffic that the arguments alone describe."""

from __future__ import annotations

import re

import polars as pl

from thapi_py.backends.base import Importer, Records
from thapi_py.backends.needs import BLOCKING, COMPLETED, POSTED, SKIPPED, WORLDS, MpiNeeds
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, Kind

_RETURNS_A_VALUE = re.compile(r"P?MPI_(Wtime|Wtick|Aint_add|Aint_diff|(?!Status_)\w+_(c2f|f2c))")

# As in tracepoints/mpi/operations.h.
DONE, CANCELLED, ABANDONED, UNMEASURED = range(4)
UNKNOWN_COMMUNICATOR = 2**64 - 1


class Mpi(MpiNeeds, Importer):
    def has_status(self, function: str) -> bool:
        return not _RETURNS_A_VALUE.fullmatch(function)

    def feed(self, records: Records) -> Batch:
        batch = Batch()
        self.context.count(Diagnostic.UNMATCHED_RECORDS, records[COMPLETED].height)
        if records[WORLDS].height:
            batch.worlds.append(records[WORLDS].lazy().with_columns(began="time"))
        if records[SKIPPED].height:
            batch.operations.append(_known(records[SKIPPED].lazy().with_columns(start="time")))
        if records[BLOCKING].height:
            ends = {"end": "time", "end_call": "call", "end_start": "call_start", "end_path": "path"}
            self._add(batch, records[BLOCKING], records[BLOCKING].lazy().with_columns(**ends))
        if records[POSTED].height:
            self._count_unmeasured(records[POSTED])
            batch.pending.append(_known(records[POSTED].lazy().filter(pl.col("outcome").is_null())))
            self._add(batch, records[POSTED], _completed(records[POSTED].lazy()))
        return batch

    def _add(self, batch: Batch, recorded: pl.DataFrame, rows: pl.LazyFrame) -> None:
        # One whose call's entry was lost has no function, but keeps its place in the order.
        self.context.count(Diagnostic.UNMATCHED_RECORDS, recorded["call"].null_count())
        kind = pl.col("kind")
        rows = _known(rows).with_columns(_unless_negative("bytes"), start=pl.coalesce("call_start", "time"))
        batch.operations.append(rows.filter(kind != Kind.FILE_READ))
        direction = pl.when(IS_SEND).then(pl.lit("sent")).when(kind == Kind.RECEIVE).then(pl.lit("received"))
        moved = rows.filter(~IS_COLLECTIVE, kind != Kind.PROBE).drop_nulls(["call", "bytes"])
        batch.traffic.append(moved.with_columns(name=self.context.function_name(), direction=direction))

    def _count_unmeasured(self, posted: pl.DataFrame) -> None:
        """Counts the receives and reads whose size no status gave."""
        if (posted["outcome"] >= ABANDONED).any():
            lost = posted.filter(pl.col("outcome") >= ABANDONED, pl.col("bytes") < 0, ~IS_COLLECTIVE)
            for name, count in lost.group_by(self.context.function_name()).len().iter_rows():
                self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, count, name)


def _completed(posted: pl.LazyFrame) -> pl.LazyFrame:
    outcome = pl.col("outcome")
    has_no_message = outcome.is_null() & (pl.col("kind") == Kind.RECEIVE)  # it was pending at the end
    return posted.filter(outcome.ne_missing(CANCELLED), ~has_no_message).with_columns(
        *(pl.coalesce(f"end_{name}", name).alias(name) for name in ("peer", "tag", "bytes")),
        pl.when(outcome != ABANDONED).then(pl.col("end", "end_call", "end_start")).name.keep(),
    )


def _known(rows: pl.LazyFrame) -> pl.LazyFrame:
    communicator = pl.when(pl.col("communicator") != UNKNOWN_COMMUNICATOR).then("communicator")
    return rows.with_columns(communicator, _unless_negative("peer"), _unless_negative("tag"))


def _unless_negative(column: str) -> pl.Expr:
    return pl.when(pl.col(column) >= 0).then(column)
