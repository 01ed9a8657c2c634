"""Reads the headers of LTTng's packets, with which a stream can be measured and searched without decoding."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from thapi_py.reader import MAGIC
from thapi_py.store.ring_files import PACKET_HEADER_SIZE

_HEADER = struct.Struct("=I20x6Q")


class Packet(NamedTuple):
    stream: int  # its instance id
    begin: int  # on CLOCK_MONOTONIC
    end: int  # 0 unless it was closed
    content_bits: int
    size: int
    number: int
    offset: int


def parsed(data: bytes, offset: int = 0) -> Packet | None:
    """Returns None unless ``data`` begins with a packet's header."""
    magic, stream, begin, end, content_bits, bits, number = _HEADER.unpack_from(data.ljust(_HEADER.size))
    if magic != MAGIC or len(data) < _HEADER.size or bits < 8 * PACKET_HEADER_SIZE:
        return None
    return Packet(stream, begin, end if end >= begin else 0, content_bits, bits // 8, number, offset)


def at(descriptor: int, offset: int) -> Packet | None:
    return parsed(os.pread(descriptor, _HEADER.size, offset), offset)


def of_file(path: Path) -> Iterator[Packet]:
    """Yields the packets up to any damage. It holds no descriptor, since a node has many streams."""
    offset = 0
    with contextlib.suppress(FileNotFoundError):
        while True:
            with path.open("rb", buffering=0) as file:
                packet = at(file.fileno(), offset)
            if not packet:
                return
            yield packet
            offset += packet.size
