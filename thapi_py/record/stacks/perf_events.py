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

from thapi_py.record import linux
from thapi_py.record.stacks.events import (
    EVENT_PERIOD,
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
_HEADER = struct.Struct("=IHH")  # of a record: its kind, flags and size
_START = struct.Struct("=IHHii")  # that, and then for most kinds a pid, and a tid or a parent's pid
_ATTRIBUTES = struct.Struct("=IIQQQ8xQ32xQIi16x")
_NEVER = 2**62  # as a period
_RING_SIZES = (
    1 << 20,
    512 << 10,
    256 << 10,
)  # `ulimit -l` adds to the allowance; other runs take from it

_libc = ctypes.CDLL(None, use_errno=True)


class _Ring:
    def __init__(self, event: int, size: int) -> None:
        self.event = event
        memory = memoryview(mmap.mmap(event, mmap.PAGESIZE + size))
        self._words, self._data = memory.cast("Q"), memory[mmap.PAGESIZE :]

    def take(self) -> Iterator[memoryview]:
        """Yields each record, which is valid until the next. Most of a sample's room is unused."""
        head, tail, data = self._words[_HEAD], self._words[_TAIL], self._data
        while tail < head:
            start = tail % len(data)
            end = start + _HEADER.unpack_from(data, start)[2]
            yield (
                data[start:end]
                if end <= len(data)
                else memoryview(bytes(data[start:]) + data[: end - len(data)])
            )
            tail += end - start
        self._words[_TAIL] = head


class PerfEvents:
    def __init__(self) -> None:
        self._rings: dict[int, _Ring] = {}
        self.lost = 0
        self.ring_seconds: float | None = None  # of one CPU's samples that its ring can hold

    def attach(self, pid: int, samples: bool) -> None:
        """Follows a process from its next exec on. Raises OSError, and changes nothing, if it may not."""
        period = EVENT_PERIOD if samples else _NEVER
        for size in _RING_SIZES[:-1]:
            with contextlib.suppress(PermissionError):
                return self._attach(pid, period, size)
        return self._attach(pid, period, _RING_SIZES[-1])

    def _attach(self, pid: int, period: int, ring_size: int) -> None:
        rings = dict(self._rings)
        with contextlib.ExitStack() as undo:
            for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
                if not linux.has_spare_descriptors():
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                if (event := _open(pid, cpu, period)) is None:
                    continue
                undo.callback(os.close, event)
                if cpu in rings:
                    fcntl.ioctl(event, _SET_OUTPUT, rings[cpu].event)
                else:
                    rings[cpu] = _Ring(event, ring_size)
            undo.pop_all()
        self._rings = rings
        self.ring_seconds = self.ring_seconds or (ring_size // STACK_COPY_SIZE - 1) * EVENT_PERIOD / 1e9

    def take(self) -> Iterator[Event]:
        """Yields what has come, in order of time for each CPU."""
        for ring in self._rings.values():
            for record in ring.take():
                kind, flags, _, pid, second = _START.unpack_from(record)
                if kind == _LOST:
                    self.lost += struct.unpack_from("=16xQ", record)[0]
                elif kind == _SAMPLE:
                    yield _sample(record, pid, second)
                elif event := _change(record, kind, flags, pid, second):
                    yield event


def _open(pid: int, cpu: int, period: int) -> int | None:
    """Returns None for a CPU that is offline."""
    numbers = map(ctypes.c_long, (pid, cpu, -1, _CLOSE_ON_EXEC))
    attributes = ctypes.create_string_buffer(_ATTRIBUTES.size)
    bit_sets = (sum(1 << bit for bit in bits.values()) for bits in (_SAMPLED, _FLAGS))
    kind, copied = (_SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK), (_REGISTERS, STACK_COPY_SIZE)
    _ATTRIBUTES.pack_into(attributes, 0, *kind, period, *bit_sets, *copied, time.CLOCK_MONOTONIC)
    event: int = _libc.syscall(ctypes.c_long(_SYSTEM_CALL), attributes, *numbers)
    if event < 0 and (number := ctypes.get_errno()) != errno.ENODEV:
        raise OSError(number, os.strerror(number))
    return event if event >= 0 else None


def _sample(record: memoryview, pid: int, tid: int) -> Sample:
    when, abi = struct.unpack_from("=16xQQ", record)
    if abi != _ABI_64:
        return Sample(when, pid, tid, EVENT_PERIOD, bytes(REGISTERS_SIZE), b"")
    registers, stack = record[32:][:REGISTERS_SIZE], record[32 + REGISTERS_SIZE + 8 :]
    return Sample(when, pid, tid, EVENT_PERIOD, bytes(registers), bytes(stack[: _last_word(record)]))


def _change(record: memoryview, kind: int, flags: int, pid: int, second: int) -> Event | None:
    when = _last_word(record)
    if kind == _MMAP2:
        address, length, offset, inode = struct.unpack_from("=16xQQQ8xQ", record)
        path = os.fsdecode(bytes(record[72:]).partition(b"\0")[0])
        return Mapped(when, pid, Mapping(address, address + length, offset, inode, path))
    if kind == _FORK and pid != second:
        return Forked(when, pid, second)
    return Executed(when, pid) if kind == _COMM and flags & _IS_EXEC else None


def _last_word(record: memoryview) -> int:
    return record[-8:].cast("Q")[0]
