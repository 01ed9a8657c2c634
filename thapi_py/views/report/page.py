"""Puts the report together as one page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from thapi_py.analysis.advice.findings import Advice
from thapi_py.analysis.tally.sections import Section
from thapi_py.analysis.timeseries.curves import Curves
from thapi_py.base import units
from thapi_py.base.version import __version__
from thapi_py.views.report import grids, plots, text

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"
_HERE = Path(__file__).parent
_MOST_LINES = 30  # of findings, of losses and of metadata


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section] = ()
    metadata: Sequence[str] = ()
    losses: Sequence[str] = ()
    filtered: str = ""  # as in "region solve"
    # These need the raw trace.
    advice: Advice | None = None
    curves: Curves | None = None
    origin: int = 0  # the time of its first event


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(name=text.name, sentence=text.sentence, time=units.time)
    advice = report.advice
    return SIGNATURE + environment.from_string(_read("page.html")).render(
        report=report,
        tallies=list(grids.tallies(report.sections)),
        devices=grids.devices(advice.devices) if advice and advice.devices else None,
        plots=report.curves and plots.plots(report.curves, report.origin),
        most=_MOST_LINES,
        left_out=text.left_out,
        longest_name=text.LONGEST_NAME,
        version=__version__,
        style=_read("page.css"),
        scripts=[_read("tables.js"), *([get_plotlyjs(), _read("plots.js")] if report.curves else [])],
    )


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
