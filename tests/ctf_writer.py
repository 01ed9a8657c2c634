"""Writes small CTF 1.8 traces in LTTng's layout, so that a test can state its events in Python.

A field's type follows from its first value: an int is 64 bits and signed, a float a double, a str a
string, a list a sequence of u64, and bytes a sequence of u8 marked as text, as upstream stores structs.
"""

import struct
import uuid
from collections import defaultdict
from pathlib import Path

_PREAMBLE = """/* CTF 1.8 */
typealias integer {{ size = 8; align = 8; signed = false; }} := uint8_t;
typealias integer {{ size = 32; align = 8; signed = false; }} := uint32_t;
typealias integer {{ size = 64; align = 8; signed = false; }} := uint64_t;
trace {{
    major = 1; minor = 8; uuid = "{uuid}"; byte_order = le;
    packet.header := struct {{ uint32_t magic; uint32_t stream_id; uint64_t stream_instance_id; }};
}};
env {{ domain = "ust"; hostname = "{host}"; }};
clock {{ name = "monotonic"; freq = 1000000000; offset = 0; absolute = true; }};
typealias integer {{ size = 64; align = 8; signed = false; map = clock.monotonic.value; }} := clock_t;
stream {{
    id = 0;
    event.header := struct {{ uint32_t id; clock_t timestamp; }};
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
_DECLARATIONS = {
    int: "integer {{ size = 64; align = 8; signed = 1; }} _{0};",
    float: "floating_point {{ exp_dig = 11; mant_dig = 53; align = 8; }} _{0};",
    str: "string _{0};",
    list: "uint64_t __{0}_length; uint64_t _{0}[ __{0}_length ];",
    bytes: "uint64_t __{0}_length; "
    "integer {{ size = 8; align = 8; signed = 0; encoding = UTF8; base = 10; }} _{0}[ __{0}_length ];",
}


def _encode(value):
    if isinstance(value, int):
        return struct.pack("<Q", value % 2**64)
    if isinstance(value, float):
        return struct.pack("<d", value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape") + b"\0"
    return _encode(len(value)) + (value if isinstance(value, bytes) else b"".join(map(_encode, value)))


class TraceWriter:
    """Events go to the thread and CPU that the attributes name, 10 ns apart unless ``at`` is given."""

    def __init__(self, host="node", events_per_packet=50):
        self.pid = self.tid = 1
        self.cpu = 0
        self.now = 0
        self._host = host
        self._events_per_packet = events_per_packet
        self._classes = {}
        self._packets = defaultdict(lambda: [{"events": [], "number": 0, "lost": 0}])

    def event(self, event, /, at=None, **fields):
        self.now = self.now + 10 if at is None else at
        types = {name: type(value) for name, value in fields.items()}
        number, declared = self._classes.setdefault(event, (len(self._classes), types))
        assert list(types.items()) == list(declared.items()), f"{event} changed its fields"
        if len(self._packets[self.cpu][-1]["events"]) == self._events_per_packet:
            self.lose()
        data = struct.pack("<IQii", number, self.now, self.pid, self.tid) + b"".join(
            map(_encode, fields.values())
        )
        self._packets[self.cpu][-1]["events"].append((self.now, data))

    def lose(self, events=0, packets=0):
        """Ends the current packet, and has the next one own up to a loss."""
        last = self._packets[self.cpu][-1]
        self._packets[self.cpu].append(
            {"events": [], "number": last["number"] + 1 + packets, "lost": last["lost"] + events}
        )

    def save(self, folder):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        text = _PREAMBLE.format(uuid=uuid.uuid4(), host=self._host)
        for name, (number, types) in self._classes.items():
            fields = " ".join(_DECLARATIONS[type_].format(field) for field, type_ in types.items())
            text += f'event {{ name = "{name}"; id = {number}; stream_id = 0;\n'
            text += f"    fields := struct {{ {fields} }};\n}};\n"
        (folder / "metadata").write_text(text)
        for cpu, packets in self._packets.items():
            (folder / f"channel_{cpu}").write_bytes(b"".join(_packet(cpu, **each) for each in packets))
        return folder


def _packet(cpu, events, number, lost):
    body = b"".join(data for _, data in events)
    bits = 8 * (64 + len(body))
    return (
        struct.pack("<IIQ6Q", 0xC1FC1FC1, 0, cpu, events[0][0], events[-1][0], bits, bits, number, lost)
        + body
    )
