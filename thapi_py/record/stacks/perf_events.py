"""Samples other processes with perf_event_open, which sends them no signal and needs no root.

Each program has an event for each CPU, which its threads and children inherit. All of a CPU's events share
one ring, since a user may lock only about 512 KiB for each.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import struct
import time
from collections.abc import Iterator

from thapi_py.record.stacks.events import (
    PERIOD,
    STACK_COPY_SIZE,
    Event,
    Executed,
    Forked,
    Mapped,
    Mapping,
    Sample,
)

# The system call, and a mask of the general registers.
_SYSTEM_CALL, _REGISTERS = {"x86_64": (298, 0xFF01FF), "aarch64": (241, 2**33 - 1)}[os.uname().machine]
REGISTERS_SIZE = 8 * _REGISTERS.bit_count()

# From linux/perf_event.h.
_SOFTWARE, _TASK_CLOCK, _CLOSE_ON_EXEC, _SET_OUTPUT = 1, 1, 8, 0x2405
_SAMPLED = {"tid": 1, "time": 2, "regs_user": 12, "stack_user": 13}
_FLAGS = {"disabled": 0, "inherit": 1, "exclude_kernel": 5, "exclude_hv": 6, "mmap": 8, "comm": 9}
_FLAGS |= {"enable_on_exec": 12, "task": 13, "sample_id_all": 18, "mmap2": 23, "use_clockid": 25}
_LOST, _COMM, _FORK, _SAMPLE, _MMAP2 = 2, 3, 7, 9, 10
_IS_EXEC, _ABI_64 = 1 << 13, 2
_HEAD, _TAIL = 128, 129  # words of the ring's first page
_ATTRIBUTES = struct.pack(
    "=IIQQQ8xQ32xQIi16x",
    *(_SOFTWARE, 112, _TASK_CLOCK, PERIOD),
    *(sum(1 << bit for bit in bits.values()) for bits in (_SAMPLED, _FLAGS)),
    *(_REGISTERS, STACK_COPY_SIZE, time.CLOCK_MONOTONIC),
)
_RING_SIZE, _LEAST_RING_SIZE = 512 << 10, 256 << 10

_libc = ctypes.CDLL(None, use_errno=True)


class _Ring:
    def __init__(self, event: int) -> None:
        self.event = event
        try:
            self._memory = mmap.mmap(event, mmap.PAGESIZE + _RING_SIZE)
        except PermissionError:  # another run has some of the allowance
            self._memory = mmap.mmap(event, mmap.PAGESIZE + _LEAST_RING_SIZE)
        self._words = memoryview(self._memory).cast("Q")

    def take(self) -> bytes:
        head, tail, size = self._words[_HEAD], self._words[_TAIL], len(self._memory) - mmap.PAGESIZE
        start = mmap.PAGESIZE + tail % size
        data = self._memory[start : start + head - tail]
        data += self._memory[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
        self._words[_TAIL] = head
        return data


class PerfEvents:
    def __init__(self) -> None:
        self._rings: dict[int, _Ring] = {}
        self.lost = 0

    def attach(self, pid: int) -> None:
        """Samples a process from its next exec on. Raises OSError, and changes nothing, if it may not."""
        rings = dict(self._rings)
        with contextlib.ExitStack() as undo:
            for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
                if (event := _open(pid, cpu)) is None:
                    continue
                undo.callback(os.close, event)
                if cpu in rings:
                    fcntl.ioctl(event, _SET_OUTPUT, rings[cpu].event)
                else:
                    rings[cpu] = _Ring(event)
            undo.pop_all()
        self._rings = rings

    def take(self) -> Iterator[Event]:
        """Yields what has come, in order of time for each CPU."""
        for ring in self._rings.values():
            data, at = ring.take(), 0
            while at < len(data):
                kind, misc, size = struct.unpack_from("=IHH", data, at)
                if kind == _LOST:
                    self.lost += struct.unpack_from("=Q", data, at + 16)[0]
                elif event := _parsed(kind, misc, data, at + 8, at + size):
                    yield event
                at += size


def _open(pid: int, cpu: int) -> int | None:
    """Returns None for a CPU that is offline."""
    numbers = map(ctypes.c_long, (pid, cpu, -1, _CLOSE_ON_EXEC))
    attributes = ctypes.create_string_buffer(_ATTRIBUTES)
    event: int = _libc.syscall(ctypes.c_long(_SYSTEM_CALL), attributes, *numbers)
    if event < 0 and (number := ctypes.get_errno()) != errno.ENODEV:
        raise OSError(number, os.strerror(number))
    return event if event >= 0 else None


def _parsed(kind: int, misc: int, data: bytes, start: int, end: int) -> Event | None:
    pid, second = struct.unpack_from("=ii", data, start)
    if kind == _SAMPLE:
        when, abi = struct.unpack_from("=QQ", data, start + 8)
        if abi != _ABI_64:
            return Sample(when, pid, second, PERIOD, bytes(REGISTERS_SIZE), b"")
        stack = start + 24 + REGISTERS_SIZE + 8
        size = struct.unpack_from("=Q", data, end - 8)[0]
        return Sample(when, pid, second, PERIOD, data[start + 24 : stack - 8], data[stack : stack + size])
    when = struct.unpack_from("=Q", data, end - 8)[0]
    if kind == _MMAP2:
        address, length, offset, inode = struct.unpack_from("=QQQ8xQ", data, start + 8)
        path = os.fsdecode(data[start + 64 : data.index(0, start + 64)])
        return Mapped(when, pid, Mapping(address, address + length, offset, inode, path))
    if kind == _FORK and pid != second:
        return Forked(when, pid, second)
    return Executed(when, pid) if kind == _COMM and misc & _IS_EXEC else None
