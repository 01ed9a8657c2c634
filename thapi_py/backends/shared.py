"""Imports the records that belong to no single API: names, devices, ranks, transfers and labels."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Importer, Records, count_of
from thapi_py.backends.needs import DEVICES, LABELS, NAMES, RANKS, TRANSFERS, SharedNeeds
from thapi_py.registry import MEMORY_KINDS
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_MEMORY_KINDS = pl.Series(MEMORY_KINDS)


def memory_kind(column: str) -> pl.Expr:
    return pl.lit(_MEMORY_KINDS).gather(pl.col(column), null_on_oob=True).alias(column)


class SharedRecords(SharedNeeds, Importer):
    """Runs before the other importers, which need the names that it collects."""

    def feed(self, records: Records) -> Batch:
        self.context.names.update(records[NAMES].select("id", "text").iter_rows())
        self.context.name_devices(records[DEVICES])
        self.context.ranks.update(records[RANKS].select("pid", "rank").iter_rows())
        self.context.labels.extend(records[LABELS]["value"].drop_nulls())
        if records[TRANSFERS].is_empty():
            return Batch()
        # A transfer whose call's entry was lost cannot be attributed to a function.
        has_no_call = pl.col("call").is_null()
        self.context.count(Diagnostic.UNMATCHED_RECORDS, count_of(records[TRANSFERS], has_no_call))
        transfers = records[TRANSFERS].lazy().drop_nulls("call")
        rows = transfers.with_columns(
            memory_kind("source"),
            memory_kind("destination"),
            backend=self.context.function_backend(),
            name=self.context.function_name(),
            start="call_start",
        )
        return Batch(traffic=[rows])
