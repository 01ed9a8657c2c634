"""Describes a CTF 1.8 trace to the direct decoder, native/direct.c."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from thapi_py.base import extensions
from thapi_py.reader import MAGIC, tsdl
from thapi_py.reader.bytecode import Compiler, Unsupported
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.plan import Plan
from thapi_py.reader.tsdl import Block, MetadataError, Number, Struct, Type

# The decoder expects these fields in these registers: enum fixed_register in native/direct.h.
_ID, PID, TID = range(3)
_PACKET = {
    name: register
    for register, name in enumerate(
        (
            *("magic", "stream_id", "stream_instance_id", "content_size", "packet_size"),
            *("packet_seq_num", "events_discarded", "timestamp_begin", "timestamp_end"),
        ),
        start=3,
    )
}
FIRST_FREE = 3 + len(_PACKET)

MOST_FIELDS = 500_000  # in all that is compiled for one trace

# Of LTTng-UST's events, only one with any of these can turn out to be beyond the compiler.
_INTRICATE = re.compile(r"variant|\[\s*\w+\s*\.|align\s*=\s*[124]\s*;")


@dataclass(frozen=True)
class Extent:
    """What to read of a trace that has been cut, is to be cut, or is still being recorded."""

    files: Sequence[Path]
    positions: Sequence[extensions.Position] = ()  # up to which the streams have been read
    carried: bytes = b""  # the stream of those earlier events that are still needed
    coverage: bytes = b""  # of the earlier calls
    unsaved: Sequence[bytes] = ()  # packets from the ring buffers, which the files may have too
    until: int = 2**63 - 1  # no event from this time on is read
    most_events: int = 0  # unless 0, the reading ends in a cut, after so many at most

    def native(self) -> extensions.Resumption:
        return extensions.Resumption(
            positions=tuple(self.positions),
            carried=self.carried,
            unsaved=tuple(self.unsaved),
            until=self.until,
            most_events=self.most_events,
        )


def stream_files(folders: Sequence[Path]) -> list[Path]:
    found = (path for folder in folders for path in sorted(folder.iterdir()))
    return [path for path in found if path.name != "metadata" and path.name[0] != "." and path.is_file()]


class Description:
    """Compiles a trace's metadata for the decoder, into ``native``.

    Most event classes are compiled on first use, but only the constructor raises Unsupported.
    """

    def __init__(self, metadata: Metadata, files: Sequence[Path] | Extent, plan: Plan) -> None:
        extent, files = (files, files.files) if isinstance(files, Extent) else (None, files)
        self._plan = plan
        self._fields = 0
        self._parser = tsdl.Parser()
        blocks = self._parser.parse(metadata.preamble)
        trace = next((block for block in blocks if block.kind == "trace"), Block("trace"))
        if (order := tsdl.byte_order(trace)) is None:
            raise MetadataError("it gives the trace no byte order")
        self._byte_order = order
        self._clocks = {str(block.values.get("name")): block for block in blocks if block.kind == "clock"}
        streams = [block for block in blocks if block.kind == "stream"] or [Block("stream")]
        self._streams = {stream.number("id", 0) % 2**64: stream for stream in streams}
        only_stream = next(iter(self._streams))
        self._events = {
            (only_stream if event.stream is None else event.stream, event.id): event
            for event in metadata.events
        }

        header = self._compiler()
        header.scope(trace.types.get("packet.header"), _PACKET)
        self.native = extensions.DirectTrace(
            files=tuple(map(os.fsencode, files)),
            resumption=extent.native() if extent else None,
            packet_header=header.assemble(),
            magic=self._magic(trace),
            stream_classes=tuple(self._stream_class(*each) for each in self._streams.items()),
            event_class=self._event_class,
        )
        for key, event in self._events.items():
            if metadata.tracer != "lttng-ust" or _INTRICATE.search(event.text):
                self._event_class(*key)

    def _compiler(self) -> Compiler:
        return Compiler(self._byte_order, FIRST_FREE)

    def _count(self, *compilers: Compiler) -> None:
        self._fields += sum(each.fields for each in compilers)
        if self._fields > MOST_FIELDS:
            raise MetadataError(f"it is over the limit of {MOST_FIELDS:,} fields")

    def _magic(self, trace: Block) -> bytes:
        """Returns the bytes that start every packet, if any. The decoder searches for them after damage."""
        header = trace.types.get("packet.header")
        name, first = (
            next(iter(header.members.items()), ("", None)) if isinstance(header, Struct) else ("", None)
        )
        if name != "magic" or not isinstance(first, Number) or first.size != 32:
            return b""
        return MAGIC.to_bytes(4, "big" if (first.byte_order or self._byte_order) == "be" else "little")

    def _stream_class(self, number: int, stream: Block) -> extensions.StreamClass:
        context, header, common = self._compiler(), self._compiler(), self._compiler()
        context.scope(stream.types.get("packet.context"), _PACKET, clocks=("timestamp_begin",))
        header.scope(stream.types.get("event.header"), {"id": _ID}, clocks=("timestamp",))
        common.scope(stream.types.get("event.context"))
        self._count(context, header, common)
        used = context.clocks | header.clocks | common.clocks
        if len(used - {""}) > 1:
            raise Unsupported("a stream has several clocks")
        clock = self._clocks.get(max(used)) or next(iter(self._clocks.values()), None) if used else None
        clock = clock or Block("clock")
        frequency = clock.number("freq", 10**9)
        if not 0 < frequency < 2**63:
            raise MetadataError(f"it has a clock of {frequency} Hz")
        origin = clock.number("offset_s", 0) * 10**9 + clock.number("offset", 0) * 10**9 // frequency
        return extensions.StreamClass(
            id=number,
            packet_context=context.assemble(),
            event_header=header.assemble(),
            frequency=frequency,
            origin=origin % 2**64,
        )

    def _event_class(self, stream: int, number: int) -> extensions.EventClass | None:
        if not self._events:
            raise MetadataError("it declares no event, so it was probably cut short")
        if (event := self._events.get((stream, number))) is None or stream not in self._streams:
            return None
        [block] = self._parser.parse(event.text)
        scopes = [
            self._streams[stream].types.get("event.context"),
            *map(block.types.get, ("context", "fields")),
        ]
        compiler = self._compiled(event.name, scopes)
        extractions = tuple(map(compiler.extraction, self._plan.selected(event.name) or ()))
        self._count(compiler)
        name = event.name.replace("\0", "")
        return extensions.EventClass(name=name, program=compiler.assemble(), extractions=extractions)

    def _compiled(self, name: str, scopes: list[Type | None]) -> Compiler:
        compiler = self._compiler()
        for scope in scopes:
            compiler.scope(scope)
        if self._plan.selected(name) is not None:
            compiler.load("vpid", PID)
            compiler.load("vtid", TID)
        return compiler
