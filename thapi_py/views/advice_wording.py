"""Words advice, for both ``thapi advise`` and the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from thapi_py.analysis.advice.findings import DeviceUse, Finding, Gap
from thapi_py.base import units

NOTHING = "No rule found anything to fix."

Device = tuple[str | None, int | None]  # its host and its id


def share(part: int, whole: int) -> str:
    return f"{units.time(part)} ({part / whole:.0%})" if whole else units.time(part)


def evidence(finding: Finding) -> str:
    others = f", the worst of {finding.processes} processes" if finding.processes > 1 else ""
    return f"In {finding.where}{others}: {finding.evidence}."


def device(host: str | None, number: int | None, name: str | None = None) -> str:
    name = name or ("Unknown device" if number is None else f"Device {number:#x}")
    return f"{name} on {host}" if host else name


def devices(uses: Sequence[DeviceUse]) -> dict[Device, str]:
    """Returns what to call each. Devices of one host that share a name have their ids too."""
    namesakes = Counter((each.host, each.name) for each in uses)

    def name(use: DeviceUse) -> str | None:
        return f"{use.name} ({use.device:#x})" if use.name and namesakes[use.host, use.name] > 1 else use.name

    return {(each.host, each.device): device(each.host, each.device, name(each)) for each in uses}


def when(gap: Gap, origin: int) -> str:
    """Returns the gap's start as --time-range counts it, to a tenth of its length."""
    return units.moment(gap.start - origin, within=gap.duration // 10)


def meanwhile(gap: Gap) -> str:
    if gap.behind:
        return f"host in {gap.behind} for {units.time(gap.covered)}" + (
            f", at {gap.site}" if gap.site else ""
        )
    if gap.in_calls:
        return f"issuing thread in traced calls for {share(gap.in_calls, gap.duration)} in all"
    return "issuing thread in no traced call"
