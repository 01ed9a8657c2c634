"""Writes a trace of a CUDA program of any size in each dimension, far faster than one could be recorded.

The fields are those of tracepoints/runtime/lttng_ust_thapi*.h.
"""

import itertools
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from thapi_py.store import samples, stacks
from thapi_py.store.folders import SAMPLES_NAME
from thapi_py.store.manifest import Manifest

_WORK = "Q:name_id Q:device Q:subdevice Q:queue Q:bytes B:source B:destination"
_TIMING = "B:outcome q:start q:duration"
_CALLS = ("cuLaunchKernel", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize")
# Each field is a letter of ``struct`` and a name. The stack is a sequence of one item.
_EVENTS = {
    "thapi:name": "Q:name_id s:text",
    "thapi:rank": "I:rank",
    "thapi:command": f"Q:command_id B:backend B:kind {_WORK}",
    "thapi_profiling:timing": f"Q:command_id {_TIMING}",
    "thapi_regions:begin": "Q:id B:backend Q:name_id B:nests",
    "thapi_regions:end": "Q:id",
    "thapi_regions:path": "Q:path_id Q:parent_id Q:name_id Q:ended_id",
    "thapi_regions:in_region": "Q:path_id",
    **{f"cuda:{each}_entry": "B:_thapi_stack_length I:thapi_stack[__thapi_stack_length]" for each in _CALLS},
    **{f"cuda:{each}_exit": "i:cuResult" for each in _CALLS},
}
_GRAPH_EVENTS = {
    "cuda:cuGraphLaunch_call": "q:start i:cuResult",
    "thapi_profiling:activity": f"Q:parent_id {_TIMING} B:backend B:kind {_WORK} B:is_traffic",
}
_METADATA = """/* CTF 1.8 */
typealias integer { size = 8; align = 8; signed = false; } := B;
typealias integer { size = 32; align = 8; signed = false; } := I;
typealias integer { size = 32; align = 8; signed = true; } := i;
typealias integer { size = 64; align = 8; signed = false; } := Q;
typealias integer { size = 64; align = 8; signed = true; } := q;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { I magic; I stream_id; }; };
env { domain = "ust"; hostname = "HOST"; };
clock { name = "monotonic"; freq = 1000000000; offset = 0; absolute = true; };
typealias integer { size = 64; align = 8; signed = false; map = clock.monotonic.value; } := clock_t;
stream {
    id = 0;
    event.header := struct { I id; clock_t timestamp; };
    packet.context := struct {
        clock_t timestamp_begin; clock_t timestamp_end; Q content_size; Q packet_size;
    };
    event.context := struct { i _vpid; i _vtid; };
};
"""
_PACKET = struct.Struct("<IIQQQQ")
_PACKET_SIZE = 1 << 20
_CUDA, _MARKER, _KERNEL, _COPY, _HOST, _DEVICE = 3, 12, 1, 2, 2, 3
_OTHER, _IN_PARTS, _FIRST_GRAPH_THREAD = 0, 3, 1_000_000
_TICK = 1000  # nanoseconds from one event to the next


class Job(NamedTuple):
    """A step is a region with a launch, a copy and a wait. Steps take turns among the items."""

    steps: int
    processes: int = 1
    devices: int = 1
    threads: int = 1
    graph_threads: int = 0  # further threads, which each launch a graph as under ``-m timing``
    queues: int = 1
    names: int = 10  # of kernels, and as many of regions and of sites
    name_length: int = 40
    ranges: int = 0  # they all begin before the steps, and end after them in the same order
    samples: int = 100  # of telemetry
    cpu_samples: int = 100


class _Stream:
    def __init__(self, path: Path) -> None:
        self.now, self.pid, self.tid = _TICK, 1, 1
        self._path, self._events, self._began = path, bytearray(), self.now
        self._formats = {
            name: (
                number,
                struct.Struct("<IQii" + "".join(each[0] for each in fields.split() if each[0] != "s")),
            )
            for number, (name, fields) in enumerate((_EVENTS | _GRAPH_EVENTS).items())
        }

    def add(self, event: str, *values: int, text: str | None = None) -> None:
        if len(self._events) > _PACKET_SIZE:
            self.flush()
        number, fields = self._formats[event]
        self.now += _TICK
        self._events += fields.pack(number, self.now, self.pid, self.tid, *values)
        self._events += b"" if text is None else f"{text}\0".encode()

    def flush(self) -> None:
        bits = 8 * (_PACKET.size + len(self._events))
        with self._path.open("ab") as file:
            file.write(_PACKET.pack(0xC1FC1FC1, 0, self._began, self.now, bits, bits) + self._events)
        self._events, self._began = bytearray(), self.now


def write(job: Job, root: Path) -> None:
    host = socket.gethostname()
    ctf = root / host / "ust" / "uid" / "0" / "64-bit"
    ctf.mkdir(parents=True)
    (ctf / "metadata").write_text(_metadata(job, host))
    stream = _Stream(ctf / "channel_0")
    _write_events(job, stream)
    stream.flush()
    _write_stacks(job, root / host, stream.now)
    with (root / host / SAMPLES_NAME).open("wb") as file:
        writer, times = samples.Writer(file, host, 0), max(2, job.samples // job.devices)
        for n in range(times):
            reading = {f"gpu{each}": {"power": 100.0 + n % 50} for each in range(job.devices)}
            writer.add(stream.now * n // times, reading)
    Manifest(hosts=[host], exit_status=0, stacks=True, cpu_samples=True, elapsed=stream.now).save(root)


def _metadata(job: Job, host: str) -> str:
    text = _METADATA.replace("HOST", host)
    for number, (name, fields) in enumerate((_EVENTS | (_GRAPH_EVENTS if job.graph_threads else {})).items()):
        members = " ".join(
            f"{'string' if each[0] == 's' else each[0]} _{each[2:]};" for each in fields.split()
        )
        text += f'event {{ name = "lttng_ust_{name}"; id = {number}; stream_id = 0; '
        text += f"fields := struct {{ {members} }}; }};\n"
    return text


def _name(job: Job, kind: str, number: int) -> str:
    """The first of each kind is short, so that an option can name it."""
    return f"{kind}{number}".ljust(job.name_length if number else 0, "x")


def _write_events(job: Job, stream: _Stream) -> None:
    add, ids = stream.add, itertools.count(1)
    copy_name, first_kernel, first_region = 1, 2, 2 + job.names
    add("thapi:name", copy_name, text="cuMemcpyHtoDAsync_v2(H2D)")
    for n in range(job.names):
        add("thapi:name", first_kernel + n, text=_name(job, "kernel", n))
        add("thapi:name", first_region + n, text=_name(job, "region", n))
        add("thapi_regions:path", first_region + n, 0, first_region + n, 0)
    ranges = [next(ids) for _ in range(job.ranges)]
    for each in ranges:
        add("thapi_regions:begin", each, _MARKER, first_region, 0)
    for step in range(job.steps):
        stream.pid = 1 + step % job.processes
        stream.tid = stream.pid + step % job.threads
        if step < job.processes:
            add("thapi:rank", step)
        name, device, queue = step % job.names, 1 + step % job.devices, 1 + step % job.queues
        add("thapi_regions:begin", region := next(ids), _MARKER, first_region + name, 1)
        add("thapi_regions:in_region", first_region + name)
        works = (_KERNEL, first_kernel + name, 0, 0, 0), (_COPY, copy_name, 4096, _HOST, _DEVICE)
        for call, work in itertools.zip_longest(_CALLS, works):
            add(f"cuda:{call}_entry", 1, 1 + name)
            if work:
                add("thapi:command", command := next(ids), _CUDA, *work[:2], device, device, queue, *work[2:])
            add(f"cuda:{call}_exit", 0)
            if work:
                add("thapi_profiling:timing", command, 0, stream.now, _TICK)
        add("thapi_regions:in_region", 0)
        add("thapi_regions:end", region)
    stream.pid = 1
    for n in range(job.graph_threads):
        stream.tid = _FIRST_GRAPH_THREAD + n
        start, kernel = stream.now, (first_kernel, 1, 1, 1, 0, 0, 0)
        add("thapi:command", command := next(ids), _CUDA, _OTHER, *kernel)
        add("thapi_profiling:activity", command, 0, stream.now, _TICK, _CUDA, _KERNEL, *kernel, 0)
        add("thapi_profiling:timing", command, _IN_PARTS, 0, 0)
        add("cuda:cuGraphLaunch_call", start, 0)
    stream.tid = 1
    for each in ranges:
        add("thapi_regions:end", each)


def _write_stacks(job: Job, folder: Path, end: int) -> None:
    writer = stacks.Writer(folder, start_paused=False)
    for n in range(1, job.names + 1):
        writer.frame(n, stacks.PythonFrame(_name(job, "function", n), _name(job, "/file", n), n, False))
        writer.stack(n, [n])
        writer.call(n, n)
    for n in range(job.processes):
        writer.process(n, 1 + n, n)
    for n in range(job.cpu_samples):
        process = n % job.processes
        tid = 1 + process + n % job.threads
        writer.sample(end * n // job.cpu_samples, process, tid, 1 + n % job.names, _TICK)
    writer.flush()
