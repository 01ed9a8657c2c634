"""Writes and reads a host's stacks file, and writes its CPU samples (docs/internals/trace-format.md)."""

from __future__ import annotations

import json
import socket
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from thapi_py.base.errors import ThapiError
from thapi_py.store.folders import CPU_SAMPLES_NAME, STACKS_NAME

FORMAT = 1
CUT = 0  # in place of a frame's id: the native frames from here outwards are missing
SAMPLE = struct.Struct("<5q")
SAMPLE_COLUMNS = ("time", "process", "tid", "stack", "duration")
_as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class NativeFrame(NamedTuple):
    module: int | None  # both are None for code that is in no file
    address: int | None  # in the module's own terms, and inside the instruction


class PythonFrame(NamedTuple):
    function: str
    file: str
    line: int | None
    is_entry: bool  # native code called it


class Location(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


class Writer:
    """Both files only grow, so whatever a kill leaves of them can be read."""

    def __init__(self, folder: Path, start_paused: bool) -> None:
        self._stacks, self._samples = (folder / STACKS_NAME).open("xb"), folder / CPU_SAMPLES_NAME
        self._new_samples = bytearray()
        header = {"format": FORMAT, "host": socket.gethostname(), "start_paused": start_paused}
        self._line(header | {"clock_offset": time.time_ns() - time.monotonic_ns()})
        self.flush()

    def _line(self, value: object) -> None:
        self._stacks.write(_as_json(value).encode() + b"\n")

    def module(self, id_: int, path: str, is_installed: bool) -> None:
        self._line(["module", id_, path, is_installed])

    def frame(self, id_: int, frame: NativeFrame | PythonFrame) -> None:
        self._line(["native" if isinstance(frame, NativeFrame) else "python", id_, *frame])

    def symbols(self, frame: int, locations: Sequence[Location]) -> None:
        self._line(["symbols", frame, locations])

    def stack(self, id_: int, frames: Sequence[int]) -> None:
        self._line(["stack", id_, frames])

    def call(self, tracers_id: int, stack: int) -> None:
        self._line(["call", tracers_id, stack])

    def process(self, number: int, pid: int, rank: int | None) -> None:
        self._line(["process", number, pid, rank])

    def lost(self, count: int) -> None:
        self._line(["lost", count])

    def sample(self, when: int, process: int, tid: int, stack: int, duration: int) -> None:
        self._new_samples += SAMPLE.pack(when, process, tid, stack, duration)

    def flush(self) -> None:
        """The stacks go first, so that no sample is without its own."""
        self._stacks.flush()
        if self._new_samples:
            with self._samples.open("ab") as file:
                file.write(self._new_samples)
            self._new_samples.clear()


@dataclass
class Contents:
    """A stacks file. A stack has its native frames, the innermost first, and then its Python frames."""

    host: str | None = None
    clock_offset: int = 0
    start_paused: bool = False
    modules: dict[int, tuple[str, bool]] = field(default_factory=dict)  # the path, and ``is_installed``
    frames: dict[int, NativeFrame | PythonFrame] = field(default_factory=dict)
    symbols: dict[int, list[Location]] = field(default_factory=dict)  # by frame
    stacks: dict[int, list[int]] = field(default_factory=dict)
    calls: dict[int, int] = field(default_factory=dict)  # the stack for each id in a call's event
    of_calls: set[int] = field(default_factory=set)  # those stacks
    processes: dict[int, tuple[int, int | None]] = field(default_factory=dict)  # the pid and the rank
    lost_samples: int = 0
    damaged_bytes: int = 0

    @classmethod
    def read(cls, path: Path) -> Contents:
        """Leaves out a line that is cut or corrupt, and counts its bytes."""
        contents = cls()
        try:
            with path.open("rb") as file:
                for line in file:
                    try:
                        contents._add(json.loads(line), path)
                    except (ValueError, TypeError, KeyError, RecursionError):
                        contents.damaged_bytes += len(line)
        except OSError as error:
            raise ThapiError(f"cannot read {path}: {error.strerror}") from None
        return contents

    def _add(self, line: Any, path: Path) -> None:
        match line:
            case {"format": int(version)} if version > FORMAT:
                raise ThapiError(f"{path} is in a newer format than this release reads; upgrade thapi-py")
            case {"host": str(host), "clock_offset": int(offset), "start_paused": bool(paused)}:
                self.host, self.clock_offset, self.start_paused = _text(host), _number(offset), paused
            case ["stack", int(id_), list(frames)] if id_ >= 0 and self._are_known(frames):
                self.stacks[_number(id_, 32)] = frames
            case ["call", int(id_), int(stack)] if stack in self.stacks:
                self.calls[id_] = stack
                self.of_calls.add(stack)
            case ["native", int(id_), None, None]:
                self.frames[id_] = NativeFrame(None, None)
            case ["native", int(id_), int(module), int(address)] if module in self.modules:
                self.frames[id_] = NativeFrame(module, _number(address))
            case ["python", int(id_), str(function), str(file), number, bool(is_entry)]:
                self.frames[id_] = PythonFrame(_text(function), _text(file), _line_number(number), is_entry)
            case ["symbols", int(id_), [_, *_] as locations]:
                self.symbols[id_] = [_location(*each) for each in locations]
            case ["module", int(id_), str(file), bool(is_installed)]:
                self.modules[id_] = _text(file), is_installed
            case ["process", int(number), int(pid), int() | None as rank]:
                self.processes[_number(number)] = _number(pid, 31), rank and _number(rank, 31)
            case ["lost", int(count)]:
                self.lost_samples += _number(count)
            case _:
                raise ValueError(line)

    def _are_known(self, frames: list[Any]) -> bool:
        return all(each in self.frames or each == CUT for each in frames)


def _text(value: str) -> str:
    """A path may have bytes that are not UTF-8, which no table can hold."""
    return str.encode(value, errors="surrogateescape").decode(errors="backslashreplace")


def _number(value: int, bits: int = 62) -> int:
    if not isinstance(value, int) or value.bit_length() > bits:
        raise ValueError(value)
    return value


def _line_number(value: int | None) -> int | None:
    return None if value is None else _number(value, 31)


def _location(function: str | None, file: str | None, line: int | None) -> Location:
    function, file = (None if each is None else _text(each) for each in (function, file))
    return Location(function, file, _line_number(line))
