"""Adds to a trace the polls that its threads still held back when they stopped.

The tracer keeps each run of fruitless polls in a slot of one file in the run's home, until it writes the run:
see tracepoints/runtime/polls.c. What an exec, an exit or a signal has left there becomes one more stream.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.reader import metadata, tsdl
from thapi_py.reader.stream_writer import StreamWriter
from thapi_py.registry import SHARED_PROVIDER
from thapi_py.store import packet_headers
from thapi_py.store.condensed import cuts
from thapi_py.store.ring_files import CHANNEL

SLOTS_NAME = "polls"
STREAM_NAME = "held-polls"
_LEFT_NAME = "polls-of-the-dead"

_MOST_FOLDS = 8
_RUN = struct.Struct("=4I3Q6Q")
_FOLD = struct.Struct("=48s8xQ8QiI")
_SLOT_SIZE = 1216
_LEAST_SLOTS, _SLOTS_PER_CPU = 256, 8
_FIRST_ALIAS = 10_000_000  # a lower pid in a trace is the real one: see tracepoints/runtime/pids.c
_INSTANCE = 1 << 31  # LTTng's are the numbers of CPUs
_WRITING_NS = 1_000_000  # in which a thread that died while it wrote its run has surely written the rest
_SEARCHED_NS = 5_000_000_000  # or, if it was preempted meanwhile, this


class _Fold(NamedTuple):
    name: str  # of its events, less their endings
    values: Sequence[int]  # of its ``_polls`` event, which begin with start, end and count
    stack: int


@dataclass(frozen=True)
class Run:
    pid: int
    tid: int
    time: int  # later than its thread's events in the trace
    written_at: int  # not zero if the trace may have some of it, from that time on
    folds: list[_Fold]
    unfinished: _Fold | None  # a poll under way. Its values are its start and its arguments


def prepare(home: Path) -> None:
    """Makes the slots. Without room for them, the tracer folds nothing."""
    count = _LEAST_SLOTS + _SLOTS_PER_CPU * (os.cpu_count() or 1)
    with contextlib.suppress(OSError):
        atomic_write.write(home / SLOTS_NAME, bytes(count * _SLOT_SIZE))


def held(home: Path) -> list[Run]:
    """Returns the runs in the slots. While a program runs, call it after reading the rings, never before."""
    slots = [slot for _, slot in _taken(home / SLOTS_NAME)]
    slots += sorted({slot for _, slot in _taken(home / _LEFT_NAME)}.difference(slots))  # if a move was killed
    return [run for run in map(_run_in, slots) if run]


def reap(home: Path) -> None:
    """Moves the runs of processes that have ended out of their slots, so that others can fold."""
    for at, slot in _taken(home / SLOTS_NAME):
        _, pid, count, *_ = _RUN.unpack_from(slot)
        if count and pid < _FIRST_ALIAS and not _lives(pid):
            with (
                (home / SLOTS_NAME).open("r+b", buffering=0) as slots,
                (home / _LEFT_NAME).open("ab") as left,
            ):
                if os.pread(slots.fileno(), _SLOT_SIZE, at) == slot:  # or it was read while it changed hands
                    left.truncate(left.tell() // _SLOT_SIZE * _SLOT_SIZE)
                    left.write(slot)
                    left.flush()
                    for offset in (8, 0):  # its count, and then its thread
                        os.pwrite(slots.fileno(), bytes(4), at + offset)


def _lives(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _taken(file: Path) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the bytes of each slot that has a thread."""
    with contextlib.suppress(FileNotFoundError):
        data = file.read_bytes()
        places = range(0, len(data) - _SLOT_SIZE + 1, _SLOT_SIZE)
        yield from ((at, data[at : at + _SLOT_SIZE]) for at in places if any(data[at : at + 4]))


def _run_in(slot: bytes) -> Run | None:
    tid, pid, count, current, start, announced_at, written_at, *arguments = _RUN.unpack_from(slot)
    folds, unfinished, time = [], None, max(announced_at, written_at and written_at + _WRITING_NS)
    for number in range(min(count, _MOST_FOLDS) if tid else 0):
        text, begun, *values, stack = _FOLD.unpack_from(slot, _RUN.size + number * _FOLD.size)
        name, (_, end, polls, *_) = text.partition(b"\0")[0].decode(errors="replace"), values
        if polls:
            folds.append(_Fold(name, values, stack))
        if number == current and begun > polls:
            unfinished = _Fold(name, [start, *arguments], stack)
        time = max(time, start, end)
    return Run(pid, tid, time + 1, written_at, folds, unfinished) if folds or unfinished else None


def save(runs: list[Run], host: Path) -> None:
    """Writes the stream of these runs in a host's folder, in place of any earlier one.

    The folder must have its metadata and all other events already.
    """
    for path in sorted(host.glob("ust/uid/*/*/metadata")):
        stream = b""
        with contextlib.suppress(ThapiError):  # it is damaged, which reading it will say
            if runs and (described := metadata.written_so_far(path)) and described.uuid:
                trace = Trace(path.parent, described)
                stream, runs = trace.stream(runs), [run for run in runs if not trace.declares(run)]
        if stream:
            atomic_write.write(path.with_name(STREAM_NAME), stream)
        else:
            path.with_name(STREAM_NAME).unlink(missing_ok=True)


class Trace:
    """One CTF trace, to which runs may belong."""

    def __init__(self, folder: Path, described: metadata.Metadata) -> None:
        self._folder, self._writer = folder, StreamWriter(described, _INSTANCE)
        self._ids = {event.name: event.id for event in described.events}

    def declares(self, run: Run) -> bool:
        return all(f"{each.name}_polls" in self._ids for each in (*run.folds, run.unfinished) if each)

    def stream(self, runs: list[Run]) -> bytes:
        """Returns the stream of the events that the trace lacks of its own runs. Call it once."""
        for run in sorted(filter(self.declares, runs), key=lambda run: run.time):
            groups = [[self._event(run, f"{fold.name}_polls", fold.values, fold.stack)] for fold in run.folds]
            if (poll := run.unfinished) and f"{poll.name}_entry" in self._ids:  # `-m timing` has no entries
                began = self._event(run, f"{SHARED_PROVIDER}:began", poll.values[:1], None)
                groups.append([began, self._event(run, f"{poll.name}_entry", poll.values[1:], poll.stack)])
            for group in groups:
                bodies = [bytes(self._writer.body(*event)) for event in group]
                for event, values in () if run.written_at and self._has(bodies, run.written_at) else group:
                    self._writer.add(event, run.time, values)
        return self._writer.finished()

    def _event(self, run: Run, name: str, values: Sequence[int], stack: int | None) -> tuple[int, list[int]]:
        """A call's first event ends with its stack: a length and a list."""
        fields = self._writer.fields(self._ids[name])
        if stack is not None and isinstance(fields, tsdl.Struct):
            values = [*values[: len(fields.members) - 2], *([1, stack] if stack else [0])]
        return self._ids[name], [run.pid, run.tid, *values]

    def _has(self, bodies: list[bytes], since: int) -> bool:
        """Whether a stream has these events in this order. The first is unique, since it has a time.

        If that time has been condensed, they are taken to have been written, as they nearly always are.
        """
        if (cut := cuts.load(self._folder)) and since + cut.clock_offset < cut.time:
            return True
        for stream in self._folder.glob(f"{CHANNEL}_*"):
            wanted = list(bodies)
            for content in _contents(stream, since):
                at = 0
                while wanted and (at := content.find(wanted[0], at)) >= 0:
                    del wanted[0]
                if not wanted:
                    return True
        return False


def _contents(stream: Path, since: int) -> Iterator[bytes]:
    """Yields the packets that may have events from soon after that time."""
    for packet in packet_headers.of_file(stream):
        if packet.begin > since + _SEARCHED_NS:
            return
        if not 0 < packet.end < since:
            with stream.open("rb") as file:
                yield os.pread(file.fileno(), min(packet.content_bits // 8, packet.size), packet.offset)
