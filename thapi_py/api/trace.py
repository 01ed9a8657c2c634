"""``Trace``, the public class that gives a saved trace as tables, tallies, findings and plots."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from thapi_py.analysis import advice, emptiness, report, tally, warnings
from thapi_py.analysis.advice.findings import Advice
from thapi_py.api import arguments
from thapi_py.api.arguments import TimeRange
from thapi_py.base import units
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.names import printable, shortened
from thapi_py.ingest import ReadOptions, pipeline, read_tables, read_timers
from thapi_py.store.sources import TraceFiles, discover
from thapi_py.tables import schemas
from thapi_py.views import advice_frames, notebook
from thapi_py.views.tally import csv, elapsed

if TYPE_CHECKING:
    import pyarrow

_TABLES = tuple(schemas.SCHEMAS)
_PLOTS = ("communication", "flame-graph", "utilisation", "durations", "bandwidth", "telemetry")
_MOST_TO_TALLY = 1 << 30  # bytes, for the HTML form, which must come at once


class Trace:
    """What ``thapi_py.open`` returns. The first use of a table reads the whole trace into memory."""

    def __init__(self, path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> None:
        self._files = discover([Path(each) for each in (path, *more)])
        self.paths = tuple(Path(each).absolute() for each in (path, *more))
        self._advice: dict[Filters, tuple[Advice, list[str]]] = {}
        self._reports: dict[Filters, report.Report] = {}

    def __repr__(self) -> str:
        return printable(f"<Trace {'; '.join(self._description())}>")

    def _repr_html_(self) -> str:
        lines = list(self._description())
        if self._totals_files.size() > _MOST_TO_TALLY:
            return notebook.trace([*lines, "This trace is large, so its totals wait for .tally()"], [])
        totals = tally.compute(self._totals_files, tally.TallyOptions())
        lines += [elapsed.sentence(totals.run)] if totals.run else []
        lines += [*totals.losses, *emptiness.warnings_of(totals.emptiness)]
        return notebook.trace([*dict.fromkeys(lines)], totals.sections)

    def _description(self) -> Iterator[str]:
        """Reads no events."""
        yield ", ".join(map(str, self.paths))
        manifests = self._files.manifests
        if len(manifests) == 1:
            [run] = manifests
            facts = [
                shortened(printable(shlex.join(run.command)), 120),
                run.elapsed is not None and units.time(run.elapsed),
                run.ranks and f"{run.ranks:,} ranks",
                f"{len(run.hosts):,} hosts" if len(run.hosts) > 1 else "".join(run.hosts),
                run.started and f"started {run.started}",
            ]
            yield ", ".join(each for each in facts if isinstance(each, str) and each)
        elif manifests:
            yield f"{len(manifests):,} recordings"
        yield from ["totals only"] if self._files.summaries else []
        yield from self._files.endings

    def tally(
        self,
        *,
        region: str | None = None,
        time_range: TimeRange | None = None,
        backends: arguments.Backends = None,
        extended: bool = False,
        by_rank: bool = False,
        by_site: bool = False,
        self_time: bool = False,
        kernel_verbose: bool = False,
    ) -> pl.DataFrame:
        """The rows of ``iprof -r --csv``, with that command's options. It does not load the tables."""
        only = arguments.filters(region, time_range)
        files = self._files if only else self._totals_files
        if extended and by_rank:
            raise ThapiError("a tally is either extended or by rank")
        if by_site:
            files.require_stacks("a tally by site")
        options = tally.TallyOptions(
            arguments.selection(backends),
            per_thread=extended,
            by_rank=by_rank,
            by_site=by_site,
            details=kernel_verbose,
            self_time=self_time,
            filters=only,
        )
        totals = tally.compute(files, options)
        said = [*totals.losses, *(totals.blame.notes if totals.blame else ())]
        if totals.left_out and not totals.sections:
            said.append(warnings.left_out(totals.left_out, "the choice of backends"))
        if not only or totals.telemetry.is_empty():  # a filter may select samples alone
            said += emptiness.warnings_of(totals.emptiness)
        arguments.warn(said)
        return notebook.narrowed(csv.frame(totals.sections, options, totals.telemetry, totals.blame))

    def findings(self, *, region: str | None = None, time_range: TimeRange | None = None) -> pl.DataFrame:
        """A row per finding of ``thapi advise``, the most time at stake first."""
        return advice_frames.findings(self._advised(region, time_range))

    def device_use(self, *, region: str | None = None, time_range: TimeRange | None = None) -> pl.DataFrame:
        """A row per device, with its busy and idle time and its largest gaps."""
        return advice_frames.device_use(self._advised(region, time_range))

    def bandwidths(self, *, region: str | None = None, time_range: TimeRange | None = None) -> pl.DataFrame:
        """A row per direction of copies, with their bytes and their device time."""
        return notebook.narrowed(advice_frames.bandwidths(self._advised(region, time_range)))

    def plot(
        self, *names: str, region: str | None = None, time_range: TimeRange | None = None
    ) -> notebook.Page:
        """The report's plots of these names, or all that the trace has, for a notebook to show inline."""
        if unknown := [each for each in names if each not in _PLOTS]:
            raise ThapiError(f"there is no plot {unknown[0]!r}; choose from {', '.join(_PLOTS)}")
        return self._page(names or _PLOTS, region, time_range)

    def report(self, *, region: str | None = None, time_range: TimeRange | None = None) -> notebook.Page:
        """The page of ``thapi report``, for a notebook to show inline."""
        return self._page(None, region, time_range)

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

    def _advised(self, region: str | None, time_range: TimeRange | None) -> Advice:
        if (only := arguments.filters(region, time_range)) not in self._advice:
            self._advice[only] = advice.compute(self._files, only)
        result, said = self._advice[only]
        arguments.warn(said, depth=2)
        return result

    def _page(
        self, sections: tuple[str, ...] | None, region: str | None, time_range: TimeRange | None
    ) -> notebook.Page:
        from thapi_py.views.report import page  # Jinja and Plotly are slow to import

        if (only := arguments.filters(region, time_range)) not in self._reports:
            self._reports[only] = report.gather(self._files, only, name=self.paths[0].name)
        gathered = self._reports[only]
        arguments.warn(gathered.losses, depth=2)
        title = f"{', '.join(sections or ['report'])} of {self.paths[0].name}"
        return notebook.Page(title, page.render(gathered, sections))

    @cached_property
    def _totals_files(self) -> TraceFiles:
        return discover(self.paths, prefer_summaries=True)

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
