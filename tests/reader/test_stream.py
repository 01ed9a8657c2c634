import struct

import polars as pl
import pytest
from support.ctf_writer import TraceWriter

from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.plan import Field, Part, Plan, Record, Request, signed, text
from thapi_py.reader.stream import Stream
from thapi_py.store.sources import discover

pytestmark = pytest.mark.quick


def rows_of(folder, record, providers=()):
    [source] = discover([folder]).sources
    plan = Plan([Request(providers, records=[record])], source.metadata.event_names)
    direct, reference = (
        pl.concat(
            batch.records[record]
            for batch in Stream(source.folders, source.metadata, plan, options).batches()
        )
        for options in (StreamOptions("direct", 2), StreamOptions("babeltrace2"))
    )
    assert direct.equals(reference)
    return direct.select(*record.columns).rows()


def test_every_part_of_a_field(tmp_path):
    trace = TraceWriter()
    raw = list(struct.pack("<HI", 7, 0x01020304))
    trace.event("p:e", number=-5, real=0.25, name="caf\udce9 é", items=[4, 5], raw=raw)
    trace.event("p:e", number=0, real=0.0, name="", items=[], raw=raw[:5])
    record = Record(
        ["p:e"],
        {
            "number": signed("number"),
            "real": Field("real", format="g"),
            "name": text("name"),
            "second": Field("items", Part.ELEMENT, 1),
            "member": Field("raw", Part.BYTES, 2, 4),
            "each": Field("items", Part.EACH),
            "absent": Field("absent"),
            "mistyped": Field("name"),
        },
    )
    assert rows_of(trace.save(tmp_path), record) == [
        (-5, 0.25, "caf\\xe9 é", 5, 0x01020304, 4, None, None),
        (-5, 0.25, "caf\\xe9 é", 5, 0x01020304, 5, None, None),
        (0, 0.0, "", None, None, None, None, None),
    ]


def test_a_record_sees_the_arguments_of_its_enclosing_call(tmp_path):
    trace = TraceWriter()
    for event, fields in [
        ("note", {}),
        ("f_entry", {"size": 1, "name": "outer"}),
        ("g_entry", {"size": 2}),
        ("note", {}),
        ("g_exit", {}),
        ("note", {}),
    ]:
        trace.event(f"p:{event}", **fields)
    record = Record(["p:note"], {"size": Field("size", of_entry=True), "name": text("name", of_entry=True)})
    assert rows_of(trace.save(tmp_path), record, ["p"]) == [(None, None), (2, None), (1, "outer")]
