"""Tells the tracers how much more they may write, so that a trace does not outgrow its room.

tracepoints/runtime/rings.c maps the file, subtracts what each ring takes, and waits while nothing is left.
"""

from __future__ import annotations

import mmap
import time
from pathlib import Path

FILE_NAME = "allowance"
_SIZE = 8 * (2 + 4096)  # the bytes, the time until which they hold, and a word for each CPU
_LEASE_NANOSECONDS = 10 * 10**9


class Allowance:
    def __init__(self, home: Path) -> None:
        with (home / FILE_NAME).open("a+b", buffering=0) as file:
            file.write(bytes(_SIZE - file.tell()))
            self._words = memoryview(mmap.mmap(file.fileno(), _SIZE)).cast("q")

    def set(self, size: int) -> None:
        self._words[0], self._words[1] = min(size, 2**62), time.monotonic_ns() + _LEASE_NANOSECONDS

    def lift(self) -> None:
        self._words[1] = 0
