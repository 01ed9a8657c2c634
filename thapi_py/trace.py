"""``Trace``, the public class that gives a saved trace as tables."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.ingest import ReadOptions, pipeline, read_tables, read_timers
from thapi_py.store.sources import discover
from thapi_py.tables import schemas

if TYPE_CHECKING:
    import pyarrow

_TABLES = tuple(schemas.SCHEMAS)


class Trace:
    """What ``thapi_py.open`` returns. The first use of a table reads the whole trace into memory."""

    def __init__(self, path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> None:
        self._files = discover([Path(each) for each in (path, *more)])

    @property
    def calls(self) -> pl.DataFrame:
        """A row per host call."""
        return self._table("calls")

    @property
    def device(self) -> pl.DataFrame:
        """A row per kernel, copy, fill or barrier."""
        return self._table("device")

    @property
    def traffic(self) -> pl.DataFrame:
        """A row per explicit transfer."""
        return self._table("traffic")

    @property
    def messages(self) -> pl.DataFrame:
        """A row per MPI point-to-point message, with the calls at both ends."""
        return self._table("messages")

    @property
    def waits(self) -> pl.DataFrame:
        """A row for each time that an MPI call waited for another rank."""
        return self._table("waits")

    @property
    def samples(self) -> pl.DataFrame:
        """A row per telemetry value."""
        return self._table("samples")

    @property
    def cpu_samples(self) -> pl.DataFrame:
        """A row per sample of a running thread."""
        return self._table("cpu_samples")

    @property
    def stacks(self) -> pl.DataFrame:
        """A row per frame of each stack of a call or a CPU sample."""
        return self._table("stacks")

    @property
    def diagnostics(self) -> pl.DataFrame:
        """A row per kind of loss. Empty when everything was measured."""
        return self._table("diagnostics")

    @cached_property
    def timers(self) -> pl.DataFrame:
        """A row each time that a process chose how to time its CUDA or HIP commands."""
        return read_timers(self._files) if self._files.summaries else self._tables["timers"]

    def to_arrow(self, table: str) -> pyarrow.Table:
        """The table of that name, for pandas, DuckDB and the like."""
        if table not in _TABLES:
            raise ThapiError(f"there is no table {table!r}; choose from {', '.join(_TABLES)}")
        return self._table(table).to_arrow()

    def _table(self, name: str) -> pl.DataFrame:
        self._files.require_raw(f"the {name} table")
        is_kept = name == "diagnostics" or (
            name == "samples" and pipeline.holds_upstream_samples(self._files)
        )
        if not is_kept and pipeline.holds_only_totals(self._files):
            raise ThapiError(
                f"upstream iprof kept only this trace's totals, so it has no {name} table; "
                "`iprof -r` shows them"
            )
        return (self._matched if name in schemas.MATCHED else self._tables)[name]

    @cached_property
    def _matched(self) -> dict[str, pl.DataFrame]:
        return read_tables(self._files, ReadOptions(), schemas.MATCHED)

    @cached_property
    def _tables(self) -> dict[str, pl.DataFrame]:
        return read_tables(self._files, ReadOptions())
