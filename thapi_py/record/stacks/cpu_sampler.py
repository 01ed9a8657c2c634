"""Turns the samples of both sources into stacks, and writes them."""

from __future__ import annotations

import os
import time
from pathlib import Path

from thapi_py.record.stacks.catalogue import Catalogue
from thapi_py.record.stacks.client import SLOTS_NAME
from thapi_py.record.stacks.events import Event, Executed, Forked, Listed, Mapped, Origin, Sample
from thapi_py.record.stacks.identities import Identity, outer_pid
from thapi_py.record.stacks.modules import Modules
from thapi_py.record.stacks.perf_events import PerfEvents
from thapi_py.record.stacks.processes import Process
from thapi_py.record.stacks.slots import Slots
from thapi_py.store.stacks import Writer

_SWEEP_SECONDS = 5


class CpuSampler:
    def __init__(self, home: Path, writer: Writer, catalogue: Catalogue, modules: Modules) -> None:
        self._home, self._writer, self._catalogue, self._modules = home, writer, catalogue, modules
        self.perf, self._slots = PerfEvents(), Slots(home / SLOTS_NAME)
        self._early: list[Event] = []  # later than a moment up to which all CPUs have been read
        self._processes: dict[int, Process] = {}
        self._outer_pids: dict[tuple[Origin, int], int | None] = {}
        self._numbers: dict[Process, int] = {}  # of those that have samples
        self._count = self._lost = 0
        self._gone: set[Process] = set()
        self._swept = time.monotonic()

    def attach(self, namespace: int, inner_pid: int, rank: int | None, samples: bool) -> bool:
        """Returns whether the kernel lets us follow that process. Without ``samples``, only its mappings."""
        if (pid := outer_pid(namespace, inner_pid)) is None:
            return False
        try:
            self.perf.attach(pid, samples)
        except OSError:
            return False
        self._processes[pid] = Process(pid, rank, self._modules, is_followed=True)
        self._processes[pid].is_program = True
        return True

    def collect(self) -> None:
        now = time.monotonic_ns()
        events = sorted([*self._early, *self.perf.take(), *self._slots.take()], key=lambda each: each.time)
        self._early = [each for each in events if each.time > now]
        for event in events[: len(events) - len(self._early)]:
            self._handle(event)
        if (lost := self.perf.lost + self._slots.lost) > self._lost:
            self._writer.lost(lost - self._lost)
            self._lost = lost
        if time.monotonic() - self._swept > _SWEEP_SECONDS:
            self._sweep()

    def name_processes(self) -> None:
        """Writes the pids that they have claimed by now."""
        for process in self._numbers:
            self._name(process)

    def _name(self, process: Process) -> None:
        claimed = process.identity and process.identity.claimed_pid(self._home)
        self._writer.process(self._numbers[process], claimed or process.pid, process.rank)

    def _sweep(self) -> None:
        """Forgets the processes that had gone at the last sweep, and whose samples have thus all come."""
        for process in self._gone:
            if process in self._numbers:
                self._name(process)
                del self._numbers[process]
            if self._processes.get(process.pid) is process:
                del self._processes[process.pid]
        self._gone = {each for pid, each in self._processes.items() if not os.path.exists(f"/proc/{pid}")}
        self._outer_pids = {key: pid for key, pid in self._outer_pids.items() if pid in self._processes}
        self._swept = time.monotonic()

    def _handle(self, event: Event) -> None:
        match event:
            case Sample(origin=Origin() as origin):
                process = self._of_origin(event.pid, origin)
                process.samples_itself = not origin.has_events
                self._add(process, event, event.tid)
            case Sample():
                if not (process := self._followed(event.pid)).samples_itself:
                    self._add(process, event, process.own_tid(event.tid))
            case Mapped():
                self._followed(event.pid).mapped(event.mapping)
            case Listed():
                self._of_origin(event.pid, event.origin).listed(event.text, event.is_first)
            case Forked():
                self._processes[event.pid] = self._followed(event.parent).forked(event.pid)
            case Executed():
                self._followed(event.pid).executed()

    def _followed(self, pid: int) -> Process:
        if pid not in self._processes:  # its fork was lost
            self._processes[pid] = Process(pid, None, self._modules, is_followed=True)
        return self._processes[pid]

    def _of_origin(self, inner_pid: int, origin: Origin) -> Process:
        if (origin, inner_pid) not in self._outer_pids:
            self._outer_pids[origin, inner_pid] = outer_pid(origin.pid_namespace, inner_pid)
        # One that we cannot see gets a number that /proc does not have.
        pid = self._outer_pids[origin, inner_pid] or 2**30 + hash((origin.pid_namespace, inner_pid)) % 2**30
        process = self._processes.get(pid)
        may_be_another = process and not process.is_followed and process.began != origin.began
        if process is None or (may_be_another and Identity.of(pid) not in (None, process.identity)):
            process = self._processes[pid] = Process(pid, origin.rank, self._modules, is_followed=False)
        process.began = origin.began
        return process

    def _add(self, process: Process, sample: Sample, tid: int) -> None:
        if not process.takes(sample, tid):
            return
        if process not in self._numbers:
            self._numbers[process], self._count = self._count, self._count + 1
            self._name(process)
        addresses, ids = process.unwound(sample), process.frame_ids
        for address in set(addresses).difference(ids):
            ids[address] = self._catalogue.frame(process.code_at(address), address)
        stack = self._catalogue.stack(map(ids.__getitem__, addresses), sample.python)
        self._writer.sample(sample.time, self._numbers[process], tid, stack, sample.duration)
