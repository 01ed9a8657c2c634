"""Makes and reads the shared memory of the processes that sample themselves (tracepoints/stacks/slots.h)."""

from __future__ import annotations

import mmap
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from thapi_py.record.stacks.events import STACK_COPY_SIZE, TIMER_PERIOD, Origin, Sample
from thapi_py.record.stacks.perf_events import REGISTERS_SIZE

MOST_SLOTS, PYTHON_FRAMES_SIZE = 4072, 16384
HEADER = struct.Struct("=QQQ")
SLOT_HEADER = struct.Struct("=QQQQiiiHH")
FREE, FULL = 0, 2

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

    def take(self) -> Iterator[Sample]:
        memory, state = self._memory, HEADER.size
        while (state := memory.find(bytes([FULL]), state, HEADER.size + self._count)) >= 0:
            slot = _FIRST_SLOT + (state - HEADER.size) * SLOT_SIZE
            time, duration, layout, namespace, pid, tid, rank, stack_size, python_size = (
                SLOT_HEADER.unpack_from(memory, slot)
            )
            stack, python = slot + _STACK, slot + _STACK + STACK_COPY_SIZE
            sample = Sample(
                *(time, pid, tid, duration),
                memory[slot + SLOT_HEADER.size : stack],
                memory[stack : stack + stack_size],
                memory[python : python + python_size],
                Origin(namespace, None if rank < 0 else rank, layout),
            )
            memory[state] = FREE
            state += 1
            yield sample
