"""CUDA's device time and traffic, against the stand-in driver's ground truth and the programs' text."""

import sys

import polars as pl
import pytest
from support import FIXTURES, in_order, losses, messages
from support.cuda_ground_truth import (
    assert_times_are_true,
    assert_traffic_is_true,
    by_call,
    excuse_stalls,
    ground_truth,
    timed_commands,
    timed_rows,
)
from support.modes import assert_folded, assert_timing_mode_matches

ROUTES = {"linked": [], "dlsym": ["-DBY_DLSYM"], "lookup": ["-DBY_LOOKUP"]}


@pytest.mark.parametrize(
    ("seed", "route", "timer", "settings"),
    [
        (1, "linked", "events", {"yield": 1}),
        (2, "dlsym", "events", {"version": 11080}),
        (3, "lookup", "cupti12", {"records": 50, "version": 12080}),
        (4, "lookup", "cupti13", {"private": 1, "records": 7, "yield": 1}),
    ],
)
def test_random_use_agrees_with_the_ground_truth(traced, workload, seed, route, timer, settings):
    run = traced(workload("random", *ROUTES[route]), str(seed), timer=timer, **settings)
    assert len(run.executed) > 1200
    assert_traffic_is_true(run)
    stalls = excuse_stalls(run) if timer == "events" else 0
    assert_times_are_true(run)
    assert (sum(losses(run).values()), len(messages(run.errors))) == (stalls, bool(stalls))
    calls = run.calls()
    assert (calls["cuCtxSynchronize"], calls["cuCtxSynchronize_v2"]) == (4 * 4, 2)
    captures = calls["cuStreamEndCapture"]
    own_events = {"cuEventCreate": captures, "cuEventRecord": 2 * captures, "cuEventDestroy_v2": captures}
    assert {name: count for name, count in calls.items() if name.startswith("cuEvent")} == own_events
    assert (run.events > captures, len(run.cuptis)) == ((True, 0) if timer == "events" else (False, 1))
    assert set(timed_rows(run).filter(name="saxpy")["geometry"]) == {"{2,3,4}, {5,6,7}"}
    for column in ("device", "queue"):
        ours, theirs = timed_rows(run)[column], [each[column] for each in timed_commands(run, timer)]
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


def test_nvidias_python_bindings(traced):
    pytest.importorskip("cuda.bindings")
    run = traced(sys.executable, str(FIXTURES / "cuda" / "bindings.py"), timer="cupti13")
    assert_times_are_true(run)
    assert run.commands() == {"scale": 5, "cuMemcpyHtoD_v2(MD)": 1, "cuMemcpyDtoHAsync_v2(DM)": 1}
    assert run.traffic() == {"cuMemcpyHtoD_v2(MD)": 256, "cuMemcpyDtoHAsync_v2(DM)": 128}
    assert messages(run.errors) == []


def test_timing_mode_gives_the_default_tally(traced, workload):
    program = workload("random")
    runs = [traced(program, "5", timer="cupti13", options=["-m", mode]) for mode in ("default", "timing")]
    assert_timing_mode_matches(*runs)


def test_without_profiling_there_is_traffic_and_no_event(traced, workload):
    run = traced(workload("random"), "6", timer="cupti13", options=["--no-profile"])
    assert_traffic_is_true(run)
    assert (run.trace.device.height, run.events, run.cuptis) == (0, run.calls()["cuEventCreate"], [])


def test_commands_are_counted_when_events_run_out(case):
    run = case("launches_behind_a_stuck_kernel", timer="events", events=9)
    assert in_order(run.trace.device, "raw_name") == [("stuck",), *ground_truth(run, "name")]
    assert sum(losses(run).values()) == run.trace.device["duration"].null_count() > 1


def test_a_blocking_copy_leaves_an_idle_stream_and_is_timed_at_exit(case, timer):
    run = case("exits_after_blocking_copy", timer=timer)
    assert run.output.split() == ["0", "done"]
    assert_times_are_true(run)
    assert losses(run) == {("commands_without_timing", "stuck"): 1}


def test_events_are_pooled_even_behind_a_stuck_kernel(case):
    run = case("launches_behind_a_stuck_kernel", timer="events")
    assert_times_are_true(run)
    assert run.events < 100
    assert (run.calls()["cuProfilerStart"], run.calls()["cuProfilerStop"]) == (1, 1)


def test_a_fault_stays_the_programs_to_see(case, timer):
    run = case("faults", timer=timer)
    assert run.output.split() == ["700", "700", "done"]
    assert in_order(run.trace.device, "name", "error") == [("quick", False), ("fault", True)]


@pytest.mark.parametrize(
    ("name", "timer", "version", "stuck"),
    [
        ("ends_contexts", "events", 13000, 4),
        ("ends_contexts", "events", 11080, 4),
        ("ends_contexts", "cupti13", 13000, 4),
        ("is_reset_unseen", "events", 13000, 2),
    ],
)
def test_no_event_or_record_outlives_its_context(case, name, timer, version, stuck):
    run = case(name, timer=timer, version=version)
    assert_times_are_true(run)
    assert losses(run) == {("commands_without_timing", "stuck"): stuck}


def test_a_capture_that_begins_during_a_copy_is_not_invalidated(case):
    run = case("captures_during_a_copy", timer="events")
    assert run.traffic() == {"cuMemcpyDtoH_v2(DM)": 8}
    assert run.trace.device["duration"].to_list() == [None]


def test_handles_made_unseen_have_their_own_names(case):
    run = case("reuses_handles", timer="events")
    assert_times_are_true(run)
    assert run.commands() == dict.fromkeys(["first", "unseen_kernel", "second", "unseen_function"], 1)


def test_a_version_newer_than_the_model_passes_through(case):
    run = case("looks_up_the_future", timer="events")
    assert run.output.split() == ["0", "71", "done"]
    assert run.traffic() == {"cuMemcpyHtoD_v2(MD)": 8}
    assert not any("Synchronize" in name for name in run.calls())
    (warning,) = messages(run.errors)
    assert "cuCtxSynchronize of CUDA 99.0" in warning


@pytest.mark.quick
def test_every_shape_of_copy(case, timer):
    run = case("copies_in_every_shape", timer=timer)
    assert in_order(run.trace.traffic, "name", "bytes") == [
        ("cuMemcpyDtoHAsync_v2(DH)", 10),
        ("cuMemcpyHtoA_v2(MD)", 11),
        ("cuMemcpyPeer(SD)", 12),
        ("cuMemcpy2D_v2(MH)", 3 * 5),
        ("cuMemcpy3DAsync_v2(DS)", 3 * 5 * 7),
        ("cuMemcpy3DPeer(DD)", 3 * 5 * 2),
        ("cuMemcpyBatchAsync_v2(SD)", 21),
        ("cuMemcpyBatchAsync_v2(DH)", 22),
        ("cuMemcpy3DBatchAsync_v2(HH)", 2 * 3 * 4),
        ("cuMemcpy3DBatchAsync_v2(HD)", 2 * 3 * 4 * 8),
    ]
    assert timed_rows(run)["duration"].to_list() == [each["duration"] for each in timed_commands(run, timer)]
    assert losses(run) == {("transfers_without_size", None): 1}


def test_threads_that_share_a_stream_or_meet_on_the_legacy_one(case, timer):
    run = case("shares_streams", timer=timer, **{"yield": 1})
    assert run.commands() == {"step": 800}
    if timer == "events":
        excuse_stalls(run)
    assert_times_are_true(run)


def test_a_stream_is_as_busy_after_each_transfer_as_it_is_untraced(case, timer):
    run = case("queries_after_transfers", timer=timer, polls=10_000)
    lines = run.output.splitlines()
    assert {"cuMemcpyDtoH 1 1", "cuMemcpyHtoD 1 0", "cuMemcpyDtoD 0 0", "cuMemcpyDtoHAsync 1 1"} < set(lines)
    assert timed_rows(run)["duration"].to_list() == [each["duration"] for each in timed_commands(run, timer)]


def test_releases_of_a_primary_context_do_not_each_go_through_the_backlog(case):
    run = case("releases_with_a_backlog", timer="events")
    assert run.calls()["cuDevicePrimaryCtxRelease_v2"] == 500
    assert 3 * 500 < run.driver_calls < 100 * 500  # going through it would take 500 * 500 / 2


def test_a_prefetch_is_timed_by_events_beside_cupti(case):
    run = case("prefetches", timer="cupti13")
    assert in_order(run.trace.device, "duration") == ground_truth(run, "duration")
    assert (run.events, losses(run), messages(run.errors)) == (2, {}, [])


def test_a_copy_between_devices_counts_once_though_it_goes_through_the_host(case, in_process):
    run = case("copies_between_devices", timer="cupti12")
    assert_traffic_is_true(run)
    durations = timed_rows(run).group_by("call", maintain_order=True).agg(pl.sum("duration"))["duration"]
    assert durations.to_list() == [command["duration"] for (command,) in by_call(run.executed)]
    assert losses(run) == {}
    assert "\nStand-in CUDA device 0 on " in in_process("advise", run.folder).out


def test_fruitless_queries_are_folded(traced, workload):
    run = traced(workload("polls"), timer="events")
    assert run.output == "600\n"
    assert_folded(run, {"cuStreamQuery": 300, "cuEventQuery": 300})
