"""Upstream's Level Zero recordings replay to what upstream printed."""

import json
import os
import re
import shutil
from collections import Counter

import pytest
from support import counts, messages
from support import reference_tally as reference
from support import upstream_differences as differ
from support.ze.upstream_writer import ZeWriter

import thapi_py
from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.plan import Field, Part, Plan, Record, Request, text
from thapi_py.reader.stream import Stream

TIES = differ.ties_are_ordered_by_name
BLANK = differ.a_share_of_nothing_is_blank

# The program resets the event of its last saxpy on the device, before upstream reads it.
MESSAGES = {"ze_mock": ["1 device command had no timing: saxpy"], "ze_null": []}


@pytest.fixture
def reports(reports):
    return lambda name, flags, file: reports(name, [*flags, "--copy-names", "long"], file, MESSAGES[name])


@pytest.mark.parametrize("name", ["ze_mock", "ze_null"])
@pytest.mark.parametrize(("flags", "file"), [([], "tally.json"), (["-e"], "tally_extended.json")])
def test_json_is_identical(reports, name, flags, file):
    ours, theirs = reports(name, ["-j", *flags], file)
    assert ours.strip() == theirs.strip()


@pytest.mark.parametrize(
    ("name", "flags", "file", "differences"),
    [
        ("ze_mock", [], "tally.txt", []),
        ("ze_mock", ["-e"], "tally_extended.txt", []),
        ("ze_mock", ["-k"], "tally_kernel_verbose.txt", []),
        ("ze_null", [], "tally.txt", [BLANK, TIES]),
        ("ze_null", ["-e"], "tally_extended.txt", [BLANK, TIES]),
        ("ze_null", ["-k"], "tally_kernel_verbose.txt", [BLANK, TIES]),
    ],
)
def test_text(reports, name, flags, file, differences):
    differ.check(*reports(name, flags, file), differences)


def test_tables_hold_upstreams_figures_at_any_batch_size(read, upstream):
    tables = read(upstream("ze_mock") / "trace")
    theirs = json.loads((upstream("ze_mock") / "tally.json").read_text())
    assert Counter(tables.calls["name"]) == counts(theirs["host"]["1"])
    assert tables.device["duration"].sum() == theirs["device"]["data"]["Total"]["time"]
    assert tables.traffic["bytes"].sum() == theirs["traffic"]["1"]["data"]["Total"]["time"]


def test_commands_start_inside_the_calls_that_ran_them(upstream):
    """The driver of that recording runs commands before the append or the submission returns."""
    trace = thapi_py.open(upstream("ze_mock") / "trace")
    calls = trace.calls.filter(trace.calls["name"].str.contains("Append|Execute"))
    device = trace.device.drop_nulls("start").with_columns(began="start")
    rows = device.join_asof(calls.with_columns(entered="start"), on="start", suffix="_of_call")
    assert rows.height == 30
    assert (rows["began"] - rows["entered"]).is_between(1, rows["duration_of_call"]).all()


def test_stock_lttng_gives_calls_and_traffic_and_says_why_not_device_times(replay, upstream):
    done = replay("-j", "--copy-names", "long", upstream("ze_mock_stock_ust") / "trace")
    ours = json.loads(done.stdout)
    same_program = json.loads((upstream("ze_mock") / "tally.json").read_text())
    assert counts(ours["host"]["1"]) == counts(same_program["host"]["1"])
    assert ours["traffic"] == same_program["traffic"]
    assert "device" not in ours
    [message] = messages(done.stderr)
    assert re.match("31 device commands left out: .* stock LTTng, which zeroed its structs", message)


def reference_trace():
    trace = ZeWriter()
    trace.device(ns_per_tick=reference.NS_PER_TICK)
    queue, immediate = trace.queue(), trace.immediate_list()
    addresses = {"M": 0x10000, "D": 0x20000, "S": 0x30000}
    trace.allocate("Device", addresses["D"], 4)
    trace.allocate("Shared", addresses["S"], 8)
    kernel = trace.kernel("_Z6addOnePi")
    lent = 0xE0

    other_barriers = list(reference.OTHER_BARRIER_TICKS)
    for signaller in (2, 3, 2):
        event = trace.create("zeEventCreate", "phEvent_val")
        trace.call("zeEventHostReset", hEvent=event)
        for ticks in reference.REUSED_EVENT_TICKS:
            command_list = trace.regular_list()
            trace.append("Barrier", command_list, event, phWaitEvents_vals=[])
            trace.execute(queue, command_list)
            trace.reset(event, ticks, start=2023685110)
        trace.append("Barrier", immediate, lent, phWaitEvents_vals=[event])
        trace.tid = signaller
        trace.signal(event)
        trace.tid = 1
        with trace.inside("zeEventDestroy", hEvent=event):
            trace.result(event, 0, start=0)
        trace.result(lent, other_barriers.pop())

    for ticks in other_barriers:
        trace.append("Barrier", immediate, lent, phWaitEvents_vals=[])
        trace.result(lent, ticks)
    for ticks in reference.KERNEL_TICKS:
        trace.launch(immediate, lent, kernel)
        trace.result(lent, ticks)
    for (source, destination), size, ticks in reference.COPIES:
        trace.copy(immediate, lent, addresses[source], addresses[destination], size)
        trace.result(lent, ticks)
    trace.append("WriteGlobalTimestamp", immediate, lent, dstptr=addresses["S"])
    trace.result(lent, reference.TIMESTAMP_TICKS)
    return trace


def test_reference_tables_have_no_barriers_that_never_ran(replay, tmp_path):
    folder = reference_trace().save(tmp_path / "trace")
    done = replay("--backend-level", reference.BACKEND_LEVEL, folder)
    assert reference.section(done.stdout, reference.DEVICE_HEADING) == reference.DEVICE
    assert reference.section(done.stdout, reference.TRAFFIC_HEADING) == reference.TRAFFIC
    assert reference.ZE_HEADING in done.stdout.splitlines()
    assert messages(done.stderr) == []


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def struct_stream(folder, *columns):
    record = Record(["a:b"], {str(number): column for number, column in enumerate(columns)})
    plan = Plan([Request(records=[record])], ["a:b"])
    return record, Stream([folder], Metadata.load(folder / "metadata"), plan, StreamOptions("babeltrace2"))


@pytest.fixture
def structs(tmp_path):
    trace = ZeWriter()
    trace.event("a:b", data=b"x\0\7", data_name=b"text")
    return trace.save(tmp_path / "trace")


def test_shadow_is_gone_before_the_first_batch_and_spares_real_text(structs, temporary):
    before = {path: path.read_bytes() for path in structs.iterdir()}
    record, stream = struct_stream(structs, Field("data", Part.BYTES, 2, 1), text("data_name"))
    assert os.listdir(temporary) == []
    [batch] = stream.batches()
    assert batch.records[record].select("0", "1").rows() == [(7, "text")]
    assert {path: path.read_bytes() for path in structs.iterdir()} == before


def test_only_structs_need_a_temporary_folder(structs, temporary):
    temporary.rmdir()
    record, stream = struct_stream(structs, text("data_name"))
    assert next(stream.batches()).records[record]["0"].to_list() == ["text"]
    with pytest.raises(thapi_py.ThapiError, match="set TMPDIR"):
        struct_stream(structs, Field("data", Part.BYTES, 2, 1))


def test_unreadable_trace_leaves_no_shadow_and_is_called_by_its_name(iprof, upstream, tmp_path, temporary):
    folder = shutil.copytree(upstream("ze_mock") / "trace", tmp_path / "trace")
    for stream in folder.rglob("blocking-channel_?"):
        stream.write_bytes(stream.read_bytes()[:1000])
    [message] = messages(iprof("--reader", "babeltrace2", "-r", folder, status=1).stderr)
    assert message.startswith(f"babeltrace2 cannot read {folder}")
    assert "/proc/" not in message
    assert os.listdir(temporary) == []
