"""What ``thapi advise`` finds. Times are nanoseconds, and starts are as in the tables."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    rule: str  # as in "tiny-copies"
    title: str
    evidence: str
    advice: str
    at_stake: int


@dataclass(frozen=True)
class Gap:
    start: int
    duration: int
    behind: str | None  # the host call that covers most of it; None if the program was in no traced call


@dataclass(frozen=True)
class DeviceUse:
    host: str | None
    device: int | None
    busy: int
    idle: int  # between its first command's start and its last one's end
    copying: int
    computing: int
    overlap: int  # of those two
    gaps: list[Gap]  # the largest first


@dataclass(frozen=True)
class Bandwidth:
    direction: str  # as in "pageable to device"
    copies: int
    bytes: int
    time: int


@dataclass(frozen=True)
class Advice:
    findings: list[Finding] = field(default_factory=list)  # the most at stake first
    devices: list[DeviceUse] = field(default_factory=list)
    bandwidths: list[Bandwidth] = field(default_factory=list)
