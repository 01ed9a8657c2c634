"""Gives a query one table of a trace while it is read, a batch at a time and in no order."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.ingest import pipeline
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.whole_tables import Watch, for_tables
from thapi_py.store.sources import TraceFiles
from thapi_py.tables import schemas, slices
from thapi_py.tables.batch import Batch

Result = TypeVar("Result")

# A further column, which numbers the rows of each source as they come. That breaks a table's last ties.
ARRIVAL = "thapi_arrival"


def schema_of(table: str) -> pl.Schema:
    return pl.Schema(schemas.SCHEMAS[table] | {ARRIVAL: pl.UInt64()})


class _Abandoned(Exception):
    pass


class StreamedTable:
    """Polars pulls rows, and ``pipeline.fold`` pushes them. So that runs on a thread, and fills a queue."""

    def __init__(
        self, files: TraceFiles, options: ReadOptions, table: str, on_progress: Progress, watch: Watch
    ) -> None:
        self._files, self._options, self._table = files, for_tables(options, [table]), table
        self._on_progress, self._watch = on_progress, watch
        self._columns: list[str] = []  # none once the query wants no more rows
        self._queue = queue.Queue[pl.DataFrame | None](1)
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._starting, self._is_abandoned = threading.Lock(), False
        self._error: BaseException | None = None
        self.diagnostics = schemas.DIAGNOSTICS.to_frame()

    def given_to(self, query: Callable[[pl.LazyFrame], Result]) -> Result:
        """``query`` may scan the table once. The trace is read to its end regardless, for ``diagnostics``."""
        try:
            result = query(slices.deferred(self._scan, schema_of(self._table)))
        except Exception:
            self._is_abandoned = True
            if self._thread.ident:
                self._wait()
            raise
        self._start()
        self._wait()
        return result

    def _start(self) -> None:
        with self._starting:
            if not self._thread.ident:
                self._thread.start()

    def _scan(self, columns: list[str] | None) -> Iterator[pl.LazyFrame]:
        self._columns = columns or list(schema_of(self._table))
        self._start()
        for rows in self._queued():
            yield from (each.lazy() for each in slices.bounded(rows))

    def _queued(self) -> Iterator[pl.DataFrame]:
        while (rows := self._queue.get()) is not None:
            yield rows
        self._queue.put(None)  # both ``_scan`` and ``_wait`` must see the end

    def _wait(self) -> None:
        """Raises what ended the reading early. The query saw only an end of its rows."""
        self._columns = []
        for _ in self._queued():
            pass
        if self._error and not isinstance(self._error, _Abandoned):
            raise self._error

    def _read(self) -> None:
        try:
            outcome = pipeline.fold(self._files, self._send, self._options, self._tell)
            self.diagnostics = outcome.diagnostics.frame()
        except BaseException as error:
            self._error = error
        finally:
            self._queue.put(None)

    def _tell(self, count: int) -> None:
        if self._is_abandoned:
            raise _Abandoned
        self._on_progress(count)

    def _send(self, batches: Iterator[Batch]) -> None:
        sent = 0
        for batch in batches:
            self._watch(batch)
            for frame in batch.public(self._table):
                if columns := self._columns:
                    own = [name for name in columns if name != ARRIVAL] or ["host"]
                    for rows in slices.computed(self._table, frame.select(own)):
                        arrival = pl.int_range(sent, sent + rows.height, dtype=pl.UInt64).alias(ARRIVAL)
                        self._queue.put(rows.with_columns(arrival).select(columns))
                        sent += rows.height
