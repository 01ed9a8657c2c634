"""Writes traces for the advice, whose every time a test states, in microseconds."""

import itertools
from contextlib import contextmanager

from support.ctf_writer import TraceWriter

US = 1000
PAGEABLE, HOST, DEVICE = 1, 2, 3
OTHER, KERNEL, COPY, BARRIER = 0, 1, 2, 4
APIS = {"cu": ("cuda", "cuResult"), "ze": ("ze", "zeResult"), "hi": ("hip", "hipResult")}
APIS |= {"MP": ("mpi", "mpiResult"), "om": ("ompt", "unused")}


class Program:
    """Calls follow each other with no time between them. ``now`` is the host's clock."""

    def __init__(self, host="node"):
        self.host, self.now, self.pid, self.tid, self.device = host, 0, 1, 1, 7
        self._events, self._names, self._ids = [], {}, itertools.count(1)

    def event(self, name, **fields):
        self._events.append((self.now * US, self.pid, self.tid, f"lttng_ust_{name}", fields))

    def _name(self, text):
        if text not in self._names:
            self._names[text] = len(self._names) + 1
            self.event("thapi:name", name_id=self._names[text], text=text)
        return self._names[text]

    @contextmanager
    def inside(self, function, result=0):
        provider, field = APIS[function[:2]]
        self.event(f"{provider}:{function}_entry")
        yield
        self.event(f"{provider}:{function}_exit", **{field: result})

    @contextmanager
    def region(self, name):
        number, name_id = next(self._ids), self._name(name)
        self.event("thapi_regions:path", path_id=name_id, parent_id=0, name_id=name_id)
        self.event("thapi_regions:begin", id=number, backend=12, name_id=name_id)
        self.event("thapi_regions:in_region", path_id=name_id)
        yield
        self.event("thapi_regions:in_region", path_id=0)
        self.event("thapi_regions:end", id=number)

    def call(self, function, lasts, result=0):
        with self.inside(function, result):
            self.now += lasts

    def polls(self, function, durations, result=0):
        """A folded run, with no time between its calls."""
        (provider, field), start = APIS[function[:2]], self.now * US
        self.now += sum(durations)
        times = {"start": start, "end": self.now * US, "count": len(durations), "total": sum(durations) * US}
        times |= {"min": min(durations) * US, "max": max(durations) * US, "gap": 0, "gap_end": start}
        self.event(f"{provider}:{function}_polls", **times, **{field: result})

    def command(self, name, kind, delay, runs, size=0, ends=(0, 0), outcome=0):
        number = next(self._ids)
        self.event(
            "thapi:command",
            command_id=number,
            backend=3,
            kind=kind,
            name_id=self._name(name),
            device=self.device,
            subdevice=0,
            queue=1,
            bytes=size,
            source=ends[0],
            destination=ends[1],
        )
        start = (self.now + delay) * US
        self.event(
            "thapi_profiling:timing", command_id=number, outcome=outcome, start=start, duration=runs * US
        )

    def launch(self, lasts, delay, runs, name="k", function="cuLaunchKernel"):
        with self.inside(function):
            self.command(name, KERNEL, delay, runs)
            self.now += lasts

    def copy(self, size, lasts, delay, runs, ends=(PAGEABLE, DEVICE), function="cuMemcpy"):
        with self.inside(function):
            self.command(f"{function}{ends}", COPY, delay, runs, size, ends)
            self.now += lasts

    def save(self, folder):
        writer = TraceWriter(self.host, events_per_packet=1000)
        for at, writer.pid, writer.tid, name, fields in sorted(self._events, key=lambda each: each[0]):
            writer.event(name, at=at, **fields)
        writer.save(folder / self.host)
        return folder


def stakes(advice):
    return {each.rule: each.at_stake / US for each in advice.findings}
