"""Advice for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from thapi_py.analysis.advice.findings import Advice, Bandwidth, DeviceUse, Finding
from thapi_py.base import units
from thapi_py.base.names import printable
from thapi_py.views.text import tables

_WIDTH = 100
_MOST_DEVICES = 16


def render(advice: Advice) -> str:
    blocks = [list(_finding(number, each)) for number, each in enumerate(advice.findings, 1)]
    blocks = blocks or [["No rule found anything to fix."]]
    devices = advice.devices
    if len(devices) > _MOST_DEVICES:
        blocks.append([f"The {_MOST_DEVICES} idlest of {len(devices)} devices follow; --json has them all."])
        devices = sorted(devices, key=lambda each: -each.idle)[:_MOST_DEVICES]
    blocks += [list(_device(each)) for each in devices]
    if advice.bandwidths:
        blocks.append(_bandwidths(advice.bandwidths))
    return "\n".join("".join(f"{printable(line)}\n" for line in block) for block in blocks)


def _share(part: int, whole: int) -> str:
    return f"{units.time(part)} ({part / whole:.0%})" if whole else units.time(part)


def _finding(number: int, finding: Finding) -> Iterator[str]:
    yield f"{number}. {finding.title} [{finding.rule}]: {_share(finding.at_stake, finding.span)} at stake"
    others = f", the worst of {finding.processes} processes" if finding.processes > 1 else ""
    for text in (f"In {finding.where}{others}: {finding.evidence}.", finding.advice):
        yield from textwrap.wrap(
            printable(text), _WIDTH, initial_indent="   ", subsequent_indent="   ", break_long_words=False
        )
    yield from (f"   at {site}" for site in finding.sites)


def _device(use: DeviceUse) -> Iterator[str]:
    span = use.busy + use.idle
    name = "Unknown device" if use.device is None else f"Device {use.device:#x}"
    name += f" on {use.host}" if use.host else ""
    yield f"{name}: busy {_share(use.busy, span)}, idle {_share(use.idle, span)}"
    yield (
        f"   computing {units.time(use.computing)}, copying {units.time(use.copying)}, "
        f"both at once {units.time(use.overlap)}"
    )
    if use.untimed:
        yield f"   {use.untimed} command(s) have no timing, and count as idle time"
    for gap in use.gaps:
        behind = f"{gap.behind} for {units.time(gap.covered)}" if gap.behind else "no one traced function"
        behind += f", at {gap.site}" if gap.site else ""
        yield f"   gap of {units.time(gap.duration):>8}, host in {behind}"


def _bandwidths(bandwidths: list[Bandwidth]) -> list[str]:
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
    return tables.aligned(rows, right=range(1, 5), bars=True)
