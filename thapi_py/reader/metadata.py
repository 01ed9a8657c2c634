"""The metadata file of a CTF trace."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from thapi_py.errors import ThapiError

_PACKET_MAGIC = {b"\x57\x1d\xd1\x75": "<", b"\x75\xd1\x1d\x57": ">"}
_PACKET_HEADER_SIZE = 37
_TEXT_START = b"/* CTF 1"
_CTF2_START = b"\x1e"


def is_metadata(path: Path) -> bool:
    """Whether a file named ``metadata`` is CTF's, whole or not."""
    with path.open("rb") as file:
        start = file.read(len(_TEXT_START))
    return start[:4] in _PACKET_MAGIC or start.startswith(_CTF2_START) or _TEXT_START.startswith(start)


@dataclass(frozen=True)
class Metadata:
    text: str

    @classmethod
    def load(cls, path: Path) -> Metadata:
        data = path.read_bytes()
        if data[:4] in _PACKET_MAGIC:
            data = _unpack(data, path)
        if data.startswith(_CTF2_START):
            raise ThapiError(f"{path.parent} is CTF 2; record with `lttng create --trace-format=ctf-1.8`")
        if not data.rstrip(b"\0 \t\r\n").endswith(b";") or data.count(b"{") > data.count(b"}"):
            raise _cut(path)
        return cls(data.decode(errors="replace"))

    @cached_property
    def event_names(self) -> frozenset[str]:
        return frozenset(re.findall(r'event\s*\{[^{}]*?\bname\s*=\s*"([^"]*)"', self.text))

    @cached_property
    def providers(self) -> frozenset[str]:
        return frozenset(name.partition(":")[0] for name in self.event_names)

    @property
    def hostname(self) -> str | None:
        return self._setting("env", "hostname")

    @property
    def uuid(self) -> str | None:
        return self._setting("trace", "uuid")

    @property
    def clock_offset(self) -> int:
        """What LTTng adds to CLOCK_MONOTONIC to get nanoseconds since the epoch."""
        found = re.search(r"clock\s*\{[^{}]*?\boffset\s*=\s*(-?\d+)\s*;", self.text)
        return int(found[1]) if found else 0

    def _setting(self, block: str, name: str) -> str | None:
        found = re.search(rf'{block}\s*\{{[^{{}}]*?\b{name}\s*=\s*"([^"]*)"', self.text)
        return found[1] if found else None


def _cut(path: Path) -> ThapiError:
    return ThapiError(f"{path} is cut short, and the trace cannot be read without it; copy it again")


def _unpack(data: bytes, path: Path) -> bytes:
    order = _PACKET_MAGIC[data[:4]]
    pieces, at = [], 0
    while len(data) - at >= _PACKET_HEADER_SIZE:
        content_bits, packet_bits = struct.unpack_from(f"{order}II", data, at + 24)
        content, packet = content_bits // 8, packet_bits // 8
        if data[at : at + 4] != data[:4] or not _PACKET_HEADER_SIZE <= content <= min(packet, len(data) - at):
            raise _cut(path)
        pieces.append(data[at + _PACKET_HEADER_SIZE : at + content])
        at += packet
    return b"".join(pieces)
