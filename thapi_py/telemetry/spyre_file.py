"""Reads the files that Spyre's runtime writes: the metric file, and the log of device memory."""

from __future__ import annotations

import os
import stat
import struct
from typing import NamedTuple

MAGIC = b"AiuM"
COUNTERS = ("rdmem", "wrmem", "rxpci", "txpci", "rdrdma", "wrrdma")

_FILE = struct.Struct("=4sI4BIQ8x")
_SECTION = struct.Struct("=II4xI16x")
_PAIR = struct.Struct("=II")
_KNOWN_SECTIONS = (1, 16, 32)
_POWER, _TEMPERATURE, _FIRST_COUNTER = 16, 17, 18
_MOST_BYTES = 1 << 20
_DAMAGED = "is cut short or damaged"


class Unreadable(Exception):
    """The file cannot be used. The message is worded to follow the file's name."""


class Rewriting(Unreadable):
    """The file is being rewritten. The same writer will continue, so its counters stay comparable."""


class Content(NamedTuple):
    data: bytes
    inode: int
    modified: float


class Snapshot(NamedTuple):
    updated: float  # seconds since the epoch
    power: float | None
    temperature: float | None
    counters: dict[str, tuple[int, ...]]  # KiB, in as many words as the file has


def load(path: str) -> Content:
    """Reads the file. It does not use mmap, which raises SIGBUS if the file is then truncated."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("is not a regular file")
            size = min(status.st_size, _MOST_BYTES)
            data = os.pread(descriptor, size, 0)
            # The writer takes no lock, so one read may hold parts of two updates.
            if data != os.pread(descriptor, size, 0):
                raise Rewriting("changes whenever it is read")
            return Content(data, status.st_ino, status.st_mtime)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from None


def parse(data: bytes) -> Snapshot:
    if data.startswith(b"!"):
        raise Rewriting("is half written")
    if data.startswith(bytes(4)):
        raise Unreadable(
            "has the old, closed format; start the workload in VF mode with AIUPTI_USE_NEW_FORMAT=true"
        )
    if not MAGIC.startswith(data[:4]):
        raise Unreadable("is not a Spyre metric file")
    try:
        _, size, major, minor, _, _, sections, updated = _FILE.unpack_from(data)
        if (major, minor) != (1, 0):
            raise Unreadable(f"has format {major}.{minor}, and only 1.0 is known")
        if size > len(data):
            raise Unreadable(_DAMAGED)
        words = _words(data[:size], sections)
    except struct.error:
        raise Unreadable(_DAMAGED) from None
    # A sensor's word is zero until its first reading.
    power = words.get(_POWER, (0,))[0] / 10 or None
    temperature = max(words.get(_TEMPERATURE, (0,))) / 10 or None
    counters = {name: words[key] for key, name in enumerate(COUNTERS, _FIRST_COUNTER) if key in words}
    return Snapshot(updated / 1000, power, temperature, counters)


def _words(data: bytes, sections: int) -> dict[int, tuple[int, ...]]:
    words = {}
    start = _FILE.size + sections * _PAIR.size
    for kind, size in _pairs(data, _FILE.size, sections):
        section, start = data[start : start + size], start + size
        if len(section) < size:
            raise Unreadable(_DAMAGED)
        if kind not in _KNOWN_SECTIONS:
            continue
        own_kind, own_size, metrics = _SECTION.unpack_from(section)
        if (own_kind, own_size) != (kind, size):
            raise Unreadable(_DAMAGED)
        at = _SECTION.size + metrics * _PAIR.size
        for key, count in _pairs(section, _SECTION.size, metrics):
            if count:
                words[key] = struct.unpack_from(f"={count}Q", section, at)
            at += 8 * count
    return words


def _pairs(data: bytes, start: int, count: int) -> list[tuple[int, ...]]:
    end = start + count * _PAIR.size
    if end > len(data):
        raise Unreadable(_DAMAGED)
    return list(_PAIR.iter_unpack(data[start:end]))


def memory(path: str) -> dict[str, float]:
    try:
        current, peak = map(int, load(path).data.split())
    except (Unreadable, ValueError):
        return {}
    # A peak below the current use means that the line was cut short.
    return {"actmem": current, "peakmem": peak} if 0 <= current <= peak < 2**64 else {}
