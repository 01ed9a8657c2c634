"""Measures regions from inside the program that ``thapi metrics --cpu`` runs."""

from __future__ import annotations

import os
import resource
import threading
import time
from dataclasses import dataclass

from thapi_py.regions.likwid_markers import Markers
from thapi_py.regions.region_totals import VARIABLE, TotalsFile


@dataclass
class _Call:
    name: str
    thread: int
    cpu: int | None = None
    marked: bool = False
    shared: bool = False
    events: tuple[int, int] = (0, 0)
    clocks: tuple[int, int, int] = (0, 0, 0)


def _events() -> tuple[int, int]:
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw


class Meter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._reset(may_mark=True)
        # Some sandboxes count no faults or switches. Any real process has had a page fault by now.
        self._has_events = resource.getrusage(resource.RUSAGE_SELF).ru_minflt > 0
        os.register_at_fork(after_in_child=lambda: self._reset(may_mark=False))

    def _reset(self, *, may_mark: bool) -> None:
        """Clears the state. A forked child leaves the open calls and the LIKWID connection to its parent."""
        self._lock = threading.RLock()  # a signal handler may enter a region
        self._open: dict[int, list[_Call]] = {}
        self._totals: TotalsFile | None = None
        self._markers: Markers | None = None
        self._may_mark = may_mark

    def enter(self, key: int, name: str) -> None:
        call = _Call(name, threading.get_ident())
        with self._lock:
            if self._totals is None:
                try:
                    self._totals = TotalsFile(self._folder)
                except FileNotFoundError:  # this process has outlived the measurement
                    return
                self._markers = Markers.claim(self._folder) if self._may_mark else None
            self._totals.begin(name)
            if self._markers:
                self._mark(self._markers, call)
            self._open.setdefault(key, []).append(call)
        call.events = _events()
        call.clocks = time.process_time_ns(), time.thread_time_ns(), time.perf_counter_ns()

    def _mark(self, markers: Markers, call: _Call) -> None:
        call.cpu = markers.cpu()
        if call.cpu is None:
            return
        beside = [other for calls in self._open.values() for other in calls if other.cpu == call.cpu]
        for other in beside:
            if other.thread != call.thread:
                other.shared = call.shared = True
        # LIKWID keeps one starting count for each tag and CPU.
        if not any(other.marked and other.name == call.name for other in beside):
            call.marked = markers.start(call.name)

    def leave(self, key: int, flops: float | None, bytes: float | None) -> None:
        wall, own, process = time.perf_counter_ns(), time.thread_time_ns(), time.process_time_ns()
        faults, switches = _events()
        thread = threading.get_ident()
        with self._lock:
            calls = self._open.get(key)
            if not calls or self._totals is None:
                return
            call = calls.pop(max((i for i, c in enumerate(calls) if c.thread == thread), default=-1))
            if not calls:
                del self._open[key]
            stayed = call.thread == thread
            if call.marked and stayed and self._markers:
                self._markers.stop(call.name)
            values = (
                (wall - call.clocks[2]) / 1e3,
                (process - call.clocks[0]) / 1e3,
                (own - call.clocks[1]) / 1e3 if stayed else None,
                faults - call.events[0] if stayed and self._has_events else None,
                switches - call.events[1] if stayed and self._has_events else None,
                flops,
                bytes,
            )
            self._totals.end(call.name, values, call.shared)


METER = Meter(os.environ[VARIABLE])
