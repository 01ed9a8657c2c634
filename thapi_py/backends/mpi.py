"""Imports MPI calls and their operations. shared.py reads the traffic that the arguments alone describe."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

from thapi_py.backends.base import Importer, Records
from thapi_py.reader.plan import TIME, Field, Record, signed
from thapi_py.registry import MESSAGES_PROVIDER
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, Kind

_RETURNS_A_VALUE = re.compile(r"P?MPI_(Wtime|Wtick|Aint_add|Aint_diff|(?!Status_)\w+_(c2f|f2c))")

# As in tracepoints/mpi/operations.h.
DONE, CANCELLED, ABANDONED, UNMEASURED = range(4)
UNKNOWN_COMMUNICATOR = 2**64 - 1


def _events(*names: str) -> list[str]:
    return [f"{MESSAGES_PROVIDER}:{name}" for name in names]


_CHANNEL = {"communicator": Field("communicator"), **{name: signed(name) for name in ("kind", "peer", "tag")}}
_OPERATION = _CHANNEL | {name: signed(name) for name in ("bytes", "number", "position")}

WORLDS = Record(_events("world"), {"rank": signed("rank"), "size": signed("size"), "launch": Field("launch")})
BLOCKING = Record(
    _events("message", "collective"),
    {"id": Field("id"), **_OPERATION, "together": Field("together")},
    needs_call=True,
)
COMPLETED = Record(
    _events("completed"),
    {
        "id": Field("request"),
        "outcome": Field("outcome"),
        **{f"end_{name}": signed(name) for name in ("peer", "tag", "bytes")},
        "together": Field("together"),
        "end": TIME,
        "end_call": Field("call", of_header=True),
        "end_start": Field("call_start", format="l", of_header=True),
        "end_path": Field("path", of_header=True),
    },
    needs_call=True,
)
POSTED = Record(
    _events("message_posted", "collective_posted"),
    {"id": Field("request"), **_OPERATION},
    needs_call=True,
    answers=COMPLETED,
)
SKIPPED = Record(_events("skipped"), {"id": Field("id"), **_CHANNEL, "skipped": signed("count")})


class Mpi(Importer):
    result_field = "mpiResult"
    records: Sequence[Record] = (WORLDS, BLOCKING, COMPLETED, POSTED, SKIPPED)
    lasting: Sequence[Record] = (WORLDS,)
    # The functions in which a library moves pending requests on: those that may block for others, and polls.
    attending = (
        r"(?i)P?MPI_((Wait|Test)(all|any|some)?|I?m?probe|Request_get_status\w*|Parrived"
        r"|[BRS]?send|M?recv|Sendrecv(_replace)?|Barrier|Bcast|(Ex)?scan|(All)?reduce(_scatter(_block)?)?"
        r"|(Neighbor_)?(All)?(gather|scatter|toall)[vw]?|Finalize"
        r"|Comm_(dup|split|create)(_with_info|_type|_group)?"
        r"|(Cart|Graph|Dist_graph|Intercomm)_(create\w*|sub|merge)"
        r"|Win_(fence|flush\w*|unlock\w*|complete|wait|test|create|allocate\w*|free)"
        r"|File_(open|close|(read|write)\w*_all))(_c)?"
    )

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
