"""A saved trace, as tables."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress
from thapi_py.ingest import pipeline
from thapi_py.reader.stream import Options
from thapi_py.store import summary
from thapi_py.store.sources import TraceFiles, discover
from thapi_py.tables import schemas
from thapi_py.tables.schemas import Batch

if TYPE_CHECKING:
    import pyarrow

_TABLES = tuple(schemas.SCHEMAS)


class Trace:
    """What ``thapi_py.open`` returns. The first use of a table reads the whole trace into memory."""

    def __init__(self, path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> None:
        self._contents = discover([Path(each) for each in (path, *more)])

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
    def samples(self) -> pl.DataFrame:
        """A row per telemetry value."""
        return self._table("samples")

    @property
    def diagnostics(self) -> pl.DataFrame:
        """A row per kind of loss. Empty when everything was measured."""
        return self._table("diagnostics")

    @cached_property
    def timers(self) -> pl.DataFrame:
        """A row each time that a process chose how to time its CUDA or HIP commands."""
        if not self._contents.summaries:
            return self._tables["timers"]
        raw = read_tables(replace(self._contents, summaries=[]), Options(totals_only=True), ())
        rows, _ = summary.read(self._contents.summaries)
        return _in_order(pl.concat([raw["timers"], summary.timers(rows)]))

    def to_arrow(self, table: str) -> pyarrow.Table:
        """The table of that name, for pandas, DuckDB and the like."""
        if table not in _TABLES:
            raise ThapiError(f"there is no table {table!r}; choose from {', '.join(_TABLES)}")
        return self._table(table).to_arrow()

    def _table(self, name: str) -> pl.DataFrame:
        self._contents.require_raw(f"the {name} table")
        is_kept = name == "diagnostics" or (
            name == "samples" and pipeline.holds_upstream_samples(self._contents)
        )
        if not is_kept and pipeline.holds_only_totals(self._contents):
            raise ThapiError(
                f"upstream iprof kept only this trace's totals, so it has no {name} table; "
                "`iprof -r` shows them"
            )
        return self._tables[name]

    @cached_property
    def _tables(self) -> dict[str, pl.DataFrame]:
        return read_tables(self._contents, Options())


_ORDER = {
    "calls": ["start", "id"],
    "device": ["start", "call", "pid", "tid", "raw_name"],
    "traffic": ["start", "call"],
    "samples": ["time", "host", "device", "metric"],
}


def read_tables(
    contents: TraceFiles,
    options: Options,
    wanted: Collection[str] = schemas.BATCHED,
    on_progress: Progress = lambda _: None,
) -> dict[str, pl.DataFrame]:
    """The ``wanted`` tables, the diagnostics and the timers."""
    names = [name for name in schemas.BATCHED if name in wanted]

    def collect(batches: Iterator[Batch]) -> dict[str, list[pl.DataFrame]]:
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in names}
        for batch in batches:
            for name in names:
                parts[name] += pl.collect_all(batch.public(name))
        return parts

    outcome = pipeline.fold(contents, collect, options, on_progress)
    found = {}
    for name in names:
        frames = [frame for parts in outcome.results for frame in parts.pop(name)]
        rows = pl.concat([schemas.SCHEMAS[name].to_frame(), *frames])
        found[name] = rows.sort(_ORDER[name], nulls_last=name == "device", maintain_order=True)
    return found | {"diagnostics": outcome.diagnostics.frame(), "timers": _in_order(outcome.timers)}


def _in_order(timers: pl.DataFrame) -> pl.DataFrame:
    return timers.sort("time", "host", "pid", maintain_order=True)
