"""Device time from rocprofiler-sdk, against the packets that the stand-ins ran."""

import polars as pl
import pytest
from support import losses, messages
from support.hip_ground_truth import assert_a_row_for_each_packet, assert_traffic_is_true
from support.rocm_stand_in import SDK


@pytest.mark.parametrize(("seed", "rocm", "sdk"), [(11, 6, 0), (12, 7, 1)])
def test_random_use_agrees_with_the_ground_truth(traced, workload, rocm_folder, seed, rocm, sdk):
    run = traced(workload("random"), str(seed), unchanged=True, rocm=rocm, sdk=sdk)
    assert len(run.packets) > 600
    rows = assert_a_row_for_each_packet(run)
    assert_traffic_is_true(run)
    assert (run.events, losses(run), messages(run.errors)) == (0, {}, [])
    assert run.trace.timers["backend", "timer", "detail"].rows() == [
        ("hip", "activity", str(rocm_folder(sdk) / SDK))
    ]

    calls = run.trace.calls.select(call="id", function="name", submitted="start")
    rows = rows.join(calls, on="call", maintain_order="left")
    in_graphs = rows.filter(function="hipGraphLaunch")
    assert set(in_graphs["kind"]) == {"kernel", "copy", "fill"}
    assert in_graphs.height == sum(run.work[p["pid"], p["serial"]]["record"] == "node" for p in run.packets)

    # The trace's clock is CLOCK_MONOTONIC plus a constant.
    shifts = rows["start"] - pl.Series(each["start"] for each in run.packets)
    assert shifts.max() - shifts.min() < 10_000
    assert ((rows["start"] - rows["submitted"]).is_between(-10_000, 60 * 10**9)).all()

    on_gpus = zip(rows["kind"], rows["device"], run.packets, strict=True)
    pairs = {(device, packet["device"]) for kind, device, packet in on_gpus if kind == "kernel"}
    assert len(pairs) == len({device for device, _ in pairs}) == rows["device"].n_unique() == 2


def test_the_last_kernel_is_timed_however_a_process_ends(traced, workload):
    script = """
        SDK_STAND_IN_LAG=1000 "$0" ends_without_exit_handlers
        "$0" exits_with_a_kernel_in_flight
        "$0" is_killed_after_polling
        "$0" is_killed_after_waiting
        true"""
    run = traced("sh", "-c", script, workload("cases"), sdk=1)
    assert len(run.packets) == 4
    assert sorted(run.trace.device.filter(name="quick")["pid", "duration"].rows()) == sorted(
        (each["pid"], each["duration"]) for each in run.packets
    )
    assert (run.events, losses(run)) == (0, {("commands_without_timing", "stuck"): 1})


def test_events_take_over_after_the_last_flush(case):
    run = case("launches_at_exit", sdk=1)
    assert run.trace.device.sort("call")["duration"].to_list() == [each["duration"] for each in run.executed]
    assert run.trace.timers["timer"].to_list() == ["activity", "events"]


def test_a_child_leaves_its_parents_records_alone(case):
    """And does not wait for them at exit."""
    run = case("forks_with_a_backlog", sdk=1)
    assert run.output == "0\ndone\n"
    assert sorted(run.trace.device["pid", "name", "duration"].rows()) == sorted(
        (each["pid"], each["name"], each["duration"]) for each in run.executed
    )
    assert run.trace.timers["timer"].to_list() == ["activity", "events"]
    assert losses(run) == {}


def test_dropped_records_are_counted(case):
    """The SDK's count runs on through several batches, and is given only with one."""
    run = case("shares_a_stream", sdk=1, env={"SDK_STAND_IN_DROP": "7"})
    dropped = 2000 // 7
    assert run.trace.device["duration"].count() == 2000 - dropped
    untimed = run.trace.device["duration"].null_count()  # a launch whose kernel was in doubt has no row
    assert losses(run) == {("dropped_records", "hip"): dropped, ("commands_without_timing", "quick"): untimed}
    assert dropped / 2 < untimed <= dropped


def test_a_command_without_a_record_after_a_fault_is_an_error(case):
    run = case("faults", sdk=1, env={"SDK_STAND_IN_DROP": "2"})
    assert run.trace.device.sort("call")["name", "error"].rows() == [("quick", False), ("fault", True)]


def test_work_without_a_call_has_a_row_until_it_could_be_opencls(traced, workload, tmp_path):
    words = "launch", "dispatch", "opencl", "dispatch"
    run = traced(workload("steps"), *words, sdk=1, env={"OCL_ICD_VENDORS": str(tmp_path)})
    rows = run.trace.device.filter(name="direct")["tid", "call", "geometry", "duration"].rows()
    assert rows == [(run.executed[0]["tid"], None, "{4,1,1}, {32,1,1}", 5000)]


def test_a_pause_leaves_out_the_records_of_its_commands(traced, workload):
    run = traced(workload("profiler"), options=["--start-paused"], sdk=0)
    assert run.trace.device.sort("call")["duration"].to_list() == [p["duration"] for p in run.packets[1:3]]
    assert (run.events, losses(run)) == (0, {})
