"""Measures a host's streams, which LTTng writes as numbered pieces, and removes what is condensed."""

from __future__ import annotations

import contextlib
import fcntl
import heapq
import os
import re
import shutil
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from thapi_py.base import atomic_write, units
from thapi_py.store.condensed import cuts
from thapi_py.store.condensed.cuts import Cut
from thapi_py.store.problems import Code, Problem
from thapi_py.store.ring_files import CHANNEL, PACKET_HEADER_SIZE

# The events that were recovered from a ring are in a file without a number.
STREAM_FILE = re.compile(rf"({CHANNEL}_\d+)(?:_(\d+))?")
_HEADER = struct.Struct("=I20x6Q")
_UNNUMBERED = 2**63
_MAGIC = 0xC1FC1FC1


class Packet(NamedTuple):
    begin: int  # on CLOCK_MONOTONIC
    end: int  # 0 unless it was closed
    stream: int
    number: int
    file: Path
    offset: int
    size: int


def ctf_folders(host: Path) -> list[Path]:
    return sorted(host.glob("ust/uid/*/*/"))


def _number(name: str) -> int:
    match = STREAM_FILE.fullmatch(name)
    return int(match[2]) if match and match[2] else _UNNUMBERED


def _streams(folder: Path) -> list[list[Path]]:
    """Returns each stream's pieces in order."""
    found = defaultdict(list)
    for name in os.listdir(folder):
        if match := STREAM_FILE.fullmatch(name):
            found[match[1]].append(name)
    return [[folder / name for name in sorted(each, key=_number)] for each in found.values()]


def last_of(stream: Path) -> Path:
    """Returns the piece that LTTng is writing."""
    return max(stream.parent.glob(f"{stream.name}_*"), key=lambda each: _number(each.name), default=stream)


def _packets(pieces: Sequence[Path]) -> Iterator[Packet]:
    """Yields each piece's packets up to any damage."""
    for piece in pieces:
        offset = 0
        with contextlib.suppress(FileNotFoundError, struct.error):
            while True:
                with piece.open("rb", buffering=0) as file:  # a node has more streams than may be open
                    header = os.pread(file.fileno(), _HEADER.size, offset)
                magic, stream, begin, end, _, bits, number = _HEADER.unpack(header)
                if magic != _MAGIC or bits < 8 * PACKET_HEADER_SIZE:
                    break
                yield Packet(begin, end if end >= begin else 0, stream, number, piece, offset, bits // 8)
                offset += bits // 8


class Streams:
    """The streams of one CTF folder, as they are now, and as far as ``cut`` has not condensed them."""

    def __init__(self, folder: Path, cut: Cut | None) -> None:
        self._folder, self._cut, self._streams = folder, cut, _streams(folder)
        self._numbers = {each["stream"]: each["packet"] for each in (cut.positions if cut else ())}

    def _is_condensed(self, packet: Packet) -> bool:
        number = self._numbers.get(packet.stream, -1)
        if packet.number == number and self._cut:
            return 0 < packet.end < self._cut.time - self._cut.clock_offset
        return packet.number < number

    def _needed(self, pieces: Sequence[Path]) -> Iterator[Packet]:
        return (each for each in _packets(pieces) if not self._is_condensed(each))

    def _first_needed(self) -> Iterator[tuple[list[Path], list[Path], int]]:
        """Yields each stream's needless pieces, the others, and where the needed packets begin in those."""
        for pieces in self._streams:
            at, offset = 0, 0
            for packet in _packets(pieces):
                at, offset = pieces.index(packet.file, at), packet.offset
                if not self._is_condensed(packet):
                    break
                offset += packet.size
            yield pieces[:at], pieces[at:], offset

    def size(self) -> int:
        return sum(sum(map(_size, rest)) - offset for _, rest, offset in self._first_needed())

    def oldest_first(self) -> Iterator[Packet]:
        """In order of their ends."""
        return heapq.merge(*map(self._needed, self._streams), key=_by_end)

    def files_until(self, time: int) -> list[Path]:
        """Returns the pieces that may have events before that time on CLOCK_MONOTONIC."""
        files = []
        for pieces in self._streams:
            for piece in pieces:
                if (first := next(_packets([piece]), None)) and first.begin > time:
                    break
                files.append(piece)
        return files

    def remove_condensed(self) -> None:
        """Spares each stream's last numbered piece, which may still grow."""
        for needless, rest, _ in self._first_needed():
            has_only_ring = len(rest) == 1 and _number(rest[0].name) == _UNNUMBERED
            for piece in needless[:-1] if has_only_ring else needless:
                _remove(piece)

    def trim(self) -> None:
        """Removes every packet that is condensed. The recording must have stopped."""
        for needless, (first, *_), offset in self._first_needed():
            for piece in needless:
                _remove(piece)
            if offset:
                _drop_start(first, offset)

    def last_time(self) -> int:
        """Returns when the last packet ended, on CLOCK_MONOTONIC."""
        last = (packet for pieces in self._streams for packet in _packets(pieces[-2:]))
        return max((each.end or each.begin for each in last), default=0)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _drop_start(piece: Path, size: int) -> None:
    _remove_index(piece)
    if size >= _size(piece):
        piece.write_bytes(b"")
        return
    with piece.open("rb") as file, atomic_write.replacing(lambda: piece) as rest:
        file.seek(size)
        shutil.copyfileobj(file, rest)


def _remove(piece: Path) -> None:
    _remove_index(piece)
    piece.unlink(missing_ok=True)


def _remove_index(piece: Path) -> None:
    (piece.parent / "index" / f"{piece.name}.idx").unlink(missing_ok=True)


def time_after(folders: Iterable[Streams], size: int) -> int | None:
    """Returns the time on CLOCK_MONOTONIC by which so many bytes had been written, if they have."""
    for packet in heapq.merge(*(each.oldest_first() for each in folders), key=_by_end):
        if (size := size - packet.size) <= 0:
            return packet.end + 1 if packet.end else None
    return None


def _by_end(packet: Packet) -> int:
    return packet.end or 2**64


def size_of_ctf(host: Path) -> int:
    return sum(_size(each) for each in host.glob("ust/**/*"))


@contextlib.contextmanager
def locked(folder: Path, how: int) -> Iterator[bool]:
    """Yields whether it got the lock. A reader of a running trace shares it, so that no piece is removed."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, how)
            is_ours = True
        except OSError as error:  # some shared file systems have no locks
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours


def notices(folders: Sequence[Path]) -> list[Problem]:
    """Says of each of these CTF folders that has been cut what is still there in detail."""
    found = []
    for folder in folders:
        if cut := cuts.load(folder):
            end = max(cut.time, Streams(folder, cut).last_time() + cut.clock_offset)
            first, last = (
                units.moment(each - cut.began, (end - cut.time) // 100 or 10**7) for each in (cut.time, end)
            )
            text = (
                f"{cut.cause}: calls are kept in detail only from {first} to {last}; the tally is of the "
                "whole run, and its filters and the other views see only that span"
            )
            found.append(Problem(Code.CONDENSED, text))
    return found
