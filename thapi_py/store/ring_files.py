"""Reads LTTng's ring buffers from the files that hold them, whether or not their writers still run.

Each file begins with a header, meant for lttng-crash, that says where its parts are. Unlike that tool, this
is safe on a ring in use, and says where its packets belong in the stream that the consumer has written.
The tracer reads the positions too, and knows the paths: see tracepoints/runtime/rings.c.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

FOLDER_NAME = "rings"
CHANNEL = "blocking-channel"

_MAGIC = bytes.fromhex("177bf177bf177bf177bf177bf177bf17")
_HEADER = struct.Struct("=16s10xH2xBx11I8x3I2Q")
_WORD = struct.Struct("=Q")
PACKET_HEADER_SIZE = 84  # of LTTng-UST's packets, with their context


class _Layout(NamedTuple):
    """A ring's header. Offsets are from the start of the file, except those ``within`` something."""

    magic: bytes
    version: int
    word_size: int
    written: int
    saved: int
    commits: int  # an array with an entry for each sub-buffer
    committed_within_commit: int
    slots: int  # likewise
    index_within_slot: int
    backends: int  # an array by that index
    pages_within_backend: int
    data_within_pages: int
    content_size_within_packet: int
    packet_size_within_packet: int
    commit_stride: int
    slot_stride: int
    backend_stride: int
    size: int
    subbuffer_size: int


class Positions(NamedTuple):
    """Bytes since the start of the recording."""

    written: int
    saved: int


class Tail(NamedTuple):
    """The end of a stream, which the consumer had not saved."""

    first: int  # the sequence number at which it starts. The consumer has written all packets before that
    packets: list[bytes]
    unreadable: int  # bytes after a hole: an event that its writer has not finished


@dataclass(frozen=True)
class RingFiles:
    """The rings of one recording. There are none until its first process registers."""

    folder: Path

    def positions(self) -> dict[Path, Positions]:
        """Returns each ring's positions, by the path of its stream within a host's folder."""
        return {stream: ring.positions() for stream, ring in self._opened()}

    def tails(self, ends: dict[Path, Positions] | None = None) -> dict[Path, Tail]:
        """``ends`` has the positions before a last flush, whose padding is then not counted as unreadable."""
        return {stream: ring.tail((ends or {}).get(stream)) for stream, ring in self._opened()}

    def readable(self, folder: Path) -> Iterator[tuple[list[bytes], bool]]:
        """Yields for each ring of a CTF folder its unsaved packets up to any hole, and whether it has one."""
        return (ring.readable() for stream, ring in self._opened() if stream.parent == folder)

    def metadata(self) -> dict[Path, bytes]:
        """Returns the daemon's copies, which are never behind the events. The consumer's may be."""
        return {self._in_host(each): each.read_bytes() for each in self.folder.glob("*/ust/uid/*/*/metadata")}

    def _in_host(self, path: Path) -> Path:
        return Path(*path.relative_to(self.folder).parts[1:])

    def _opened(self) -> Iterator[tuple[Path, _Ring]]:
        for path in self.folder.glob(f"*/ust/uid/*/*/{CHANNEL}_*"):
            try:
                file = path.open("rb", buffering=0)
            except FileNotFoundError:
                continue
            with file:
                layout = _Layout(*_HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0")))
                if layout[:3] == (_MAGIC, 0, _WORD.size) and layout.subbuffer_size:
                    yield self._in_host(path), _Ring(file.fileno(), layout)


class _Ring:
    def __init__(self, descriptor: int, layout: _Layout) -> None:
        self._descriptor, self._layout = descriptor, layout

    def _word(self, offset: int) -> int:
        return int(_WORD.unpack(os.pread(self._descriptor, _WORD.size, offset).ljust(_WORD.size, b"\0"))[0])

    def positions(self) -> Positions:
        return Positions(self._word(self._layout.written), self._word(self._layout.saved))

    def _unsaved(self) -> tuple[Positions, dict[int, tuple[bytes, int]]]:
        written, saved = self.positions()
        read = {start: self._packet(start) for start in range(saved, written, self._layout.subbuffer_size)}
        # A sub-buffer is reused only once it is saved, so one that is still unsaved was read whole.
        saved = self.positions().saved
        return Positions(written, saved), {start: each for start, each in read.items() if start >= saved}

    def readable(self) -> tuple[list[bytes], bool]:
        (written, _), read = self._unsaved()
        packets = []
        for start, (packet, committed) in read.items():
            packets += [packet] if packet else []
            if committed < min(self._layout.subbuffer_size, written - start):
                return packets, True
        return packets, False

    def tail(self, end: Positions | None) -> Tail:
        size, ((written, saved), read) = self._layout.subbuffer_size, self._unsaved()
        last = end.written if end else written
        return Tail(
            saved // size,
            [packet for packet, _ in read.values() if packet],
            sum(max(0, min(size, last - start) - committed) for start, (_, committed) in read.items()),
        )

    def _packet(self, start: int) -> tuple[bytes, int]:
        """Returns the packet at a position, and how many bytes of its sub-buffer come before any hole."""
        layout, size = self._layout, self._layout.subbuffer_size
        laps, number = start // layout.size, start % layout.size // size
        committed = self._word(
            layout.commits + number * layout.commit_stride + layout.committed_within_commit
        )
        committed -= laps * size
        if not PACKET_HEADER_SIZE <= committed <= size:
            return b"", 0
        index = self._word(layout.slots + number * layout.slot_stride + layout.index_within_slot)
        pages = self._word(layout.backends + index * layout.backend_stride + layout.pages_within_backend)
        packet = bytearray(
            os.pread(self._descriptor, committed, self._word(pages + layout.data_within_pages))
        )
        if len(packet) < committed:  # the file has been cut
            return b"", 0
        closed_size = _WORD.unpack_from(packet, layout.packet_size_within_packet)[0] // 8
        if committed == size >= closed_size:
            return bytes(packet[:closed_size]), committed
        # LTTng writes the sizes when it closes a packet.
        for field in (layout.content_size_within_packet, layout.packet_size_within_packet):
            _WORD.pack_into(packet, field, 8 * committed)
        return bytes(packet), committed
