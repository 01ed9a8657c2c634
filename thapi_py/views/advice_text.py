"""Advice for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from thapi_py.analysis.advice.findings import Advice, Bandwidth, DeviceUse, Finding
from thapi_py.base import units
from thapi_py.base.names import printable
from thapi_py.views import advice_wording as wording
from thapi_py.views.text import tables
from thapi_py.views.text.screen import filled

_WIDTH = 100  # of a finding's sentences, at most
_MOST_DEVICES = 16
_INDENT = "   "


def render(advice: Advice, width: int | None = None) -> str:
    """No line is wider than ``width``. Without one, only a finding's sentences are wrapped."""
    prose = min(width or _WIDTH, _WIDTH)
    blocks = [list(_finding(number, each, prose)) for number, each in enumerate(advice.findings, 1)]
    blocks = blocks or [[wording.NOTHING]]
    devices, names = advice.devices, wording.devices(advice.devices)
    if len(devices) > _MOST_DEVICES:
        blocks.append([f"The {_MOST_DEVICES} idlest of {len(devices)} devices follow; --json has them all."])
        devices = sorted(devices, key=lambda each: -each.idle)[:_MOST_DEVICES]
    blocks += [list(_device(each, names[each.host, each.device], advice.origin)) for each in devices]
    if advice.bandwidths:
        blocks.append(_bandwidths(advice.bandwidths, width))
    return "\n".join(filled(map(printable, block), width, 2 * len(_INDENT)) for block in blocks)


def _finding(number: int, finding: Finding, width: int) -> Iterator[str]:
    stake = wording.share(finding.at_stake, finding.span)
    yield f"{number}. {finding.title} [{finding.rule}]: {stake} at stake"
    for text in (wording.evidence(finding), finding.advice):
        yield from textwrap.wrap(
            printable(text), width, initial_indent=_INDENT, subsequent_indent=_INDENT, break_long_words=False
        )
    yield from (f"{_INDENT}at {site}" for site in finding.sites)


def _device(use: DeviceUse, name: str, origin: int) -> Iterator[str]:
    span = use.busy + use.idle
    yield f"{name}: busy {wording.share(use.busy, span)}, idle {wording.share(use.idle, span)}"
    yield (
        f"{_INDENT}computing {units.time(use.computing)}, copying {units.time(use.copying)}, "
        f"both at once {units.time(use.overlap)}"
    )
    if use.untimed:
        yield f"{_INDENT}{use.untimed} command(s) have no timing, and count as idle time"
    for gap in use.gaps:
        length = units.time(gap.duration)
        yield f"{_INDENT}gap of {length:>8} at {wording.when(gap, origin)}, {wording.meanwhile(gap)}"


def _bandwidths(bandwidths: list[Bandwidth], width: int | None) -> list[str]:
    rows = [("Direction", "Copies", "Bytes", "Time", "Bandwidth")] + [
        (
            each.direction,
            str(each.copies),
            units.size(each.bytes),
            units.time(each.time),
            units.rate(each.bytes, each.time),
        )
        for each in bandwidths
    ]
    lines = tables.aligned(rows, right=range(1, 5), bars=True)
    if width is None or max(map(len, lines)) <= width:
        return lines
    return ["{}: {} copies moved {} in {}, at {}".format(*row) for row in rows[1:]]
