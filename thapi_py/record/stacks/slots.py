"""Makes and reads the shared memory of the processes that sample themselves (tracepoints/stacks/slots.h)."""

from __future__ import annotations

import mmap
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from thapi_py.record.stacks.events import STACK_COPY_SIZE, TIMER_PERIOD, Listed, Origin, Sample
from thapi_py.record.stacks.perf_events import REGISTERS_SIZE

MOST_SLOTS, PYTHON_FRAMES_SIZE = 4072, 16384
HEADER = struct.Struct("=QQQ")
SLOT_HEADER = struct.Struct("=QQQQQiiiHH")
FREE, FULL = 0, 2
BESIDE_EVENTS, MAPS_BEGIN = 1, 2  # kinds of slot

_STACK = SLOT_HEADER.size + REGISTERS_SIZE
SLOT_SIZE = _STACK + STACK_COPY_SIZE + PYTHON_FRAMES_SIZE
_FIRST_SLOT = HEADER.size + MOST_SLOTS


class Slots:
    def __init__(self, path: Path) -> None:
        # Enough for 0.2 s of all CPUs, or an eighth of the room that LTTng may need too.
        room = shutil.disk_usage(path.parent).free // 8 // SLOT_SIZE
        self._count = max(8, min(MOST_SLOTS, 128 + 16 * (os.cpu_count() or 1), room))
        with path.open("x+b") as file:
            # Touching a hole in a full file system would kill the program.
            os.posix_fallocate(file.fileno(), 0, _FIRST_SLOT + self._count * SLOT_SIZE)
            self._memory = mmap.mmap(file.fileno(), 0)
        HEADER.pack_into(self._memory, 0, TIMER_PERIOD, 0, self._count)

    @property
    def lost(self) -> int:
        return int(HEADER.unpack_from(self._memory)[1])

    def take(self) -> Iterator[Sample | Listed]:
        memory, state = self._memory, HEADER.size
        while (state := memory.find(bytes([FULL]), state, HEADER.size + self._count)) >= 0:
            event = self._read(_FIRST_SLOT + (state - HEADER.size) * SLOT_SIZE)
            memory[state] = FREE
            state += 1
            yield event

    def _read(self, slot: int) -> Sample | Listed:
        memory, python = self._memory, slot + _STACK + STACK_COPY_SIZE
        time, duration, began, kind, namespace, pid, tid, rank, *sizes = SLOT_HEADER.unpack_from(memory, slot)
        origin = Origin(namespace, None if rank < 0 else rank, began, kind == BESIDE_EVENTS)
        stack = memory[slot + _STACK : slot + _STACK + sizes[0]]
        if kind >= MAPS_BEGIN:
            return Listed(time, pid, origin, stack, kind == MAPS_BEGIN)
        registers = memory[slot + SLOT_HEADER.size : slot + _STACK]
        return Sample(time, pid, tid, duration, registers, stack, memory[python : python + sizes[1]], origin)
