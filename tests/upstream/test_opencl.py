"""Upstream's OpenCL recordings replay to what upstream printed."""

import json
from collections import Counter

import pytest
from support import counts
from support import upstream_differences as differ

import thapi_py

DEVICES = differ.one_device_is_counted_once
TIES = differ.ties_are_ordered_by_name
THREADS = differ.threads_are_in_order


@pytest.mark.quick
@pytest.mark.parametrize("name", ["cl_basic", "cl_clinfo", "saved_aggreg", "saved_interval"])
def test_json_is_identical(reports, name):
    ours, theirs = reports(name, ["-j"], "tally.json")
    assert ours == theirs.rstrip("\n") + "\n"


@pytest.mark.parametrize(
    ("name", "flags", "file", "differences"),
    [
        ("cl_basic", [], "tally.txt", [DEVICES]),
        ("cl_clinfo", [], "tally.txt", []),
        ("cl_clinfo", ["-e"], "tally_extended.txt", []),
        ("cl_clinfo", ["-k"], "tally_kernel_verbose.txt", []),
        ("saved_aggreg", [], "tally.txt", [DEVICES]),
        ("saved_aggreg", ["-e"], "tally_extended.txt", [THREADS]),
        # Upstream's own -k tags each of these rows [discarded_metadata].
        ("saved_aggreg", ["-k"], "tally.txt", [DEVICES]),
        ("saved_interval", [], "tally.txt", [DEVICES, TIES]),
        ("saved_interval", ["-e"], "tally_extended.txt", [TIES, THREADS]),
        ("saved_interval", ["-k"], "tally_kernel_verbose.txt", [DEVICES, TIES]),
    ],
)
def test_text(reports, name, flags, file, differences):
    differ.check(*reports(name, flags, file), differences)


def test_extended_json_is_identical(reports):
    ours, theirs = reports("cl_clinfo", ["-e", "-j"], "tally_extended.json")
    assert ours.strip() == theirs.strip()


def test_extended_differs_only_in_that_every_command_has_its_device(reports):
    ours, theirs = map(json.loads, reports("cl_basic", ["-e", "-j"], "tally_extended.json"))

    def by_thread(blocks):
        return sorted(blocks, key=lambda block: block["Thread"])

    def device_time(blocks):
        return {(b["Thread"], name, time) for b in blocks for name, time in counts(b, "time").items()}

    for table in ("host", "traffic"):
        assert ours[table]["1"] == by_thread(theirs[table]["1"])
    assert device_time(ours["device"]) == device_time(theirs["device"])
    [device] = {block["Device pointer"] for block in theirs["device"]} - {0}
    assert [block["Device pointer"] for block in ours["device"]] == [device, device]


def test_kernel_verbose_differs_only_in_showing_work_sizes(reports):
    ours, theirs = map(json.loads, reports("cl_basic", ["-k", "-j"], "tally.json"))
    # The sizes are those of the clEnqueueNDRangeKernel entries in events.txt.
    launches = {
        "saxpy": {"{4096}, {32}": 5, "{4096}, {64}": 5},
        "scale2d": {"{64,64}, {8,8}": 2, "{64,64}, {auto}": 2},
    }
    for kernel, by_size in launches.items():
        rows = [ours["device"]["data"].pop(f"{kernel}[{size}]") for size in by_size]
        assert [row["call"] for row in rows] == list(by_size.values())
        assert sum(row["time"] for row in rows) == theirs["device"]["data"].pop(kernel)["time"]
    assert ours == theirs


@pytest.mark.parametrize("name", ["cl_basic", "saved_interval"])
def test_tables_hold_upstreams_figures_at_any_batch_size(read, upstream, name):
    tables = read(upstream(name) / "trace")
    theirs = json.loads((upstream(name) / "tally.json").read_text())
    assert Counter(tables.calls["name"]) == counts(theirs["host"]["1"])
    assert tables.calls["id"].is_unique().all()
    assert tables.device["duration"].sum() == theirs["device"]["data"]["Total"]["time"]
    assert tables.traffic["bytes"].sum() == theirs["traffic"]["1"]["data"]["Total"]["time"]


def test_aggregated_trace_has_no_tables(upstream):
    with pytest.raises(thapi_py.ThapiError, match="kept only this trace's totals"):
        _ = thapi_py.open(upstream("saved_aggreg") / "trace").calls
