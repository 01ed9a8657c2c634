"""The results of ``thapi advise``. Times are nanoseconds, and starts are as in the tables."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    rule: str  # as in "tiny-copies"
    title: str
    evidence: str
    advice: str
    at_stake: int  # the time at stake in the worst process, which the evidence also describes
    where: str = ""  # that process, as in "rank 3 on node7"
    span: int = 0  # that process's time in the trace
    processes: int = 1  # the number of processes with this finding
    sites: list[str] = field(default_factory=list)  # the lines to change, the commonest first


@dataclass(frozen=True)
class Gap:
    start: int
    duration: int
    behind: str | None  # the function that covers the most of it; None if none covers a quarter
    covered: int = 0  # the time that this function's calls cover
    is_sampled: bool = False  # it is no traced call but a function of the program, known from CPU samples
    site: str | None = None  # where most of that time was
    in_calls: int = 0  # the time that all traced calls of the issuing thread cover together


@dataclass(frozen=True)
class DeviceUse:
    host: str | None
    device: int | None
    busy: int
    idle: int  # between its first command's start and its last one's end
    copying: int
    computing: int
    overlap: int  # the time spent copying and computing at once
    gaps: list[Gap]  # the largest first
    untimed: int = 0  # the number of commands without a timing; their time counts as idle
    name: str | None = None  # as its driver gives it, if the trace has that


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
    is_empty: bool = False  # there was no call or command to look at
    origin: int = 0  # the time of the trace's first event, from which --time-range counts
