"""Runs a query on a trace, and holds as little of the trace as the query allows."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis import sql, sql_plans
from thapi_py.analysis.emptiness import nothing_within
from thapi_py.analysis.sql_stream import StreamedTable
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, scan_tables
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import slices
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import BATCHED, FILTERED

_POLARS_ROWS_AT_ONCE = 100_000


class _Selection:
    """Notes whether the filters select a row. Only all the tables together show that a region is wrong."""

    def __init__(self, only: Filters) -> None:
        self._only, self._is_empty = only, bool(only)

    def watch(self, batch: Batch) -> None:
        frames = (frame for table in FILTERED for frame in batch.public(table))
        if self._is_empty and any(each.select("host").head(1).collect().height for each in frames):
            self._is_empty = False

    def require_rows(self) -> None:
        if self._is_empty:
            raise ThapiError(nothing_within(self._only))


def answer(
    query: str, files: TraceFiles, only: Filters, options: ReadOptions, on_progress: Progress
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the query's rows, and the trace's diagnostics. ``options`` must have the filters."""
    query, selection = sql.exact(query), _Selection(only)
    operands = sql_plans.operands(query)

    def tell(count: int) -> None:
        on_progress(count // (len(operands) + 1))

    for span, operand in operands:  # each takes a reading of its own
        number = StreamedTable(files, options, operand.table, tell, selection.watch).given_to(operand.run)
        query = sql_plans.with_number(query, span, number.to_series())
    if plan := sql_plans.streamed(query):
        table = StreamedTable(files, options, plan.table, tell, selection.watch)
        rows = table.given_to(plan.run)
        selection.require_rows()
        return rows, table.diagnostics
    with sql.explaining(query):  # its WHERE already runs here
        tables = scan_tables(files, options, sql_plans.parts(query), tell, selection.watch)
    selection.require_rows()
    del tables["timers"]  # which is not offered to SQL
    at_once = slices.height(*(tables[name] for name in BATCHED if name in tables))
    with pl.Config(streaming_chunk_size=at_once if at_once < _POLARS_ROWS_AT_ONCE else None):
        return sql.run(query, tables), tables["diagnostics"].collect()
