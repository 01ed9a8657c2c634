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


class Origin(NamedTuple):
    """What a process that samples itself says of itself. Its pid and tid are then those that it sees."""

    pid_namespace: int
    rank: int | None
    layout: int  # changes when its code may have moved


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


class Forked(NamedTuple):
    time: int
    pid: int
    parent: int


class Executed(NamedTuple):
    time: int
    pid: int


Event = Sample | Mapped | Forked | Executed
