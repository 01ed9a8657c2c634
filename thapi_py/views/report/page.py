"""Puts the report together as one page."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from thapi_py.analysis.advice.findings import Advice
from thapi_py.analysis.report import Report
from thapi_py.base import units
from thapi_py.base.version import __version__
from thapi_py.tables.totals import TotalKind
from thapi_py.views import advice_wording
from thapi_py.views.report import communication, devices, flame, grids, plots, telemetry, text
from thapi_py.views.tally import elapsed

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"
_HERE = Path(__file__).parent
_MOST_LINES = 30  # of findings, of losses and of metadata
_MOST_ENDINGS = 5
_LINKS = {
    "findings": "Findings",
    "tallies": "Tallies",
    "communication": "MPI",
    "flame-graph": "Flame graph",
    "sites": "Sites",
    "utilisation": "Utilisation",
    "durations": "Durations",
    "bandwidth": "Bandwidth",
    "telemetry": "Telemetry",
    "run": "Run",
}
SECTIONS = tuple(_LINKS)


def render(report: Report, only: Collection[str] | None = None) -> str:
    """With ``only``, the page has just those of ``SECTIONS`` and the banners. It is then for an iframe."""
    if unknown := sorted(set(only or ()) - set(SECTIONS)):
        raise ValueError(f"the report has no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    wanted = [each for each in SECTIONS if only is None or each in only]
    advice, curves = report.advice or Advice(), report.curves
    mpi = communication.parts(report.communication) if report.communication else None
    graph = flame.graph(report.call_tree) if report.call_tree else None
    sites, readings = list(grids.sites(report.sections)), telemetry.grid(report.telemetry)
    has_only_samples = {each.table for each in report.sections} == {TotalKind.CPU}
    names = advice_wording.devices(advice.devices)
    curved = plots.plots(curves, advice.origin, names) if curves and not has_only_samples else {}
    sampled = telemetry.plots(curves.samples, advice.origin) if curves else None
    # For each section that may be absent: what it has to show, and what its script would draw.
    parts: dict[str, tuple[object, object]] = {
        "communication": (mpi, mpi and mpi.plots),
        "flame-graph": (graph, graph and graph["boxes"]),
        "sites": (sites, None),
        **{name: (plot, not plot["isEmpty"] and plot) for name, plot in curved.items()},
        "telemetry": (readings or sampled, sampled),
    }
    present = {"findings", "tallies", "run", *(name for name, (content, _) in parts.items() if content)}
    drawn = {name: plot for name, (_, plot) in parts.items() if plot and name in wanted}
    drawers = ["numbers.js", "drawing.js", "timelines.js", "plots.js", "flame.js", "communication.js"]
    scripts = [
        _read("tables.js"),
        *([get_plotlyjs(), *map(_read, drawers)] if drawn else []),
        _read("page.js"),
    ]
    return SIGNATURE + _template().render(
        report=report,
        is_whole=only is None,
        shown={each: _LINKS[each] for each in wanted if each in present},
        absent=[_LINKS[each] for each in wanted if each not in present],
        elapsed=report.run and elapsed.sentence(report.run),
        tallies=list(grids.tallies(report.sections)),
        sites=sites,
        flame=graph,
        devices=list(devices.grids(advice, names)),
        plots=curved,
        readings=readings,
        sampled=sampled,
        mpi=mpi,
        drawn=drawn,
        scripts=scripts,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(name=text.name, sentence=text.sentence, message=text.message, time=units.time)
    environment.globals.update(
        wording=advice_wording,
        most=_MOST_LINES,
        most_endings=_MOST_ENDINGS,
        left_out=text.left_out,
        longest_name=text.LONGEST_NAME,
        version=__version__,
        style=_read("page.css"),
    )
    return environment.from_string(_read("page.html"))


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
