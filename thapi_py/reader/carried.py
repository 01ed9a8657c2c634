"""Writes the events that a cut carries over as a CTF stream, in the layout of their trace."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Literal

from thapi_py.base.extensions import CarriedEvent
from thapi_py.reader import tsdl
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.tsdl import Array, Number, Struct, Type, Variant

_MAGIC, _INSTANCE, _PACKET_SIZE = 0xC1FC1FC1, 2**32 - 1, 1 << 20


class _Layout:
    """LTTng packs its events on x86, and gives each number its natural alignment elsewhere."""

    def __init__(self, metadata: Metadata) -> None:
        self._parser, self._events = tsdl.Parser(), {each.id: each for each in metadata.events}
        blocks = {each.kind: each for each in self._parser.parse(metadata.preamble)}
        self._types = blocks["trace"].types | blocks["stream"].types
        self._order: Literal["big", "little"] = (
            "big" if tsdl.byte_order(blocks["trace"]) == "be" else "little"
        )
        self._fields_alignment = functools.cache(self._alignment_of_fields)
        self._context_alignment = tsdl.alignment(self._types["event.context"])
        self._context_size = len(self._written(bytearray(), self._types["event.context"], {}))

    def _alignment_of_fields(self, event: int) -> int:
        [block] = self._parser.parse(self._events[event].text)
        return tsdl.alignment(block.types["fields"]) if "fields" in block.types else 8

    def _written(self, data: bytearray, type_: Type, values: Mapping[str, int], value: int = 0) -> bytearray:
        data += _padding(len(data), tsdl.alignment(type_))
        if isinstance(type_, Number):
            size = -(-type_.size // 8)
            data += (value << (8 * size - type_.size if self._order == "big" else 0)).to_bytes(
                size, self._order
            )
        elif isinstance(type_, Array):
            for _ in range(int(type_.length)):
                self._written(data, type_.element, {})
        elif isinstance(type_, Variant):
            self._written(data, type_.options["extended"], values)
        elif isinstance(type_, Struct):
            is_short = any(isinstance(each, Variant) for each in type_.members.values())
            for name, member in type_.members.items():  # the highest short id says that a long one follows
                is_escape = is_short and isinstance(member, Number)
                self._written(
                    data,
                    member,
                    values,
                    2 ** getattr(member, "size", 0) - 1 if is_escape else values.get(name, 0),
                )
        return data

    def packet_start(self, **values: int) -> bytearray:
        header = self._written(
            bytearray(), self._types["packet.header"], {"magic": _MAGIC, "stream_instance_id": _INSTANCE}
        )
        return self._written(header, self._types["packet.context"], values)

    def append(self, packet: bytearray, event: CarriedEvent, time: int) -> None:
        self._written(packet, self._types["event.header"], {"id": event["id"], "timestamp": time})
        body, at = event["body"], len(_padding(event["phase"], self._context_alignment))
        packet += _padding(len(packet), self._context_alignment) + body[at : (at := at + self._context_size)]
        alignment = self._fields_alignment(event["id"])
        packet += (
            _padding(len(packet), alignment) + body[at + len(_padding(event["phase"] + at, alignment)) :]
        )


def _padding(offset: int, alignment: int) -> bytes:
    return bytes(-offset % max(1, alignment // 8))


def stream_of(events: Iterable[CarriedEvent], metadata: Metadata) -> bytes:
    layout = _Layout(metadata)
    packets: list[tuple[list[int], bytearray]] = []
    for event in sorted(events, key=lambda each: each["time"]):
        if not packets or len(packets[-1][1]) > _PACKET_SIZE:
            packets.append(([], layout.packet_start()))
        times, packet = packets[-1]
        times.append(event["time"] - metadata.clock_offset)
        layout.append(packet, event, times[-1])
    for number, (times, packet) in enumerate(packets):
        bits = 8 * len(packet)
        start = layout.packet_start(
            timestamp_begin=times[0],
            timestamp_end=times[-1],
            content_size=bits,
            packet_size=bits,
            packet_seq_num=number,
        )
        packet[: len(start)] = start
    return b"".join(packet for _, packet in packets)
