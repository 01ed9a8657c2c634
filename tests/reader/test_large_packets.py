"""Packets of 64 KiB and more, which the direct decoder reads ahead on other cores."""

import os
import random

import pytest
from support.ctf_writer import Layout, TraceWriter

import thapi_py
from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.plan import Field, Part, Plan, Record, Request, text
from thapi_py.reader.stream import Stream
from thapi_py.store.sources import discover

PER_PACKET, PACKETS, CPUS = 40, 24, 3
BALLAST = bytes(4000)  # makes a packet of 80 kB


@pytest.fixture
def written(tmp_path):
    """A call's name gives its CPU and packet, except in most packets, so that those bring no new event."""
    rng, trace, calls = (
        random.Random(1),
        TraceWriter(events_per_packet=PER_PACKET, layout=Layout("large")),
        [],
    )
    for number in range(PACKETS * PER_PACKET // 2):
        for trace.cpu in rng.sample(range(CPUS), CPUS):
            trace.tid, packet = trace.cpu, 2 * number // PER_PACKET
            name = f"cl{trace.cpu}_{packet}" if packet % 10 == 9 else "clFinish"
            is_small = packet in (4, 5) and trace.cpu == 1
            trace.event(f"lttng_ust_opencl:{name}_entry", ballast=b"" if is_small else BALLAST)
            start = trace.now
            trace.event(f"lttng_ust_opencl:{name}_exit", at=start + rng.randrange(1, 99), errcode_ret_val=0)
            calls.append((trace.cpu, packet, name, start, trace.now - start))
    return trace.save(tmp_path / "trace"), calls


def assert_calls(table, calls):
    assert table["tid", "name", "start", "duration"].rows() == [(cpu, *rest) for cpu, _, *rest in calls]


def test_several_streams(read, written):
    folder, calls = written
    tables = read(folder)
    assert_calls(tables.calls, calls)
    assert tables.diagnostics.is_empty()


@pytest.mark.parametrize("at", [0, 64], ids=["header", "event"])
def test_damage_costs_its_own_packet_and_is_counted_once(written, at):
    folder, calls = written
    file = folder / "channel_0"
    size = file.stat().st_size // PACKETS
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), b"junk", 15 * size + at)
    trace = thapi_py.open(folder)
    assert_calls(trace.calls, [each for each in calls if each[:2] != (0, 15)])
    assert trace.diagnostics["name", "count"].rows() == [("damaged_bytes", size)]


def test_texts_lists_and_losses(tmp_path):
    trace, expected = TraceWriter(events_per_packet=20), []
    for number in range(20 * PACKETS):
        items = [number, number + 1]
        if number % 70:
            trace.event("other:list", items=items, ballast=BALLAST)
        else:
            trace.event("other:text", items=items, ballast=BALLAST, label=f"text {number}")
        expected += [(each, None if number % 70 else f"text {number}") for each in items]
        if number % 100 == 99:
            trace.lose(events=3, packets=1)
    (source,) = discover([trace.save(tmp_path)]).sources
    record = Record(["other:*"], {"item": Field("items", Part.EACH), "label": text("label")})
    plan = Plan([Request(records=[record])], source.metadata.event_names)
    stream = Stream(source.folders, source.metadata, plan, StreamOptions("direct", 50))
    assert [
        row for each in stream.batches() for row in each.records[record]["item", "label"].rows()
    ] == expected
    assert (stream.counters()["lost_events"], stream.counters()["lost_packets"]) == (4 * 3, 4)
