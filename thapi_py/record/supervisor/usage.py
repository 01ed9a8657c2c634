"""Adds up the wall time and the CPU time of a node's programs."""

from __future__ import annotations

import time


class Usage:
    """Times are nanoseconds. Each iprof measures its own program, and sends that with its ending."""

    def __init__(self) -> None:
        self._running = 0
        self._admitted: int | None = None
        self._spans: list[tuple[int, int]] = []
        self._cpu_time = 0

    def admit(self) -> None:
        self._running += 1
        self._admitted = self._admitted or time.monotonic_ns()

    def add(self, started: int, ended: int, cpu_time: int) -> None:
        self._running -= 1
        self._spans.append((started, ended))
        self._cpu_time += cpu_time

    def so_far(self) -> tuple[int | None, int | None]:
        """Returns the wall time, and the CPU time if every program has given its own."""
        if self._admitted is None:
            return None, None
        spans = [*self._spans, (self._admitted, time.monotonic_ns())] if self._running else self._spans
        elapsed = max(end for _, end in spans) - min(start for start, _ in spans)
        return elapsed, None if self._running else self._cpu_time
