"""Follows where a sampled process has its code, and unwinds its samples."""

from __future__ import annotations

import bisect
import contextlib
import functools
import mmap
from collections import Counter
from pathlib import Path

from thapi_py.base import extensions
from thapi_py.record.stacks import _unwind
from thapi_py.record.stacks.events import TIMER_PERIOD, Mapping, Sample
from thapi_py.record.stacks.identities import Identity, inner_id
from thapi_py.record.stacks.modules import VDSO, Code, Modules, executable_mappings
from thapi_py.store.stacks import CUT

SAMPLES_BESIDE_EVENTS = 16  # as in tracepoints/stacks/cpu_timers.c
_TIMER_LAG = 2 * TIMER_PERIOD  # a timer that is further behind perf events has missed some time


class Process:
    """``pid`` is as the collector sees it."""

    def __init__(self, pid: int, rank: int | None, modules: Modules, is_followed: bool) -> None:
        self.pid, self.rank = pid, rank
        self.is_followed = is_followed  # perf events tell of each change to its mappings
        self.is_program = False  # iprof started it, so its main thread has no timer beside perf events
        self.samples_itself = False
        self.began: int | None = None
        self.frame_ids = {0: CUT}  # by what ``unwound`` gives
        self._modules = modules
        self._code: list[Code] = []  # in order of address
        self._space: _unwind.Space | None = None
        self._pages_without_file: set[int] = set()
        self._listed = b""
        self._is_listed_anew = False
        self._of_timer = Counter[int]()  # samples, by thread
        self._untaken = Counter[
            int
        ]()  # by thread: the time of perf events' samples, less that of those taken
        self._tids: dict[int, int] = {}

    def forked(self, pid: int) -> Process:
        child = Process(pid, self.rank, self._modules, self.is_followed)
        child._code, child.samples_itself = self._code, self.samples_itself
        return child

    def executed(self) -> None:
        self.samples_itself = self._is_listed_anew = False
        self._of_timer.clear()
        self._untaken.clear()
        self._replace_code([])

    def mapped(self, mapping: Mapping) -> None:
        kept = [each for each in self._code if each.end <= mapping.start or each.start >= mapping.end]
        is_file = mapping.inode or mapping.path == VDSO
        self._replace_code([*kept, self._modules.code(mapping, self.pid)] if is_file else kept)

    def read_mappings(self) -> None:
        """Keeps those that it has if the process has gone. Its main thread may have ended first."""
        with contextlib.suppress(OSError):
            lists = ((task / "maps").read_bytes() for task in Path(f"/proc/{self.pid}/task").iterdir())
            if text := next(filter(None, lists), None):
                self.listed(text, is_first=True)

    def listed(self, text: bytes, is_first: bool) -> None:
        """Takes a part of /proc/PID/maps."""
        self._listed, self._is_listed_anew = text if is_first else self._listed + text, True

    def takes(self, sample: Sample, tid: int) -> bool:
        """Returns False for a perf event's sample of a thread that its timer is still sampling."""
        has_timer_ended = self._of_timer[tid] >= SAMPLES_BESIDE_EVENTS
        if sample.origin:
            if has_timer_ended and sample.origin.has_events:  # a new thread has that id
                self._of_timer[tid] = self._untaken[tid] = 0
            self._of_timer[tid] += 1
        elif has_timer_ended or (self.is_program and sample.tid == self.pid):
            return True
        else:
            # Some threads never get a timer, and the kernel's ticks may miss one that has.
            self._untaken[tid] += sample.duration
            if self._untaken[tid] <= _TIMER_LAG:
                return False
        self._untaken[tid] -= sample.duration
        return True

    def _replace_code(self, code: list[Code]) -> None:
        code.sort(key=lambda each: each.start)
        if code != self._code:
            self._code, self._space, self.frame_ids = code, None, {0: CUT}

    def code_at(self, address: int) -> Code | None:
        at = bisect.bisect_right(self._code, address, key=lambda each: each.start)
        return self._code[at - 1] if at and address < self._code[at - 1].end else None

    def unwound(self, sample: Sample) -> list[int]:
        """Returns what ``_unwind.unwind`` does. A frame in no known file has the mappings read again."""
        addresses = self._unwound(sample)
        if addresses[-1]:
            return addresses
        last = addresses[-2:][0]
        if self.code_at(last) or last // mmap.PAGESIZE in self._pages_without_file:
            return addresses
        self.read_mappings()
        addresses = self._unwound(sample)
        if not self.code_at(last):
            self._pages_without_file.add(last // mmap.PAGESIZE)
        return addresses

    def _unwound(self, sample: Sample) -> list[int]:
        if self._is_listed_anew:
            self._is_listed_anew = False
            self._replace_code(
                [self._modules.code(each, self.pid) for each in executable_mappings(self._listed)]
            )
        if self._space is None:
            mappings = (
                extensions.MappedCode(start=start, end=end, bias=bias, descriptor=module.descriptor)
                for start, end, bias, module in self._code
                if module.descriptor is not None
            )
            self._space = _unwind.new_space(mappings=tuple(mappings))
        addresses = _unwind.unwind(space=self._space, registers=sample.registers, stack=sample.stack)
        return memoryview(addresses).cast("Q").tolist()

    def own_tid(self, tid: int) -> int:
        """Returns a thread's id as the thread sees it, which is what its calls have."""
        if self.identity is None or self.identity.is_in_our_namespace:
            return tid
        if tid not in self._tids:
            self._tids[tid] = inner_id(f"{self.pid}/task/{tid}") or tid
        return self._tids[tid]

    @functools.cached_property
    def identity(self) -> Identity | None:
        return Identity.of(self.pid)
