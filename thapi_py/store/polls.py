"""Adds to a trace the polls that its threads still held back when they stopped.

The tracer keeps each run of fruitless polls in a slot of one file in the run's home, until it writes the run:
see tracepoints/runtime/polls.c. What an exec, an exit or a signal has left there becomes one more stream.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.registry import SHARED_PROVIDER
from thapi_py.store import packet_headers
from thapi_py.store.ring_files import CHANNEL

# The reader's modules take 15 ms to import, which a recording need not spend before its program starts.
if TYPE_CHECKING:
    from thapi_py.reader import metadata
    from thapi_py.reader.direct import Extent

SLOTS_NAME = "polls"
STREAM_NAME = "held-polls"
_LEFT_NAME = "polls-of-the-dead"
_WRITTEN_NAME = (
    "polls-written"  # a line for each fold that is in a slot, and that a cut has found in the trace
)

_MOST_FOLDS = 8
_RUN = struct.Struct("=4I3Q6Q")
_FOLD = struct.Struct("=48s8xQ8QiI")
_SLOT_SIZE = 1216
_LEAST_SLOTS, _SLOTS_PER_CPU = 256, 8
_FIRST_ALIAS = 10_000_000  # a lower pid in a trace is the real one: see tracepoints/runtime/pids.c
_INSTANCE = 1 << 31  # LTTng's are the numbers of CPUs
_WRITING_NS = 1_000_000  # in which a thread that died while it wrote its run has surely written the rest
_SEARCHED_NS = 5_000_000_000  # or, if it was preempted meanwhile, this

_Event = tuple[int, list[int]]  # its id and its values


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


def prepare_to_save() -> None:
    """Imports what ``save`` needs, since there may be no time for that when a program is killed."""
    importlib.import_module("thapi_py.reader.stream_writer")


def held(home: Path) -> list[Run]:
    """Returns the runs in the slots. While a program runs, call it after reading the rings, never before."""
    slots = [slot for _, slot in _taken(home / SLOTS_NAME)]
    slots += sorted({slot for _, slot in _taken(home / _LEFT_NAME)}.difference(slots))  # if a move was killed
    written = _written(home)
    return [run for slot in slots if (run := _run_in(slot, written))]


def note_written(home: Path, folder: Path, described: metadata.Metadata, extent: Extent) -> None:
    """Notes what the trace has of runs whose threads were writing them, before a cut hides that."""
    runs = [each for each in held(home) if 0 < each.written_at < extent.until - described.clock_offset]
    if runs and (found := set(Trace(folder, described, extent.unsaved).written(runs))):
        atomic_write.write(home / _WRITTEN_NAME, "\n".join(found | _written(home)).encode())


def _written(home: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError):
        return set((home / _WRITTEN_NAME).read_text().splitlines())
    return set()


def _key(tid: int, start: int) -> str:
    return f"{tid} {start}"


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


def _run_in(slot: bytes, written: set[str]) -> Run | None:
    tid, pid, count, current, start, announced_at, written_at, *arguments = _RUN.unpack_from(slot)
    folds, unfinished, time = [], None, max(announced_at, written_at and written_at + _WRITING_NS)
    for number in range(min(count, _MOST_FOLDS) if tid else 0):
        text, begun, *values, stack = _FOLD.unpack_from(slot, _RUN.size + number * _FOLD.size)
        name, (_, end, polls, *_) = text.partition(b"\0")[0].decode(errors="replace"), values
        if polls and _key(tid, values[0]) not in written:
            folds.append(_Fold(name, values, stack))
        if number == current and begun > polls and _key(tid, start) not in written:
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
            if runs and (described := _written_so_far(path)) and described.uuid:
                trace = Trace(path.parent, described)
                stream, runs = trace.stream(runs), [run for run in runs if not trace.declares(run)]
        if stream:
            atomic_write.write(path.with_name(STREAM_NAME), stream)
        else:
            path.with_name(STREAM_NAME).unlink(missing_ok=True)


def _written_so_far(path: Path) -> metadata.Metadata | None:
    from thapi_py.reader import metadata

    return metadata.written_so_far(path)


class Trace:
    """One CTF trace, to which runs may belong. ``unsaved`` are packets that its files still lack."""

    def __init__(self, folder: Path, described: metadata.Metadata, unsaved: Sequence[bytes] = ()) -> None:
        from thapi_py.reader.stream_writer import StreamWriter

        self._folder, self._unsaved, self._writer = folder, unsaved, StreamWriter(described, _INSTANCE)
        self._ids = {event.name: event.id for event in described.events}

    def declares(self, run: Run) -> bool:
        return all(f"{each.name}_polls" in self._ids for each in (*run.folds, run.unfinished) if each)

    def stream(self, runs: list[Run]) -> bytes:
        """Returns the stream of the events that the trace lacks of its own runs. Call it once."""
        for run in sorted(filter(self.declares, runs), key=lambda run: run.time):
            for _, events in self._events(run):
                for event, values in () if self._has(events, run) else events:
                    self._writer.add(event, run.time, values)
        return self._writer.finished()

    def written(self, runs: list[Run]) -> Iterator[str]:
        """Yields the keys of the folds that the trace has."""
        for run in filter(self.declares, runs):
            folds = (fold for fold, events in self._events(run) if self._has(events, run))
            yield from (_key(run.tid, each.values[0]) for each in folds)

    def _events(self, run: Run) -> Iterator[tuple[_Fold, list[_Event]]]:
        for fold in run.folds:
            yield fold, [self._event(run, f"{fold.name}_polls", fold.values, fold.stack)]
        if (poll := run.unfinished) and f"{poll.name}_entry" in self._ids:  # `-m timing` has no entries
            began = self._event(run, f"{SHARED_PROVIDER}:began", poll.values[:1], None)
            yield poll, [began, self._event(run, f"{poll.name}_entry", poll.values[1:], poll.stack)]

    def _event(self, run: Run, name: str, values: Sequence[int], stack: int | None) -> _Event:
        """A call's first event ends with its stack: a length and a list."""
        from thapi_py.reader import tsdl

        fields = self._writer.fields(self._ids[name])
        if stack is not None and isinstance(fields, tsdl.Struct):
            values = [*values[: len(fields.members) - 2], *([1, stack] if stack else [0])]
        return self._ids[name], [run.pid, run.tid, *values]

    def _has(self, events: list[_Event], run: Run) -> bool:
        """Whether a stream has these events in this order. The first is unique, since it has a time."""
        if not run.written_at:
            return False
        bodies = [bytes(self._writer.body(*each)) for each in events]
        saved = (_contents(each, run.written_at) for each in self._folder.glob(f"{CHANNEL}_*"))
        for contents in (self._unsaved, *saved):
            wanted = list(bodies)
            for content in contents:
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
