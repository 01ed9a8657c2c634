"""Imports OpenMP. The reader pairs entries and exits; transfers and libgomp's last barriers are records."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.backends.needs import OpenMPNeeds
from thapi_py.backends.omp_barriers import ImplicitBarriers
from thapi_py.backends.omp_rows import DATA_OPS, row_name
from thapi_py.backends.shared import memory_kind
from thapi_py.tables.batch import Batch


class OpenMP(OpenMPNeeds, Importer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._barriers = ImplicitBarriers(context)

    def row_name(self, function: str) -> str:
        return function.replace("__", ":")

    def feed(self, records: Records) -> Batch:
        return Batch(calls=self._barriers.ended(records), traffic=self._traffic(records[self.TRANSFERS]))

    def held(self) -> Sequence[int]:
        return self._barriers.held()

    def finish(self) -> Batch:
        return Batch(calls=self._barriers.unfinished())

    def _traffic(self, transfers: pl.DataFrame) -> list[pl.LazyFrame]:
        if transfers.is_empty():
            return []
        name = (
            pl.when(pl.col("is_emi") != 0)
            .then(row_name("ompt_callback_target_data_op_emi", DATA_OPS))
            .otherwise(row_name("ompt_callback_target_data_op", DATA_OPS))
        )
        # If an operation is written as one event inside another call, the reader attaches its transfer to
        # that outer call.
        is_own_call = self.context.function_name() == name
        rows = transfers.lazy().with_columns(
            memory_kind("source"),
            memory_kind("destination"),
            name=name,
            call=pl.when(is_own_call).then("call"),
            start=pl.when(is_own_call)
            .then("call_start")
            .otherwise(pl.col("began") + self.context.clock_offset),
        )
        return [rows]
