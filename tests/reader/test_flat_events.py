"""Events of whole bytes, which the direct decoder reads by offsets and not by their programs."""

import random

import polars as pl
import pytest
from support.ctf_writer import Integer, Layout, TraceWriter

from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.plan import Field, Part, Plan, Record, Request, signed
from thapi_py.reader.stream import Stream
from thapi_py.store.sources import discover

pytestmark = pytest.mark.quick

FIELDS = Record(
    ["p:*"],
    {
        "first": signed("first"),
        "between": Field("between"),
        "second": Field("items", Part.ELEMENT, 1),
        "third": Field("fixed", Part.ELEMENT, 2, format="l"),
        "member": Field("raw", Part.BYTES, 1, 2),
        "last": signed("last"),
        "absent": Field("absent"),
    },
)


def read(folder, reader="direct"):
    [source] = discover([folder]).sources
    plan = Plan([Request(records=[FIELDS])], source.metadata.event_names)
    stream = Stream(source.folders, source.metadata, plan, StreamOptions(reader))
    rows = pl.concat(batch.records[FIELDS] for batch in stream.batches())
    return rows["time", "pid", "tid", *FIELDS.columns].rows(), stream.damage()


def written(count, per_packet):
    rng, trace, rows = random.Random(1), TraceWriter("node", per_packet, Layout("large")), []
    for _ in range(count):
        size = rng.choice([8, 16, 24, 32, 64])
        first, between = rng.getrandbits(size) - 2 ** (size - 1), rng.getrandbits(size)
        items, raw = [rng.getrandbits(64) for _ in range(rng.randrange(4))], rng.randbytes(rng.randrange(5))
        fixed, last = [rng.randint(-99, 99) for _ in range(3)], rng.randint(-(2**40), 2**40)
        more = {f"list{i}": [1] * rng.randrange(3) for i in range(20 * (size == 24))}  # too many to be flat
        trace.pid, trace.tid = rng.randint(-5, 5), rng.getrandbits(31)
        trace.event(
            f"p:e{size}",
            at=trace.now
            + rng.choices([0, 7, 2**31, 2**33], [5, 20, 5, 1])[0],  # the last needs a long header
            first=Integer(first, size, True),
            unread=(1, 2),
            items=items,
            between=Integer(between, size),
            fixed=tuple(Integer(each, 16, True) for each in fixed),
            raw=raw,
            **more,
            last=last,
            trailing=[3] * rng.randrange(2),
        )
        second = items[1] if len(items) > 1 else None
        member = int.from_bytes(raw[1:3], "little") if len(raw) > 2 else None
        rows.append((trace.now, trace.pid, trace.tid, first, between, second, fixed[2], member, last, None))
    return trace, rows


@pytest.mark.parametrize("reader", ["direct", "babeltrace2"])
def test_every_field_is_found(tmp_path, reader):
    trace, rows = written(600, 200)
    assert read(trace.save(tmp_path), reader) == (rows, [])


@pytest.mark.parametrize("length", [2, 2**31, 2**61, 2**64 - 1])
def test_an_array_that_passes_the_end_of_its_packet_costs_that_packet(tmp_path, length):
    trace, mark = TraceWriter("node", 5, Layout("large")), 0x1122334455667788
    for number in range(15):
        trace.event("p:e", first=number, items=[mark if number == 9 else 0])
    file = trace.save(tmp_path) / "channel_0"
    data = bytearray(file.read_bytes())
    at = data.index(mark.to_bytes(8, "little"))
    data[at - 8 : at] = length.to_bytes(8, "little")
    file.write_bytes(data)
    rows, damage = read(tmp_path)
    assert [row[3] for row in rows] == [*range(5), *range(10, 15)]
    assert len(damage) == 1
