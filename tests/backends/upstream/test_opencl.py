"""Upstream's OpenCL events carry only handles, which the runtime reuses."""

import random

import pytest
from support import diagnostics
from support.ctf_writer import TraceWriter


def call(trace, name, arguments, results, during=lambda: None):
    trace.event(f"lttng_ust_opencl:{name}_entry", **arguments)
    during()
    trace.event(f"lttng_ust_opencl:{name}_exit", **{"errcode_ret_val": 0} | results)


def name_kernel(trace, kernel, name):
    trace.event("lttng_ust_opencl_arguments:kernel_info", kernel=kernel, function_name=name)


def result(trace, event, duration, outcome=0, status=0):
    tid, trace.tid = trace.tid, 99  # a thread of the driver
    trace.event(
        "lttng_ust_opencl_profiling:event_profiling_results",
        event=event,
        event_command_exec_status=outcome,
        queued=1000,
        start_status=status,
        start=1005,
        end_status=status,
        end=1005 + duration,
    )
    trace.tid = tid


def launch(trace, kernel, event, queue=1, early=lambda: None):
    def during():
        early()
        trace.event("lttng_ust_opencl_profiling:event_profiling", status=0, event=event)

    arguments = {"command_queue": queue, "kernel": kernel, "global_work_size_vals": [64, 2]}
    call(trace, "clEnqueueNDRangeKernel", arguments, {}, during)


def test_reused_events_and_early_results_each_find_their_command(read):
    chance = random.Random(7)
    trace, running, expected = TraceWriter(), {}, []
    for number in range(1, 31):
        event = chance.randrange(1, 4)
        name_kernel(trace, 5, f"kernel{number}")
        trace.tid = chance.randrange(1, 3)
        expected.append((f"kernel{number}", number, trace.tid))
        # The handle's last result may arrive as late as inside the call that reuses the handle.
        due = [running.pop(event)] if event in running else []
        if chance.random() < 0.4:
            due.append(number)
        else:
            running[event] = number
        launch(trace, 5, event, early=lambda due=due, event=event: [result(trace, event, n) for n in due])
    for event, number in running.items():
        result(trace, event, number)
    tables = read(trace)
    assert tables.device.select("name", "duration", "tid").rows() == expected
    assert tables.diagnostics.is_empty()


@pytest.mark.quick
def test_missing_failed_and_stray_results(read):
    trace = TraceWriter()
    name_kernel(trace, 5, "k")
    result(trace, 1, 999)  # long before any call
    launch(trace, 5, 1)  # its result never comes
    launch(trace, 5, 1)
    result(trace, 1, 0)
    launch(trace, 5, 1)
    result(trace, 1, 50, outcome=-5)
    launch(trace, 5, 1)
    result(trace, 1, 60, status=-7)
    tables = read(trace)
    assert tables.device.sort("call").select("duration", "error").rows() == [
        (None, False),
        (0, False),
        (None, True),
        (None, False),
    ]
    assert diagnostics(tables) == [
        ("commands_without_timing", "k", 2),
        ("unmatched_records", None, 1),
    ]


def test_clones_of_clones_and_subdevices_of_subdevices(read):
    trace = TraceWriter()
    name_kernel(trace, 5, "_Z5scaleIfEvPT_")
    call(trace, "clCloneKernel", {"source_kernel": 5}, {"kernel": 6})
    call(trace, "clCloneKernel", {"source_kernel": 6}, {"kernel": 7})
    name_kernel(trace, 5, "other")
    call(trace, "clCreateSubDevices", {"in_device": 10}, {"out_devices_vals": [11, 12]})
    call(trace, "clCreateSubDevices", {"in_device": 12}, {"out_devices_vals": [13]})
    for device in (13, 10):
        call(trace, "clCreateCommandQueue", {"device": device}, {"command_queue": 1})
        launch(trace, 7, 1)
        result(trace, 1, 8)
    tables = read(trace)
    assert tables.device.select("name", "kind", "device", "subdevice", "geometry").rows() == [
        ("scale<float>", "kernel", 10, 13, "{64,2}, {auto}"),
        ("scale<float>", "kernel", 10, 10, "{64,2}, {auto}"),
    ]
    joined = tables.device.join(tables.calls, left_on="call", right_on="id")
    assert (joined["start"] - joined["start_right"]).to_list() == [5, 5]


def test_traffic(read):
    trace = TraceWriter()
    call(trace, "clEnqueueReadBuffer", {"size": 100}, {})
    call(trace, "clEnqueueReadBuffer", {"size": 200}, {"errcode_ret_val": -30})
    call(trace, "clEnqueueReadBufferRect", {"region_vals": [2, 3, 4]}, {})
    call(trace, "clEnqueueReadImage", {"region_vals": [2, 3, 4]}, {})
    call(trace, "clEnqueueMemAdviseINTEL", {"size": 300}, {})
    tables = read(trace)
    assert tables.traffic.select("name", "bytes").rows() == [
        ("clEnqueueReadBuffer", 100),
        ("clEnqueueReadBufferRect", 24),
    ]
    assert tables.diagnostics["name"].to_list() == ["transfers_without_size"]


def test_label_of_2023(replay, tmp_path):
    trace = TraceWriter()
    trace.event("lttng_ust_thapi:metadata", value="nightly")
    name_kernel(trace, 5, "k")
    launch(trace, 5, 1)
    result(trace, 1, 8)
    report = replay("--metadata", trace.save(tmp_path / "trace")).stdout
    assert report.startswith("Metadata\n\nnightly\n\n")
    assert "    k |  8ns |" in report
