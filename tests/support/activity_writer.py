"""Writes the events of trace format 2, with the fields and widths of tracepoints/runtime/lttng_ust_thapi*.h.

Times are nanoseconds. A name's id is its place among the names, from 1.
"""

import itertools
from contextlib import contextmanager

from support.ctf_writer import Integer, TraceWriter

CUDA, HIP = 3, 6
OTHER, KERNEL, COPY, FILL = 0, 1, 2, 3
TIMED, NOT_TIMED, FAILED, IN_PARTS = 0, 1, 2, 3
NO_TIMER, ACTIVITY, EVENTS = 0, 1, 2
PAGEABLE, HOST, DEVICE = 1, 2, 3
UNKNOWN_SIZE = 2**64 - 1
FLUSHER = 9999  # the thread that writes the activities
_APIS = {"cu": ("cuda", "cuResult"), "hi": ("hip", "hipResult"), "om": ("ompt", "unused")}


def _u64(value):
    return Integer(value, 64)


def _u8(value):
    return Integer(value, 8)


class ActivityWriter(TraceWriter):
    """With ``whole_calls``, a call is one event at its end, as under ``-m timing``."""

    def __init__(self, host="node", whole_calls=False, backend=CUDA):
        super().__init__(host, events_per_packet=500)
        self.pid = self.tid = 100
        self.backend, self._whole_calls = backend, whole_calls
        self._names, self._ids = {}, itertools.count(1)

    def write(self, event, **fields):
        self.event(f"lttng_ust_{event}", **fields)

    def name(self, text):
        if text and text not in self._names:
            self._names[text] = len(self._names) + 1
            self.write("thapi:name", name_id=_u64(self._names[text]), text=text)
        return _u64(self._names.get(text, 0))

    @contextmanager
    def thread(self, tid):
        previous, self.tid = self.tid, tid
        yield
        self.tid = previous

    @contextmanager
    def call(self, function, lasts=0):
        """Gives its start."""
        provider, result = _APIS[function[:2]]
        if self._whole_calls:
            self.now += 10
        else:
            self.write(f"{provider}:{function}_entry")
        start = self.now
        yield start
        self.now = max(self.now, start + lasts - 10)
        if self._whole_calls:
            self.write(f"{provider}:{function}_call", start=start, **{result: 0})
        else:
            self.write(f"{provider}:{function}_exit", **{result: 0})

    @contextmanager
    def region(self, name):
        number, name_id = next(self._ids), self.name(name)
        self.write("thapi_regions:path", path_id=name_id, parent_id=0, name_id=name_id)
        self.write("thapi_regions:begin", id=number, backend=12, name_id=name_id)
        self.write("thapi_regions:in_region", path_id=name_id)
        yield
        self.write("thapi_regions:in_region", path_id=_u64(0))
        self.write("thapi_regions:end", id=number)

    def _work(self, name, kind, size=0, ends=(0, 0), device=7, queue=1):
        return {
            "backend": _u8(self.backend),
            "kind": _u8(kind),
            "name_id": self.name(name),
            "device": _u64(device),
            "subdevice": _u64(device),
            "queue": _u64(queue),
            "bytes": _u64(size),
            "source": _u8(ends[0]),
            "destination": _u8(ends[1]),
        }

    def command(self, name, kind=OTHER, *work, number=None, **more):
        """Gives its id."""
        number = next(self._ids) if number is None else number
        self.write("thapi:command", command_id=_u64(number), **self._work(name, kind, *work, **more))
        return number

    def traffic(self, name, kind, size, ends):
        self.command(name, kind, size, ends, number=0)

    def activity(self, parent, name, kind, start, duration, *work, outcome=TIMED, is_traffic=False, **more):
        grid, block = more.pop("geometry", ([], []))
        with self.thread(FLUSHER):
            self.write(
                "thapi_profiling:activity",
                parent_id=_u64(parent),
                outcome=_u8(outcome),
                start=start,
                duration=duration,
                **self._work(name, kind, *work, **more),
                is_traffic=_u8(is_traffic),
                grid=grid,
                block=block,
            )

    def close(self, command, outcome=IN_PARTS, start=0, duration=0):
        with self.thread(FLUSHER):
            fields = {"outcome": _u8(outcome), "start": start, "duration": duration}
            self.write("thapi_profiling:timing", command_id=_u64(command), **fields)

    def timer(self, timer, detail):
        fields = {"timer": _u8(timer), "name_id": self.name(detail)}
        self.write("thapi_profiling:timer", backend=_u8(self.backend), **fields)

    def dropped(self, count):
        with self.thread(FLUSHER):
            self.write("thapi_profiling:dropped", backend=_u8(self.backend), count=_u64(count))
