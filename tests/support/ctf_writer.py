"""Writes small CTF 1.8 traces in LTTng's layouts, so that a test can state its events in Python.

A field's type follows from its first value: an int is 64 bits and signed, a float a double, a str a
string, a list a sequence of u64, and bytes a sequence of u8 marked as text, as upstream stores structs.
A tuple is an array of fixed length, and a dict a struct. Integer, Single and Choice give the rest.
"""

import struct
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

PACKET_HEADER_SIZE = 64

_PREAMBLE = """/* CTF 1.8 */
typealias integer {{ size = 8; align = 8; signed = false; }} := uint8_t;
typealias integer {{ size = 32; align = 8; signed = false; }} := uint32_t;
typealias integer {{ size = 64; align = 8; signed = false; }} := uint64_t;
trace {{
    major = 1; minor = 8; uuid = "{uuid}"; byte_order = {order};
    packet.header := struct {{ uint32_t magic; uint32_t stream_id; uint64_t stream_instance_id; }};
}};
env {{ domain = "ust"; hostname = "{host}"; }};
clock {{ name = "monotonic"; freq = 1000000000; offset = 0; absolute = true; }};
typealias integer {{ size = 64; align = 8; signed = false; map = clock.monotonic.value; }} := clock_t;
stream {{
    id = 0;
    event.header := struct {{ {header} }} align(8);
    packet.context := struct {{
        clock_t timestamp_begin; clock_t timestamp_end; uint64_t content_size; uint64_t packet_size;
        uint64_t packet_seq_num; uint64_t events_discarded;
    }};
    event.context := struct {{
        integer {{ size = 32; align = 8; signed = 1; }} _vpid;
        integer {{ size = 32; align = 8; signed = 1; }} _vtid;
    }};
}};
"""
_SHORT_HEADER = """
        enum : integer {{ size = {0}; }} {{ compact = 0 ... {2}, extended = {3} }} id;
        variant <id> {{
            struct {{ integer {{ size = {1}; map = clock.monotonic.value; }} timestamp; }} compact;
            struct {{ uint32_t id; clock_t timestamp; }} extended;
        }} v;
"""
_HEADER_BITS = {"compact": (5, 27), "large": (16, 32)}  # of the id and of the timestamp


@dataclass(frozen=True)
class Layout:
    header: str = "plain"  # or compact, or large
    order: str = "le"
    aligned: bool = False  # fields are aligned to their size
    padding: int = 0  # bytes after each packet's content
    packetized: bool = False  # the metadata


@dataclass(frozen=True)
class Integer:
    value: int
    size: int
    signed: bool = False


@dataclass(frozen=True)
class Single:
    value: float


@dataclass(frozen=True)
class Choice:
    """An enumeration, and a variant of an int and a str that it selects from."""

    value: int | str


def _alignment(value, layout):
    match value:
        case Integer(size=size):
            return 1 if size % 8 else size if layout.aligned and size in (16, 32, 64) else 8
        case dict() | tuple():
            members = value.values() if isinstance(value, dict) else value
            return max((_alignment(each, layout) for each in members), default=1)
        case int() | float() | list() | Single() if layout.aligned:
            return 32 if isinstance(value, Single) else 64
    return 8


def _declare(name, value, layout):
    align = f"align = {_alignment(value, layout)};"
    match value:
        case int():
            return _declare(name, Integer(0, 64, True), layout)
        case Integer():
            return f"integer {{ size = {value.size}; {align} signed = {value.signed:d}; }} _{name};"
        case float():
            return f"floating_point {{ exp_dig = 11; mant_dig = 53; {align} }} _{name};"
        case Single():
            return f"floating_point {{ exp_dig = 8; mant_dig = 24; {align} }} _{name};"
        case str():
            return f"string _{name};"
        case list() | bytes():
            element = f"size = 64; {align}"
            if isinstance(value, bytes):
                element = "size = 8; align = 8; signed = 0; encoding = UTF8; base = 10;"
            return f"uint64_t __{name}_length; integer {{ {element} }} _{name}[ __{name}_length ];"
        case tuple():
            return _declare(f"{name}[{len(value)}]", value[0], layout)
        case dict():
            return f"struct {{ {' '.join(_declare(*each, layout) for each in value.items())} }} _{name};"
    options = f"{_declare('number', 0, layout)} string _text;"
    return f"enum : uint8_t {{ _number, _text }} _{name}_tag; variant <_{name}_tag> {{ {options} }} _{name};"


class _Bits:
    def __init__(self, layout):
        self.data = bytearray()
        self.at = 0
        self._layout = layout
        self._order = "little" if layout.order == "le" else "big"

    def align(self, alignment):
        self.at += -self.at % alignment
        self.data += bytes(-(-self.at // 8) - len(self.data))

    def number(self, value, size, alignment=8):
        self.align(alignment)
        first, used = divmod(self.at, 8)
        count = -(-(used + size) // 8)
        shift = used if self._order == "little" else 8 * count - used - size
        word = int.from_bytes(self.data[first:].ljust(count, b"\0"), self._order) | value % 2**size << shift
        self.data[first:] = word.to_bytes(count, self._order)
        self.at += size

    def raw(self, data):
        self.data += data
        self.at = 8 * len(self.data)

    def header(self, number, time, elapsed):
        if self._layout.header != "plain":
            id_bits, time_bits = _HEADER_BITS[self._layout.header]
            fits = number < 2**id_bits - 1 and 0 <= elapsed < 2**time_bits
            self.number(number if fits else -1, id_bits)
            if fits:
                self.number(time, time_bits, 1)
                return
        self.number(number, 32)
        self.number(time, 64)

    def field(self, value):
        alignment = _alignment(value, self._layout)
        match value:
            case int():
                self.number(value, 64, alignment)
            case Integer():
                self.number(value.value, value.size, alignment)
            case float():
                self.number(int.from_bytes(struct.pack(">d", value)), 64, alignment)
            case Single():
                self.number(int.from_bytes(struct.pack(">f", value.value)), 32, alignment)
            case str():
                self.raw(value.encode(errors="surrogateescape") + b"\0")
            case bytes():
                self.number(len(value), 64)
                self.raw(value)
            case Choice():
                self.number(isinstance(value.value, str), 8)
                self.field(value.value)
            case _:
                if isinstance(value, list):
                    self.number(len(value), 64)
                self.align(alignment)
                for each in value.values() if isinstance(value, dict) else value:
                    self.field(each)


class TraceWriter:
    """Events go to the thread and CPU that the attributes name, 10 ns apart unless ``at`` is given."""

    def __init__(self, host="node", events_per_packet=50, layout=None):
        self.pid = self.tid = 1
        self.cpu = 0
        self.now = 0
        self._host = host
        self._events_per_packet = events_per_packet
        self._layout = layout or Layout()
        self._classes = {}
        self._packets = defaultdict(lambda: [{"events": [], "number": 0, "lost": 0}])

    def event(self, event, /, at=None, **fields):
        self.now = self.now + 10 if at is None else at
        number, first = self._classes.setdefault(event, (len(self._classes), fields))
        assert _types(fields) == _types(first), f"{event} changed its fields"
        if len(self._packets[self.cpu][-1]["events"]) == self._events_per_packet:
            self.lose()
        copied = {name: value[:] if isinstance(value, list) else value for name, value in fields.items()}
        self._packets[self.cpu][-1]["events"].append((self.now, number, self.pid, self.tid, copied))

    def lose(self, events=0, packets=0):
        """Ends the current packet, and has the next one own up to a loss."""
        last = self._packets[self.cpu][-1]
        self._packets[self.cpu].append(
            {"events": [], "number": last["number"] + 1 + packets, "lost": last["lost"] + events}
        )

    def save(self, folder):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metadata").write_bytes(self._metadata())
        for cpu, packets in self._packets.items():
            (folder / f"channel_{cpu}").write_bytes(b"".join(self._packet(cpu, **each) for each in packets))
        return folder

    def _metadata(self):
        layout, identity = self._layout, uuid.uuid4()
        header = "uint32_t id; clock_t timestamp;"
        if bits := _HEADER_BITS.get(layout.header):
            header = _SHORT_HEADER.format(*bits, 2 ** bits[0] - 2, 2 ** bits[0] - 1)
        text = _PREAMBLE.format(uuid=identity, host=self._host, order=layout.order, header=header)
        for name, (number, first) in self._classes.items():
            fields = " ".join(_declare(*each, layout) for each in first.items())
            text += f'event {{ name = "{name}"; id = {number}; stream_id = 0;\n'
            text += f"    fields := struct {{ {fields} }};\n}};\n"
        data = text.encode()
        if not layout.packetized:
            return data
        start = struct.Struct(f"{'<' if layout.order == 'le' else '>'}I16s3I5B")
        pieces = (data[at : at + 400] for at in range(0, len(data), 400))
        return b"".join(
            start.pack(0x75D11D57, identity.bytes, 0, 8 * (start.size + len(piece)), 8 * 512, 0, 0, 0, 1, 8)
            + piece.ljust(512 - start.size, b"\0")
            for piece in pieces
        )

    def _packet(self, cpu, events, number, lost):
        bits = _Bits(self._layout)
        bits.raw(bytes(PACKET_HEADER_SIZE))
        begin = end = events[0][0]
        for time, event, pid, tid, fields in events:
            bits.header(event, time, time - end)
            bits.number(pid, 32)
            bits.number(tid, 32)
            bits.field(fields)
            end = time
        data = bits.data + bytes(self._layout.padding)
        header = (0xC1FC1FC1, 0, cpu, begin, end, bits.at, 8 * len(data), number, lost)
        struct.pack_into(f"{'<' if self._layout.order == 'le' else '>'}IIQ6Q", data, 0, *header)
        return data


def _types(fields):
    return [(name, type(value)) for name, value in fields.items()]
