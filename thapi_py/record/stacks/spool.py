"""Reads the stacks that the tracers describe (tracepoints/stacks/spool.h)."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.stacks.events import Mapping

ALIGNMENT = 8
MAPPING_KIND, STACK_KIND = 1, 2
HEADER, MAPPING, STACK, FRAME = map(struct.Struct, ("=II", "=8x7Q", "=8xHHI", "=QQ"))
_LARGEST_RECORD, _CHUNK = 1 << 16, 1 << 20


class SpooledMapping(NamedTuple):
    id: int
    pid_namespace: int
    pid: int
    mapping: Mapping


class SpooledStack(NamedTuple):
    id: int
    frames: list[tuple[int, int]]  # the id of a mapping, or 0, and a return address
    is_cut: bool
    python: bytes


class Spool:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        self._read = 0

    def take(self) -> Iterator[SpooledMapping | SpooledStack]:
        """Yields the next whole records, and frees their memory."""
        data, at = os.pread(self._file, _CHUNK, self._read), 0
        while len(data) - at >= HEADER.size:
            size, kind = HEADER.unpack_from(data, at)
            if kind not in (MAPPING_KIND, STACK_KIND) or not STACK.size <= size <= _LARGEST_RECORD:
                raise ThapiError("a tracer's record was cut short, as by a full /dev/shm")
            if len(data) - at < size:
                break
            yield _parsed((self._read + at) // ALIGNMENT + 1, kind, data[at : at + size])
            at += size
        if at:
            self._read += at
            with contextlib.suppress(OSError):
                linux.free_start(self._file, self._read)

    def has_more(self) -> bool:
        return os.fstat(self._file).st_size - self._read >= _LARGEST_RECORD


def _parsed(id_: int, kind: int, record: bytes) -> SpooledMapping | SpooledStack:
    if kind == MAPPING_KIND:
        start, end, offset, inode, namespace, pid, modified = MAPPING.unpack_from(record)
        path = os.fsdecode(record[MAPPING.size :].rstrip(b"\0"))
        return SpooledMapping(id_, namespace, pid, Mapping(start, end, offset, inode, path, modified))
    count, is_cut, python_size = STACK.unpack_from(record)
    python = STACK.size + count * FRAME.size
    frames = list(FRAME.iter_unpack(record[STACK.size : python]))
    return SpooledStack(id_, frames, bool(is_cut), record[python : python + python_size])
