"""Writes a further stream for one of our CTF traces, in that trace's layout.

LTTng packs its events on x86, and gives each number its natural alignment elsewhere.
"""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from thapi_py.base.extensions import CarriedEvent
from thapi_py.reader import MAGIC, tsdl
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.tsdl import Array, Number, Struct, Type, Variant

_PACKET_SIZE = 1 << 20
_CARRIED = 2**32 - 1  # the instance id of that stream. LTTng's are the numbers of CPUs


class StreamWriter:
    """Takes events in order of time, which is on the trace's own clock, without its offset."""

    def __init__(self, metadata: Metadata, instance: int) -> None:
        self._parser, self._events = tsdl.Parser(), {each.id: each for each in metadata.events}
        blocks = {each.kind: each for each in self._parser.parse(metadata.preamble)}
        self._types = blocks["trace"].types | blocks["stream"].types
        self._order: Literal["big", "little"] = (
            "big" if tsdl.byte_order(blocks["trace"]) == "be" else "little"
        )
        self._uuid, self._instance = uuid.UUID(metadata.uuid).bytes, instance
        self.fields = functools.cache(self._fields)
        self._context = self._types["event.context"]
        self._context_size = len(self._put(bytearray(), self._context, itertools.repeat(0)))
        self._packets: list[tuple[list[int], bytearray]] = []

    def _fields(self, event: int) -> Type:
        [block] = self._parser.parse(self._events[event].text)
        return block.types.get("fields") or Struct({}, 8)

    def _put(self, data: bytearray, type_: Type, values: Iterator[int]) -> bytearray:
        """Appends a value of that type, whose numbers are ``values``. A list follows its length."""
        data += _padding(len(data), type_)
        if isinstance(type_, Number):
            size = -(-type_.size // 8)
            value = next(values) % 2**type_.size << (8 * size - type_.size if self._order == "big" else 0)
            data += value.to_bytes(size, self._order)
        elif isinstance(type_, Array):
            for value in itertools.islice(values, type_.length if isinstance(type_.length, int) else None):
                self._put(data, type_.element, iter([value]))
        elif isinstance(type_, Variant):
            self._put(data, type_.options["extended"], values)
        elif isinstance(type_, Struct):
            for member in type_.members.values():
                self._put(data, member, values)
        return data

    def _packet_start(self, values: Mapping[str, int]) -> bytearray:
        data, known = bytearray(), {"magic": MAGIC, "stream_instance_id": self._instance, **values}
        for scope in (self._types["packet.header"], self._types["packet.context"]):
            names = scope.members if isinstance(scope, Struct) else ()
            numbers = (self._uuid if name == "uuid" else [known.get(name, 0)] for name in names)
            self._put(data, scope, itertools.chain.from_iterable(numbers))
        return data

    def _begin(self, event: int, time: int) -> bytearray:
        """Writes an event's header, and returns its packet."""
        if not self._packets or len(self._packets[-1][1]) > _PACKET_SIZE:
            self._packets.append(([], self._packet_start({})))
        times, packet = self._packets[-1]
        times.append(time)
        header = self._types["event.header"]
        # The highest short id says that the id and the time follow in full.
        is_short = isinstance(header, Struct) and any(
            isinstance(each, Variant) for each in header.members.values()
        )
        return self._put(packet, header, iter([-1, event, time] if is_short else [event, time]))

    def body(self, event: int, values: Iterable[int], data: bytearray | None = None) -> bytearray:
        """Returns an event's context and fields, which are all integers. Only the last may be a list."""
        numbers = iter(values)
        context = self._put(bytearray() if data is None else data, self._context, numbers)
        return self._put(context, self.fields(event), numbers)

    def add(self, event: int, time: int, values: Iterable[int]) -> None:
        self.body(event, values, self._begin(event, time))

    def copy(self, event: CarriedEvent, time: int) -> None:
        packet, body, fields = self._begin(event["id"], time), event["body"], self.fields(event["id"])
        start = len(_padding(event["phase"], self._context))
        end = start + self._context_size
        packet += _padding(len(packet), self._context) + body[start:end]
        packet += _padding(len(packet), fields) + body[end + len(_padding(event["phase"] + end, fields)) :]

    def finished(self) -> bytes:
        for number, (times, packet) in enumerate(self._packets):
            sizes = dict.fromkeys(["content_size", "packet_size"], 8 * len(packet))
            place = {"timestamp_begin": times[0], "timestamp_end": times[-1], "packet_seq_num": number}
            start = self._packet_start(sizes | place)
            packet[: len(start)] = start
        return b"".join(packet for _, packet in self._packets)


def _padding(offset: int, before: Type) -> bytes:
    return bytes(-offset % max(1, tsdl.alignment(before) // 8))


def of_carried(events: Iterable[CarriedEvent], metadata: Metadata) -> bytes:
    writer = StreamWriter(metadata, _CARRIED)
    for event in sorted(events, key=lambda each: each["time"]):
        writer.copy(event, event["time"] - metadata.clock_offset)
    return writer.finished()
