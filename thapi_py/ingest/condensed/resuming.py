"""Gives the reader of a trace that has been cut what the cut keeps of the earlier events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.self_time import NoSelfTime
from thapi_py.store.condensed import cut_tables, cuts
from thapi_py.store.condensed.cuts import Cut
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.totals import TotalKind


class Earlier:
    """The part of the CTF trace in ``folder`` that ``cut`` stands for."""

    def __init__(self, cut: Cut, folder: Path, options: ReadOptions, context: Context) -> None:
        self._cut, self._path, self._options, self._context = cut, folder / cuts.FILE_NAME, options, context
        self._timers = schemas.TIMERS.to_frame()

    def batch(self, clock: int, first_call: int, with_sites: Callable[[pl.DataFrame], pl.LazyFrame]) -> Batch:
        """Returns MPI's numbering so far. For the whole run it has the totals too, and counts the losses.

        ``with_sites`` gets the totals, whose sites are the ids of stacks.
        """
        options, context = self._options, self._context
        progress = cut_tables.mpi_in(self._cut.tables).of_source(clock, first_call)
        if not options.whole_run:
            unselected = progress.deferred.with_columns(is_selected=False, is_end_selected=False)
            return Batch(progress=replace(progress, deferred=unselected))
        summary = cut_tables.totals_in(self._cut.tables, self._path)
        if options.self_time and not summary.has_self_times:
            raise NoSelfTime(f"{self._path} has no self times, nor the calls; do without them")
        for _, name, detail, count in summary.diagnostics.iter_rows():
            context.count(Diagnostic(name), count, detail)
        context.starts, self._timers = context.starts + summary.starts, summary.timers
        rows = summary.totals.filter((pl.col("table") != TotalKind.SELF) | options.self_time)
        return Batch(totals=[schemas.conform(with_sites(rows), schemas.TOTALS)], progress=progress)

    def finish(self) -> None:
        """A timer was used if it was on either side of the cut."""
        if self._timers.height:
            timers = pl.concat([self._timers, self._context.timers])
            self._context.timers = timers.group_by(pl.exclude("used"), maintain_order=True).max()
