"""Measures a host's streams, which LTTng writes as numbered pieces, and removes what is condensed."""

from __future__ import annotations

import contextlib
import fcntl
import heapq
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from thapi_py.base import atomic_write, units
from thapi_py.store import packet_headers
from thapi_py.store.condensed import cuts
from thapi_py.store.condensed.cuts import Cut
from thapi_py.store.packet_headers import Packet
from thapi_py.store.problems import Code, Problem
from thapi_py.store.ring_files import CHANNEL

# The events that were recovered from a ring are in a file without a number.
STREAM_FILE = re.compile(rf"({CHANNEL}_\d+)(?:_(\d+))?")
_UNNUMBERED = 2**63


def ctf_folders(host: Path) -> list[Path]:
    return sorted(host.glob("ust/uid/*/*/"))


def number_of(name: str) -> int:
    match = STREAM_FILE.fullmatch(name)
    return int(match[2]) if match and match[2] else _UNNUMBERED


def _streams(folder: Path) -> list[list[Path]]:
    """Returns each stream's pieces in order."""
    found = defaultdict(list)
    for name in os.listdir(folder):
        if match := STREAM_FILE.fullmatch(name):
            found[match[1]].append(name)
    return [[folder / name for name in sorted(each, key=number_of)] for each in found.values()]


def may_repeat(folder: Path) -> bool:
    """Whether a stream has both pieces and a ring's packets. A copy that was killed may have one in both."""
    return any(
        len(each) > 1 and number_of(each[-1].name) == _UNNUMBERED and _size(each[-1])
        for each in _streams(folder)
    )


def last_of(stream: Path) -> Path:
    """Returns the piece that LTTng is writing."""
    return max(stream.parent.glob(f"{stream.name}_*"), key=lambda each: number_of(each.name), default=stream)


def _packets(pieces: Sequence[Path]) -> Iterator[Packet]:
    return itertools.chain.from_iterable(map(packet_headers.of_file, pieces))


class Streams:
    """The streams of one CTF folder, as they are now, and as far as ``cut`` has not condensed them."""

    def __init__(self, folder: Path, cut: Cut | None) -> None:
        self._streams = _streams(folder)
        self._positions = {each["stream"]: each for each in (cut.positions if cut else ())}

    def _is_condensed(self, packet: Packet) -> bool:
        """The cut may have read only the start of a packet, which was still in its ring."""
        if not (position := self._positions.get(packet.stream)):
            return False
        return (packet.number, packet.content_bits) <= (position["packet"], position["bits"])

    def _needed(self, pieces: Sequence[Path]) -> Iterator[Packet]:
        return (each for each in _packets(pieces) if not self._is_condensed(each))

    def _first_needed(self) -> Iterator[tuple[list[Path], list[Path], int]]:
        """Yields each stream's needless pieces, the others, and where the needed packets begin in those."""
        for pieces in self._streams:
            at, offset = 0, 0
            packets = ((place, each) for place, piece in enumerate(pieces) for each in _packets([piece]))
            for place, packet in packets:
                at, offset = place, packet.offset
                if not self._is_condensed(packet):
                    break
                offset += packet.size
            yield pieces[:at], pieces[at:], offset

    def size(self) -> int:
        return sum(sum(map(_size, rest)) - offset for _, rest, offset in self._first_needed())

    def amount(self, unsaved: Iterable[bytes] = ()) -> tuple[int, int]:
        """Returns how many packets are there or were condensed, and the bits of each stream's last one.

        ``unsaved`` are those in the rings.
        """
        condensed = {stream: each["packet"] + 1 for stream, each in self._positions.items()}
        last = {stream: (each["packet"], each["bits"]) for stream, each in self._positions.items()}
        present = set()
        in_rings = filter(None, map(packet_headers.parsed, unsaved))
        for packet in itertools.chain(in_rings, *map(_packets, self._streams)):
            last[packet.stream] = max(last.get(packet.stream, (0, 0)), (packet.number, packet.content_bits))
            if packet.number >= condensed.get(packet.stream, 0):
                present.add((packet.stream, packet.number))
        return sum(condensed.values()) + len(present), sum(bits for _, bits in last.values())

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
            has_only_ring = len(rest) == 1 and number_of(rest[0].name) == _UNNUMBERED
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
    found = ((folder, cuts.load(folder)) for folder in folders)
    return [
        Problem(Code.CONDENSED, f"{cut.cause}: {_what_is_kept(folder, cut)}") for folder, cut in found if cut
    ]


def _what_is_kept(folder: Path, cut: Cut) -> str:
    streams = Streams(folder, cut)
    if _streams(folder) and not streams.size():
        taken = units.size(sum(_size(each) for each in folder.rglob("*") if not STREAM_FILE.match(each.name)))
        return f"no call is kept in detail, and the totals and metadata take {taken}; the tally is whole"
    end = max(cut.time, streams.last_time() + cut.clock_offset)
    first, last = (
        units.moment(each - cut.began, (end - cut.time) // 100 or 10**7) for each in (cut.time, end)
    )
    return (
        f"calls are kept in detail only from {first} to {last}; the tally is of the whole run, and its "
        "filters and the other views see only that span"
    )
