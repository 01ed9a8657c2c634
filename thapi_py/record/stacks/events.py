"""What the collector learns of the program's processes. Times are on CLOCK_MONOTONIC."""

from __future__ import annotations

from typing import NamedTuple

# No round figures, which would keep step with a program's own loop. A timer's sample costs more.
EVENT_PERIOD, TIMER_PERIOD = 9_370_000, 12_710_000
STACK_COPY_SIZE = 32768  # as in tracepoints/stacks/slots.h


class Mapping(NamedTuple):
    """An executable part of a file, in a process's memory."""

    start: int
    end: int
    offset: int
    inode: int
    path: str
    modified: int = 0  # the file's time then, if that is known


class Origin(NamedTuple):
    """What a process that samples itself says of itself. Its pid and tid are then those that it sees."""

    pid_namespace: int
    rank: int | None
    began: int  # at its last fork or exec
    has_events: bool  # perf events sample it too


class Sample(NamedTuple):
    time: int
    pid: int
    tid: int
    duration: int
    registers: bytes
    stack: bytes
    python: bytes = b""
    origin: Origin | None = None


class Mapped(NamedTuple):
    time: int
    pid: int
    mapping: Mapping


class Listed(NamedTuple):
    """A part of /proc/PID/maps, from a process that no perf event follows."""

    time: int
    pid: int
    origin: Origin
    text: bytes
    is_first: bool


class Forked(NamedTuple):
    time: int
    pid: int
    parent: int


class Executed(NamedTuple):
    time: int
    pid: int


Event = Sample | Mapped | Listed | Forked | Executed
