"""Upstream's OpenMP recordings replay to what upstream printed, but for the faults that are named here."""

import json
import re
import subprocess
from collections import defaultdict

import pytest
from support import messages
from support.ctf_writer import TraceWriter

import thapi_py

OP = "ompt_callback_target_data_op_emi"


def figures(trace, outer_is_timed_from_the_inner_entry):
    """Pairs the events as the babeltrace2 command lists them, with or without upstream's fault."""
    listing = subprocess.check_output(["babeltrace2", "--clock-cycles", trace], text=True)
    pattern = r"^\[(\d+)\].*ompt:(\w+): .*vtid = (\d+).*endpoint = (\d)"
    starts, durations = defaultdict(list), defaultdict(list)
    for time, event, thread, endpoint in re.findall(pattern, listing, re.MULTILINE):
        name = event.replace("sync_region", "sync_region:barrier_implicit")  # the only kind in this trace
        stack = starts[thread, name]
        if endpoint == "1":
            stack.append(int(time))
        else:
            duration = int(time) - (stack[-1] if outer_is_timed_from_the_inner_entry else stack.pop())
            durations[name].append(duration)
            durations["Total"].append(duration)
    rows = {
        name: {"call": len(d), "time": sum(d), "min": min(d), "max": max(d)} for name, d in durations.items()
    }
    return {"host": {"2": {"data": rows}}, "units": {"size": "bytes", "time": "ns"}}


def test_full_differs_only_in_that_nested_scopes_are_timed_from_their_own_beginning(replay, upstream, read):
    folder = upstream("omp_full")
    theirs = json.loads((folder / "tally.json").read_text())
    assert theirs == figures(folder / "trace", outer_is_timed_from_the_inner_entry=True)
    done = replay("-j", folder / "trace")
    assert json.loads(done.stdout) == figures(folder / "trace", outer_is_timed_from_the_inner_entry=False)
    assert messages(done.stderr) == []
    assert read(folder / "trace").calls.group_by("tid").len().sort("tid").rows() == [(13046, 18), (13049, 14)]


def test_default_recorded_nothing(replay, upstream):
    folder = upstream("omp_default")
    assert replay(folder / "trace").stdout == (folder / "tally.txt").read_text()
    assert json.loads(replay("-j", folder / "trace").stdout) == json.loads(
        (folder / "tally.json").read_text()
    )


@pytest.mark.quick
def test_allocations_and_deletions_are_not_traffic(read):
    trace = TraceWriter()
    for optype, size in ((1, 1000), (2, 100), (3, 10), (4, 1000)):
        for endpoint in (1, 2):
            trace.event(f"lttng_ust_ompt:{OP}", endpoint=endpoint, host_op_id=8, optype=optype, bytes=size)
    trace.event(f"lttng_ust_ompt:{OP}", endpoint=3, host_op_id=8, optype=18, bytes=1)
    tables = read(trace)
    words = ["alloc", "transfer_to_device", "transfer_from_device", "delete"]
    assert tables.calls.select("name", "duration").rows() == [
        *((f"{OP}:{word}", 10) for word in words),
        (f"{OP}:transfer_to_device_async", 0),
    ]
    assert tables.traffic.select("name", "bytes", "source", "destination").rows() == [
        (f"{OP}:transfer_to_device", 100, "pageable", "device"),
        (f"{OP}:transfer_from_device", 10, "device", "pageable"),
        (f"{OP}:transfer_to_device_async", 1, "pageable", "device"),
    ]


def test_nowait_regions_cross_threads_and_halves_are_counted(read):
    trace = TraceWriter()
    events = [
        (1, 1, 2, 0),
        (1, 9, 1, 16),
        (1, 9, 1, 32),
        (2, 9, 2, 16),
        (1, 1, 1, 0),
        (1, 1, 1, 0),
        (1, 1, 2, 0),
    ]
    for trace.tid, kind, endpoint, data in [*events, (1, 9, 2, 32)]:
        trace.event("lttng_ust_ompt:ompt_callback_target_emi", kind=kind, endpoint=endpoint, target_data=data)
    tables = read(trace)
    nowait, target = "ompt_callback_target_emi:nowait", "ompt_callback_target_emi:target"
    assert tables.calls.select("name", "duration").rows() == [
        (nowait, 20),
        (nowait, 50),
        (target, None),
        (target, 10),
    ]
    assert tables.diagnostics.rows() == [
        ("node", "unfinished_calls", target, 1),
        ("node", "unmatched_exits", None, 1),
    ]


def test_ids_are_not_those_of_another_hosts_calls(tmp_path):
    for host in ("a", "b"):
        trace = TraceWriter(host)
        for _ in range(5):
            trace.event(f"lttng_ust_ompt:{OP}", endpoint=3, host_op_id=8, optype=1, bytes=1)
            trace.event("lttng_ust_opencl:clFinish_entry")
            trace.event("lttng_ust_opencl:clFinish_exit", errcode_ret_val=0)
        trace.save(tmp_path / "job" / host)
    ids = thapi_py.open(tmp_path / "job").calls["id"]
    assert (ids.len(), ids.n_unique()) == (20, 20)
