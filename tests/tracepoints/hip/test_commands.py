"""Timing by events, and traffic, against the stand-in runtime's ground truth and the programs' text."""

import json
import signal

import polars as pl
import pytest
from support import in_order, losses
from support.hip_ground_truth import (
    assert_times_are_true,
    assert_traffic_is_true,
    raw_name,
)


def timed(run):
    return run.trace.device.drop_nulls("duration")


@pytest.mark.parametrize(("seed", "rocm"), [(1, 5), (2, 6), (3, 7)])
def test_random_use_agrees_with_the_ground_truth(traced, workload, seed, rocm):
    run = traced(workload("random"), str(seed), unchanged=True, rocm=rocm)
    assert len(run.executed) > 800
    assert_times_are_true(run)
    assert_traffic_is_true(run)
    assert losses(run) == {}
    assert "saxpy" in run.commands()

    ids = [device for (device,) in in_order(run.trace.device, "device")]
    assert len(set(zip(ids, (each["device"] for each in run.executed), strict=True))) == len(set(ids)) == 2

    calls = run.trace.calls
    commands = run.trace.device.join(calls.select(call="id", submitted="start"), on="call")
    assert (commands["start"] >= commands["submitted"]).all()
    streams = [path.read_bytes() for path in run.folder.rglob("blocking-channel_*") if path.is_file()]
    assert sum(each.count(b"never_launched") for each in streams) == 1  # its registration, and no name record


def test_without_profiling_there_is_traffic_and_no_event(traced, workload):
    run = traced(workload("random"), "5", options=["--no-profile"])
    assert_traffic_is_true(run)
    assert (run.trace.device.height, run.events, losses(run)) == (0, 0, {})


def test_commands_are_counted_when_events_run_out(traced, workload):
    run = traced(workload("random"), "6", unchanged=True, rocm=7, events=5)
    assert in_order(run.trace.device, "raw_name") == [(raw_name(each),) for each in run.executed]
    assert_traffic_is_true(run)
    assert sum(losses(run).values()) == len(run.executed) - timed(run).height > 0


@pytest.mark.parametrize("events", [0, 100])
@pytest.mark.parametrize(("rocm", "errors"), [(6, "0 0 0 0 98 0"), (7, "0 101 101 0 98 0")])
def test_the_last_error_is_the_programs_own(case, rocm, errors, events):
    run = case("checks_errors_around_a_backlog", unchanged=True, rocm=rocm, events=events)
    assert run.output.split() == [*errors.split(), "done"]


def test_exit_times_a_blocking_copy_and_does_not_wait_for_a_kernel(case):
    run = case("exits_after_blocking_copy")
    assert_times_are_true(run, timed(run))
    assert losses(run) == {("commands_without_timing", "stuck"): 1}


@pytest.mark.parametrize("name", ["polls_after_blocking_copies", "polls_after_other_blocking_calls"])
def test_a_stream_is_idle_after_a_blocking_call(case, name):
    run = case(name, unchanged=True)
    assert run.output.split() == ["0", "done"]
    assert_times_are_true(run, timed(run))


@pytest.mark.parametrize("rocm", [6, 7])
def test_a_poll_does_not_wait_after_a_call_that_did_not(case, rocm):
    run = case("polls_after_calls_that_do_not_block", unchanged=True, rocm=rocm)
    polls = run.trace.calls.filter(name="hipStreamQuery").sort("start")["duration"]
    assert polls.len() == 15
    assert all(polls.gather_every(3, kind).min() < 10_000_000 for kind in range(3))  # a wait lasts 20 ms


def test_a_crash_keeps_what_the_program_had_waited_for(case):
    run = case("is_killed_after_waiting", status=128 + signal.SIGKILL)
    assert run.commands() == {"quick": 1}


def test_one_stuck_kernel_does_not_make_events_pile_up(case):
    run = case("launches_behind_a_stuck_kernel")
    assert_times_are_true(run, timed(run))
    assert run.commands() == {"quick": 3000}
    assert run.events < 300


def test_a_child_leaves_its_parents_commands_alone(case):
    run = case("forks_with_a_backlog")
    assert_times_are_true(run)
    assert (run.trace.device["pid"].n_unique(), losses(run)) == (2, {})


def test_a_reset_ends_events_and_allocations(case):
    run = case("resets_the_device")
    assert_times_are_true(run)
    assert run.traffic() == {"hipMemcpy(MD)": 8, "hipMemcpy(MM)": 8}


def test_a_command_outlives_its_stream(case):
    run = case("destroys_a_busy_stream")
    assert_times_are_true(run)
    assert run.commands() == {"stuck": 1}


def test_threads_that_share_a_stream_time_only_their_own_commands(case):
    run = case("shares_a_stream")
    assert run.commands() == {"quick": 4 * 500}
    assert_times_are_true(run)


@pytest.mark.parametrize(("minor", "flags"), [(2, 0), (7, 0x20000000)])
def test_events_have_no_system_fence_where_the_runtime_allows(case, minor, flags):
    run = case("starts_with_a_copy", rocm=5, minor=minor)
    assert run.event_flags == {flags}
    assert_times_are_true(run)


def test_memory_that_is_not_from_malloc_has_its_kind(case):
    assert case("gets_memory_in_other_ways").traffic() == {"hipMemcpy(MD)": 4}


def test_a_kernel_that_fails_is_an_error(case):
    run = case("faults", unchanged=True)
    assert in_order(run.trace.device, "name", "error") == [("quick", False), ("fault", True)]


def test_timing_goes_on_after_refused_and_abandoned_captures(case):
    run = case("abandons_captures", unchanged=True)
    assert_times_are_true(run)
    assert run.commands() == {"quick": 1}


def test_a_command_lies_between_its_launch_and_the_next_one_after_a_wait(case):
    run = case("launches_now_and_then")
    launches = run.trace.calls.filter(name="hipLaunchKernel")["start"].sort()
    commands = run.trace.device.sort("call")
    assert (commands["start"] >= launches).all()
    assert ((commands["start"] + commands["duration"])[:-1] <= launches[1:]).all()


def test_processes_agree_on_a_device_whatever_its_ordinal(traced, workload, in_process):
    program = f"{workload('cases')} starts_with_a_copy"
    run = traced("sh", "-c", f"{program}; {program}; HIP_STAND_IN_SWAP=1 {program}")
    first, second, swapped = run.trace.device.filter(name="quick").sort("start")["device"]
    assert first == second != swapped
    devices = json.loads(in_process("advise", run.folder, "--json").out)["devices"]
    names = {each["device"]: each["name"] for each in devices}
    assert names == {first: "Stand-in HIP device 0", swapped: "Stand-in HIP device 1"}


def test_a_lookup_traces_the_variant_that_the_runtime_chose(case):
    run = case("looks_functions_up", unchanged=True)
    assert run.output.split() == ["0", "600", "8", "10", "1", "done"]
    looked_up = ["hipGetDevicePropertiesR0000", "hipGetDevicePropertiesR0600"]
    looked_up += ["hipLaunchKernel", "hipLaunchKernel_spt"]
    others = {"__hipRegisterFatBinary": 1, "__hipRegisterFunction": 3, "hipDeviceSynchronize": 1}
    assert run.calls() == dict.fromkeys(looked_up, 1) | {"hipGetProcAddress": 6} | others
    assert_times_are_true(run)
    assert run.trace.device["queue"].n_unique() == 2


@pytest.mark.parametrize("rocm", [5, 6])
def test_every_shape_of_command(traced, build, runtime, rocm):
    run = traced(build("hip/variants.c", *runtime(soname=f"libamdhip64.so.{rocm}")), rocm=rocm)
    assert sorted(run.trace.traffic["name", "bytes"].rows()) == sorted(
        [
            ("hipMemcpyHtoD(MD)", 11),
            ("hipMemcpyDtoH(SH)", 12),
            ("hipMemcpyPeer(DD)", 13),
            ("hipMemcpyFromSymbol(DM)", 14),
            ("hipMemcpy2DToArray(HD)", 5 * 3),
            ("hipMemcpy3D(DS)", 2 * 3 * 4),
            ("hipMemcpy3D(MD)", 2 * 3 * 4 * 4),
            ("hipMemcpyParam2D(HD)", 6 * 7),
            ("hipDrvMemcpy3D(DH)", 3 * 5 * 7),
            ("hipMemcpyBatchAsync(HD)", 21),
            ("hipMemcpyBatchAsync(SM)", 22),
            ("hipMemsetD16(D)", 9 * 2),
            ("hipMemsetD32Async(S)", 9 * 4),
            ("hipMemset2D(H)", 5 * 4),
            ("hipMemset3D(D)", 2 * 3 * 4),
        ]
    )
    *singles, _multi_device = run.executed
    assert in_order(timed(run), "duration") == [(each["duration"],) for each in singles]
    assert in_order(run.trace.device.filter(pl.col("kind") == "kernel"), "name", "geometry") == [
        ("by_items", "{4,2,1}, {32,4,1}"),
        ("registered", "{2,3,4}, {5,6,7}"),
        *[("registered", "{9,1,1}, {8,1,1}")] * 2,
    ]
    assert losses(run) == {("commands_without_timing", "registered"): 2, ("transfers_without_size", None): 1}
    assert run.calls()["hipExtModuleLaunchKernel"] == 1
