"""``HostSummary``, the input of a tally, and operations on its rows of ``schemas.TOTALS``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from thapi_py.tables import texts
from thapi_py.tables.naming import command_names, transfer_names
from thapi_py.tables.schemas import DIAGNOSTICS, TELEMETRY, TIMERS, TOTALS


class TotalKind(StrEnum):
    """What a row of totals adds up."""

    HOST = "host"  # the durations of calls
    SELF = "self"  # their self times
    DEVICE = "device"  # the durations of device commands
    TRAFFIC = "traffic"  # bytes, but for the next two
    SENT = "sent"  # the bytes of MPI's messages, at each end
    RECEIVED = "received"
    CPU = "cpu_samples"  # the CPU time that samples stand for


@dataclass(frozen=True)
class HostSummary:
    """Everything that a tally needs from the trace of one host, or of several. Names are as recorded."""

    totals: pl.DataFrame = field(default_factory=TOTALS.to_frame)
    diagnostics: pl.DataFrame = field(default_factory=DIAGNOSTICS.to_frame)
    labels: Sequence[str] = ()  # the user's labels, which --metadata shows
    starts: int = 0  # how often the program resumed the recording
    telemetry: pl.DataFrame = field(default_factory=TELEMETRY.to_frame)
    timers: pl.DataFrame = field(default_factory=TIMERS.to_frame)
    has_self_times: bool = False  # self times were computed, even if that gave no rows
    time_in_calls: int = 0  # in which some thread of a rank was inside a call, added up over the ranks
    ranks_with_calls: int = 0  # a host that has no ranks counts as one

    @classmethod
    def concat(cls, summaries: Sequence[HostSummary]) -> HostSummary:
        if len(summaries) < 2:
            return summaries[0] if summaries else cls()
        return cls(
            pl.concat(each.totals for each in summaries),
            pl.concat(each.diagnostics for each in summaries),
            [label for each in summaries for label in each.labels],
            sum(each.starts for each in summaries),
            pl.concat(each.telemetry for each in summaries),
            pl.concat(each.timers for each in summaries),
            all(each.has_self_times for each in summaries),
            sum(each.time_in_calls for each in summaries),
            sum(each.ranks_with_calls for each in summaries),
        )


def renamed(rows: pl.DataFrame, long_copy_names: bool) -> pl.DataFrame:
    """Returns the rows with their names as the tally shows them."""

    def shown(distinct: pl.DataFrame) -> pl.Series:
        table, names = pl.col("table"), distinct["name"]
        return distinct.select(
            pl.when(table == TotalKind.DEVICE)
            .then(command_names(names, long_copy_names))
            .when(table == TotalKind.TRAFFIC)
            .then(transfer_names(names, long_copy_names))
            .otherwise("name")
        ).to_series()

    return rows.with_columns(name=texts.once_each(rows, ["table", "name"], shown))


def merge(rows: pl.DataFrame, keys: Iterable[str]) -> pl.DataFrame:
    return texts.grouped(rows, keys, pl.sum("count", "errors", "total"), pl.min("min"), pl.max("max"))
