"""Puts the report together as one page."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from thapi_py.analysis.report import Report
from thapi_py.base import units
from thapi_py.base.version import __version__
from thapi_py.tables.totals import TotalKind
from thapi_py.views.report import communication, flame, grids, plots, text
from thapi_py.views.tally import elapsed

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"
_HERE = Path(__file__).parent
_MOST_LINES = 30  # of findings, of losses and of metadata
SECTIONS = (
    *("findings", "tallies", "communication", "flame-graph", "sites"),
    *("utilisation", "durations", "bandwidth", "telemetry", "run"),
)


def render(report: Report, only: Collection[str] | None = None) -> str:
    """With ``only``, the page has just those of ``SECTIONS``, and no header. It is then for an iframe."""
    if unknown := sorted(set(only or ()) - set(SECTIONS)):
        raise ValueError(f"the report has no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    wanted = SECTIONS if only is None else only
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(name=text.name, sentence=text.sentence, time=units.time)
    advice = report.advice
    mpi = communication.parts(report.communication) if report.communication else None
    has_plots = {*wanted} & {"flame-graph", "utilisation", "durations", "bandwidth", "telemetry"}
    drawers = ["plots.js"] if report.curves and has_plots else []
    drawers += ["communication.js"] if mpi and mpi.plots and "communication" in wanted else []
    plotting = [get_plotlyjs(), *map(_read, ["drawing.js", *drawers])] if drawers else []
    return SIGNATURE + environment.from_string(_read("page.html")).render(
        report=report,
        wanted=wanted,
        is_whole=only is None,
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
