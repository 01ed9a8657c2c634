"""Puts the report together as one page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from thapi_py.analysis.advice.findings import Advice
from thapi_py.analysis.call_tree import CallTree
from thapi_py.analysis.mpi.results import Communication
from thapi_py.analysis.tally.elapsed import Run
from thapi_py.analysis.tally.sections import Section
from thapi_py.analysis.timeseries.curves import Curves
from thapi_py.base import units
from thapi_py.base.version import __version__
from thapi_py.tables.totals import TotalKind
from thapi_py.views.report import communication, flame, grids, plots, text
from thapi_py.views.tally import elapsed

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"
_HERE = Path(__file__).parent
_MOST_LINES = 30  # of findings, of losses and of metadata


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section] = ()  # their rows may be split by site
    metadata: Sequence[str] = ()
    losses: Sequence[str] = ()
    filtered: str = ""  # as in "region solve"
    run: Run | None = field(default=None, kw_only=True)
    communication: Communication | None = field(default=None, kw_only=True)
    # These need the raw trace.
    advice: Advice | None = None
    curves: Curves | None = None
    origin: int = 0  # the time of its first event
    call_tree: CallTree | None = None

    @property
    def has_cpu_samples(self) -> bool:
        return any(each.table == TotalKind.CPU for each in self.sections)


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(name=text.name, sentence=text.sentence, time=units.time)
    advice = report.advice
    mpi = communication.parts(report.communication) if report.communication else None
    drawers = ["plots.js"] if report.curves else []
    drawers += ["communication.js"] if mpi and mpi.plots else []
    plotting = [get_plotlyjs(), *map(_read, ["drawing.js", *drawers])] if drawers else []
    return SIGNATURE + environment.from_string(_read("page.html")).render(
        report=report,
        elapsed=report.run and elapsed.sentence(report.run),
        tallies=list(grids.tallies(report.sections)),
        sites=list(grids.sites(report.sections)),
        flame=report.call_tree and flame.graph(report.call_tree),
        has_only_samples={each.table for each in report.sections} == {TotalKind.CPU},
        devices=grids.devices(advice.devices) if advice and advice.devices else None,
        plots=report.curves and plots.plots(report.curves, report.origin),
        mpi=mpi,
        most=_MOST_LINES,
        left_out=text.left_out,
        longest_name=text.LONGEST_NAME,
        version=__version__,
        style=_read("page.css"),
        scripts=[_read("tables.js"), *plotting],
    )


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
