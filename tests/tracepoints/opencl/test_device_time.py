"""Device rows, on PoCL."""

import signal
from collections import Counter

import pytest
from support import messages


def printed(run):
    return [tuple(line.split()) for line in run.output.splitlines()]


def test_durations_are_those_that_the_program_reads(record, workload):
    run = record(workload("every_command"), "profile")
    expected = [(name, int(duration)) for name, duration in printed(run)]
    assert len(expected) == 30
    assert run.trace.device.sort("call").select("name", "duration").rows() == expected
    assert messages(run.errors) == []


def test_every_command_is_timed_when_the_program_wants_no_events(record, workload):
    run = record(workload("every_command"))
    device = run.trace.device.sort("call")
    assert device["name"].to_list() == [name for name, _ in printed(run)]
    assert device["duration"].null_count() == 0
    kinds = dict(device.select("name", "kind").rows())
    assert kinds["first"] == kinds["second"] == kinds["clEnqueueNativeKernel"] == "kernel"
    assert kinds["clEnqueueReadImage"] == kinds["clEnqueueSVMMemcpy"] == "copy"
    assert kinds["clEnqueueFillBuffer"] == "fill"
    assert kinds["clEnqueueMarker"] == kinds["clEnqueueBarrierWithWaitList"] == "barrier"


def test_a_barrier_that_has_no_event_is_counted_as_untimed(record, workload):
    run = record(workload("old_barrier"))
    assert run.trace.device.select("name", "duration").rows() == [("clEnqueueBarrier", None)]
    assert run.trace.diagnostics.select("name", "count").rows() == [("commands_without_timing", 1)]


def test_names_of_cloned_bulk_made_and_recycled_kernels(record, workload):
    run = record(workload("kernel_names"))
    launches = printed(run)
    assert len(set(launches)) > len({handle for _, handle in launches}), "no handle changed its meaning"
    assert run.trace.device.sort("call")["name"].to_list() == [name for name, _ in launches]


def test_work_sizes(record, workload):
    run = record(workload("work_sizes"), options=["-k"])
    sizes = ["{8}, {4}", "{8}, {4}", "{8,6}, {auto}", "{8,6,4}, {4,3,2}", "{1}, {1}"]
    assert run.trace.device.sort("call")["geometry"].to_list() == sizes
    assert run.commands() == Counter(f"first[{each}]" for each in sizes)


def test_100000_kernels_with_reused_event_handles(record, workload):
    run = record(workload("reused_events"))
    assert int(run.output) < 50_000, "the driver did not reuse handles"
    device = run.trace.device.sort("call")
    assert device["name"].to_list() == ["first", "first", "first", "second"] * 25_000
    assert device["call"].n_unique() == 100_000
    assert device["duration"].null_count() == 0
    assert messages(run.errors) == []


def test_a_sub_device_belongs_to_its_device(record, workload):
    device = record(workload("sub_devices")).trace.device.sort("call")
    assert device["name"].to_list() == ["first", "second", "second"]
    assert device["device"].n_unique() == 1
    assert (device["subdevice"] == device["device"]).to_list() == [True, False, False]


def test_two_processes_on_one_device(iprof, workload):
    report = iprof("sh", "-c", '"$0" && "$0"', workload("sudden_end")).stdout
    (heading,) = (line for line in report.splitlines() if line.startswith("Device profiling"))
    assert "| 2 Processes |" in heading
    assert "| 1 Devices | 1 Subdevices |" in heading


def test_commands_still_blocked_at_exit_are_counted(record, workload):
    run = record(workload("blocked_at_exit"))
    device = run.trace.device.sort("call")
    assert device["duration"].is_null().to_list() == [False, False, True, True, True]
    assert messages(run.errors) == ["3 device commands had no timing: clEnqueueReadBuffer"]


@pytest.mark.parametrize(("ending", "statuses"), [("_exit", [0]), ("abort", [-signal.SIGABRT, 134])])
def test_a_sudden_end_after_clfinish_loses_nothing(record, workload, ending, statuses):
    run = record(workload("sudden_end"), ending, status=None)
    assert run.status in statuses
    assert run.trace.device["duration"].is_not_null().to_list() == [True] * 500


def test_threads_keep_their_own_commands(record, workload):
    run = record(workload("threads"))
    sizes = {int(tid): int(size) for tid, size in printed(run)}
    assert len(sizes) == 16
    assert Counter(run.trace.device.drop_nulls("duration")["tid"]) == dict.fromkeys(sizes, 200)
    assert Counter(run.trace.traffic.select("tid", "bytes").rows()) == dict.fromkeys(sizes.items(), 200)
    assert messages(run.errors) == []


def test_blocked_and_released_queues_hide_no_other_queues_commands(record, workload):
    device = record(workload("many_queues")).trace.device
    assert Counter(device.select("name", device["duration"].is_not_null()).rows()) == {
        ("clEnqueueWriteBuffer", True): 2 * 60 + 40,
        ("clEnqueueReadBuffer", False): 20,
    }
