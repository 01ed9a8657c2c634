"""The tables of the devices and of their gaps, in the words of ``thapi advise``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from thapi_py.analysis.advice.findings import Advice, Gap
from thapi_py.base import units
from thapi_py.views import advice_wording as wording
from thapi_py.views.report import text
from thapi_py.views.report.grids import Cell, Grid, cell, share

_MOST_DEVICES = 64
_MOST_GAPS = 50


def grids(advice: Advice, names: Mapping[wording.Device, str]) -> Iterator[Grid]:
    if advice.devices:
        yield _uses(advice, names)
    if any(each.gaps for each in advice.devices):
        yield _gaps(advice, names)


def _uses(advice: Advice, names: Mapping[wording.Device, str]) -> Grid:
    shown = sorted(advice.devices, key=lambda each: -each.idle)[:_MOST_DEVICES]
    has_untimed = any(each.untimed for each in shown)
    heads = ["Device", "Idle", "Busy", "Busy share", "Computing", "Copying", "Both"] + has_untimed * [
        "Untimed"
    ]
    rows = [
        [
            Cell(text.name(names[each.host, each.device])),
            *(cell(time, units.time) for time in (each.idle, each.busy)),
            share(each.busy, each.busy + each.idle),
            *(cell(time, units.time) for time in (each.computing, each.copying, each.overlap)),
            cell(each.untimed, "{:,}".format),
        ][: len(heads)]
        for each in shown
    ]
    return Grid(
        "Devices",
        "from each one's first command to its last",
        heads,
        rows,
        [],
        text.left_out(len(shown), len(advice.devices), "devices, the least idle"),
        caption="Untimed is the number of commands that have no timing. They count as idle time."
        * has_untimed,
    )


def _shortened(gap: Gap) -> Gap:
    return replace(gap, behind=gap.behind and text.name(gap.behind), site=gap.site and text.name(gap.site))


def _gaps(advice: Advice, names: Mapping[wording.Device, str]) -> Grid:
    gaps = [(use, gap) for use in advice.devices for gap in use.gaps]
    shown = sorted(gaps, key=lambda each: -each[1].duration)[:_MOST_GAPS]
    rows = [
        [
            Cell(text.name(names[use.host, use.device])),
            cell(gap.duration, units.time),
            Cell(wording.when(gap, advice.origin), gap.start - advice.origin),
            Cell(wording.meanwhile(_shortened(gap))),
        ]
        for use, gap in shown
    ]
    return Grid(
        "Gaps",
        "each device's longest idle intervals",
        ["Device", "Gap", "Began at", "Meanwhile"],
        rows,
        [],
        text.left_out(len(shown), len(gaps), "gaps, the shortest"),
        ends_in_words=True,
    )
