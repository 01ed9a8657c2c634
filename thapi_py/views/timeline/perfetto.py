"""Writes Perfetto's trace format. Tracks are described here, and events encoded in native/."""

from __future__ import annotations

import itertools
import struct
import threading
from collections.abc import Callable, Mapping
from typing import IO, Any

import polars as pl

from thapi_py.base.extensions import Layout
from thapi_py.views.timeline import _perfetto

# Field numbers, from perfetto_trace.proto.
_TRACE_PACKET = 1
_PACKET_SEQUENCE, _PACKET_FLAGS, _PACKET_TRACK = 10, 13, 60
_TRACK_UUID, _TRACK_NAME, _TRACK_PARENT, _TRACK_COUNTER = 1, 2, 5, 8
_STATE_CLEARED = 1

TrackPath = tuple[str, ...]  # the names of a track's groups, then its own


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


class File:
    """A Perfetto trace file. Any thread may write to it, through a Sequence of its own."""

    def __init__(self, output: IO[bytes]) -> None:
        self._output = output
        self._lock = threading.Lock()
        self._groups: dict[TrackPath, int] = {}  # their uuids are below those of lanes
        self._sequences = itertools.count(1)
        self.rows = 0

    def new_sequence(self) -> int:
        with self._lock:
            return next(self._sequences)

    def append(
        self, sequence: int, lanes: Mapping[int, TrackPath], layout: Layout, events: bytes, rows: int
    ) -> None:
        with self._lock:
            for uuid, path in lanes.items():
                self._describe(sequence, uuid, path, layout == Layout.COUNTER)
            self._output.write(events)
            self.rows += rows

    def _describe(self, sequence: int, uuid: int, path: TrackPath, is_counter: bool = False) -> None:
        track = _field(_TRACK_UUID, uuid) + _field(_TRACK_NAME, path[-1].encode())
        if group := path[:-1]:
            if group not in self._groups:
                self._groups[group] = len(self._groups) + 1
                self._describe(sequence, self._groups[group], group)
            track += _field(_TRACK_PARENT, self._groups[group])
        if is_counter:
            track += _field(_TRACK_COUNTER, b"")
        self._output.write(_packet(sequence, _field(_PACKET_TRACK, track)))


def _packet(sequence: int, content: bytes) -> bytes:
    return _field(_TRACE_PACKET, _field(_PACKET_SEQUENCE, sequence) + content)


class Sequence:
    """Packets that share interned texts, and tracks."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._id = file.new_sequence()
        self._native = _perfetto.new_sequence(id=self._id)
        self._opening = _packet(self._id, _field(_PACKET_FLAGS, _STATE_CLEARED))
        self._lock = threading.Lock()

    def write(
        self,
        rows: pl.DataFrame,
        layout: Layout,
        path: Callable[[Mapping[str, Any]], TrackPath],
        arguments: tuple[str, ...] = (),
    ) -> None:
        """Rows with the same ``track`` share one, which ``path`` names from the first of them.

        A slice is one end of ``flows`` arrows, numbered from ``flow``. One with no ``duration`` never
        ends, and must not share a track with those that do. Null arguments are left out.
        The arguments may begin with a list of the ids of its messages, even for those that leave it and one
        more for those that arrive, and the time at which the last of those was sent.
        They may end with the columns of schemas.ARGUMENTS.
        """
        if rows.is_empty():
            return
        own = ("value",) if layout == Layout.COUNTER else ("duration", "name", "flow", "flows", *arguments)
        columns = rows.select("track", "start", *own)
        with self._lock:
            encoded = _perfetto.encode(sequence=self._native, rows=columns, layout=layout)
            opened = struct.iter_unpack("QQ", encoded["new_lanes"])
            lanes = {uuid: path(rows.row(row, named=True)) for row, uuid in opened}
            self._file.append(self._id, lanes, layout, self._opening + encoded["packets"], rows.height)
            self._opening = b""
