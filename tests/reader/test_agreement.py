"""The two readers against each other, and against what the traces are known to hold."""

import json
import os
import re
import subprocess
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import FIXTURES, counts, messages
from support.ctf_writer import Layout, TraceWriter
from support.random_trace import FIELDS, random_trace

from thapi_py.base.errors import ThapiError
from thapi_py.ingest import ReadOptions, read_tables
from thapi_py.reader import _babeltrace
from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.plan import Field, Part, Plan, Record, Request, text
from thapi_py.reader.stream import Stream
from thapi_py.store.sources import discover

# Each trace's events, as `babeltrace2 TRACE -c sink.utils.counter` of version 2.0.4 counts them.
_CTF1 = {
    "2packets": 2,
    "meta-trailing-byte": 2,
    "trace-with-index": 4_000,
    "session-rotation": 266,
    "multi-domains": 4_272,
    "wk-heartbeat-u": 20,
    "sequence": 10,
    "debug-info": 4,
    "crlf-metadata": 5,
    "lttng-event-after-packet": 2,
    "lttng-tracefile-rotation": 12_305,
    "2-streams-lost-in-2": 8,
    "7-lost-between-2-with-index": 2,
}
_COMPASS = {
    "ros2": 99_338,
    "glxgears-cyg-profile": 4_977,
    "ctf-sequence-empty": 10,
    "flipping-endianness": 14_310,
    "mpi_allreduce": 891,
}
# These have the same stream files as their namesakes in CTF 1.
_CTF2 = "2packets trace-with-index multi-domains wk-heartbeat-u sequence"
THIRD_PARTY = {
    **{f"babeltrace-ctf1/{name}": events for name, events in _CTF1.items()},
    **{f"tracecompass/{name}": events for name, events in _COMPASS.items()},
}
BEYOND_DIRECT = "babeltrace-ctf1/2-streams-lost-in-2"  # a 64-bit number is aligned to bits


def scan(source, reader, *records):
    """The counters, and a table for each record."""
    plan = Plan([Request(records=records)], source.metadata.event_names)
    stream = Stream(source.folders, source.metadata, plan, StreamOptions(reader))
    batches = list(stream.batches())
    assert stream.damage() == []
    counters = Counter({name: count for name, count in stream.counters().items() if name != "bytes"})
    return counters, [pl.concat(batch.records[record] for batch in batches) for record in records]


def counted(folder, reader):
    return sum((scan(source, reader)[0] for source in discover([folder]).sources), Counter())


@pytest.mark.parametrize("name", THIRD_PARTY)
def test_other_peoples_traces_have_the_events_that_babeltrace2_counts(third_party, name):
    assert counted(third_party / "ctf" / name, "auto")["events"] == THIRD_PARTY[name]


@pytest.mark.parametrize("name", [each for each in THIRD_PARTY if each != BEYOND_DIRECT])
def test_other_peoples_traces_have_the_same_fields_for_both_readers(third_party, name):
    for source in discover([third_party / "ctf" / name]).sources:
        records = []
        for event in {event.name: event for event in source.metadata.events}.values():
            names = dict.fromkeys(re.findall(r"[\w}]\s+_?(\w+)\s*(?:\[[^\]]*\]\s*)?;", event.text))
            columns = {"any": Field("cpu_id"), "procname": text("procname")}
            for each in list(names)[:10]:
                columns |= {f"{each} {part}": Field(each, Part(part), 1) for part in range(3)}
            records.append(Record([event.name], columns))
        counters, tables = scan(source, "direct", *records)
        expected_counters, expected_tables = scan(source, "babeltrace2", *records)
        assert counters == expected_counters
        assert sum(table.height for table in tables) == counters["events"]
        for record, table, expected in zip(records, tables, expected_tables, strict=True):
            assert table.equals(expected), record.events


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("multi-domains", "728 events lost"),
        ("2-streams-lost-in-2", "6 packets of events lost"),
        ("7-lost-between-2-with-index", "7 packets of events lost"),
    ],
)
def test_other_peoples_losses_are_reported(third_party, replay, name, expected):
    [message] = messages(replay(third_party / "ctf" / "babeltrace-ctf1" / name).stderr)
    assert message.startswith(expected)


def test_the_list_of_other_peoples_traces_is_complete(third_party):
    found = [*third_party.glob("ctf/babeltrace-ctf1/*/"), *third_party.glob("ctf/tracecompass/*/")]
    assert sorted(f"{path.parent.name}/{path.name}" for path in found if path.is_dir()) == sorted(THIRD_PARTY)


def test_auto_leaves_to_babeltrace2_an_event_that_the_direct_reader_cannot_decode(tmp_path):
    trace = TraceWriter()
    trace.event("p:e", **{f"text{n}": "x" for n in range(600)}, number=7)
    [source] = discover([trace.save(tmp_path)]).sources
    record = Record(["p:e"], {"number": Field("number")})
    assert scan(source, "auto", record)[1][0]["number"].to_list() == [7]
    with pytest.raises(ThapiError, match="too many arrays and strings; use `iprof --reader babeltrace2`"):
        scan(source, "direct", record)


def test_auto_hands_ctf2_to_the_consumer(third_party, monkeypatch):
    """Whatever the version of babeltrace2 that is installed."""
    opened = []
    monkeypatch.setattr(_babeltrace, "Reader", lambda trace, settings: opened.append(trace))
    [source] = discover([third_party / "ctf" / "babeltrace-ctf2" / "2packets"]).sources
    Stream(source.folders, source.metadata, Plan([], source.metadata.event_names), StreamOptions("auto"))
    assert opened == [{"folders": (bytes(source.folders[0]),), "is_ctf2": True}]


@pytest.mark.parametrize("name", _CTF2.split())
@pytest.mark.parametrize("reader", ["auto", "direct", "babeltrace2"])
def test_ctf2_is_read_by_babeltrace_2_1_and_otherwise_named(third_party, name, reader):
    banner = subprocess.run(["babeltrace2", "--version"], capture_output=True, text=True, check=True).stdout
    folder = third_party / "ctf" / "babeltrace-ctf2" / name
    if reader != "direct" and not banner.startswith("Babeltrace 2.0."):
        assert counted(folder, reader)["events"] == _CTF1[name]
    else:
        with pytest.raises(ThapiError, match=r"is CTF 2.* babeltrace2 2\.1"):
            counted(folder, reader)


@pytest.mark.parametrize("name", sorted(path.name for path in (FIXTURES / "upstream").glob("*.tar.xz")))
def test_upstreams_recordings(upstream, replay, name):
    folder = upstream(name.removesuffix(".tar.xz")) / "trace"
    direct, reference = (
        read_tables(discover([folder]), ReadOptions(each)) for each in ("direct", "babeltrace2")
    )
    for table in reference:
        assert_frame_equal(direct[table], reference[table])
    if reference["calls"].is_empty():  # upstream kept only the totals
        reports = [replay("--reader", each, "-j", folder).stdout for each in ("direct", "babeltrace2")]
        assert reports[0] == reports[1]
        assert ('"Total"' in reports[0]) == ("omp_default" not in str(folder))  # which recorded nothing


@pytest.mark.parametrize("seed", range(12))
def test_random_traces(tmp_path, seed):
    trace, expected = random_trace(seed)
    files = discover([trace.save(tmp_path)])
    tables, reference = (
        read_tables(files, ReadOptions(*each)) for each in [("direct", 97), ("babeltrace2",)]
    )
    for name in reference:
        assert_frame_equal(tables[name], reference[name])
    calls = tables["calls"]["pid", "tid", "name", "start", "duration", "depth", "result"]
    assert Counter(calls.rows()) == Counter(expected.calls)
    assert dict(tables["diagnostics"].group_by("name").agg(pl.sum("count")).rows()) == expected.losses

    [rows], [other_rows] = (scan(*files.sources, each, FIELDS)[1] for each in ("direct", "babeltrace2"))
    assert_frame_equal(rows, other_rows)
    assert Counter(rows.select("time", *FIELDS.columns).rows()) == Counter(expected.fields)


@pytest.mark.parametrize("sizes", [[70_001] * 140, [10, 9 << 20, 10]], ids=["many events", "one event"])
def test_a_packet_larger_than_the_decoders_window(tmp_path, sizes):
    trace = TraceWriter(events_per_packet=1000, layout=Layout("compact"))
    for number, size in enumerate(sizes):
        trace.event("p:e", filler="x" * size, number=number)
    [source] = discover([trace.save(tmp_path)]).sources
    _, [rows] = scan(source, "direct", Record(["p:e"], {"number": Field("number")}))
    assert rows["time", "number"].rows() == [(10 + 10 * number, number) for number in range(len(sizes))]


@pytest.mark.quick
def test_several_hosts_on_one_core_and_on_many(tmp_path, monkeypatch):
    calls = {}
    for seed in range(4):
        trace, expected = random_trace(seed, host=f"node{seed}")
        trace.save(tmp_path / f"node{seed}")
        calls[f"node{seed}"] = len(expected.calls)
    results = []
    for cores in ({0}, {0, 1, 2}):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: cores)
        results.append(read_tables(discover([tmp_path]), ReadOptions(batch_size=150)))
    for name in results[0]:
        assert_frame_equal(results[0][name], results[1][name])
    assert dict(results[1]["calls"]["host"].value_counts().rows()) == calls
    assert results[1]["calls"]["id"].is_unique().all()


def test_the_tally_of_several_hosts_is_the_same_on_one_core_and_on_all(iprof, tmp_path):
    calls = Counter()
    for seed in range(4):
        trace, expected = random_trace(seed, host=f"node{seed}")
        trace.save(tmp_path / f"node{seed}")
        calls.update(name for _, _, name, _, duration, *_ in expected.calls if duration is not None)
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    one, all_ = (iprof("-j", "-r", tmp_path, prefix=prefix) for prefix in (one_core, []))
    assert (one.stdout, one.stderr) == (all_.stdout, all_.stderr)
    assert counts(json.loads(one.stdout)["host"]["1"]) == calls
