"""CUDA's device time and traffic, against the stand-in driver's ledger and the programs' text."""

import sys

import pytest
from modes import assert_timing_mode_matches
from support import FIXTURES, in_order, losses, messages

ROUTES = {"linked": [], "dlsym": ["-DBY_DLSYM"], "lookup": ["-DBY_LOOKUP"]}


def ledger(run, *keys, kinds=("kernel", "copy", "fill", "other"), without="stuck"):
    commands = (each for each in run.executed if each["kind"] in kinds and each["name"] != without)
    return [tuple(each[key] for key in keys) for each in commands]


def assert_timed_as_in_the_ledger(run):
    timed = in_order(run.trace.device.drop_nulls("duration"), "tid", "kind", "raw_name", "duration")
    assert timed == ledger(run, "tid", "kind", "name", "duration")


def assert_traffic_as_in_the_ledger(run):
    transfers = ledger(run, "name", "bytes", kinds=("copy", "fill"))
    assert in_order(run.trace.traffic, "raw_name", "bytes") == transfers


@pytest.mark.parametrize(
    ("seed", "route", "settings"),
    [
        (1, "linked", {}),
        (2, "dlsym", {"version": 11080}),
        (3, "lookup", {}),
        (4, "lookup", {"private": 1}),
    ],
)
def test_random_use_agrees_with_the_ledger(traced, workload, seed, route, settings):
    run = traced(workload("random", *ROUTES[route]), str(seed), **settings)
    assert len(run.executed) > 800
    assert_timed_as_in_the_ledger(run)
    assert_traffic_as_in_the_ledger(run)
    assert (losses(run), messages(run.errors)) == ({}, [])
    assert (run.calls()["cuCtxSynchronize"], run.calls()["cuCtxSynchronize_v2"]) == (4 * 4, 2)
    assert not any("Event" in name for name in run.calls())
    assert set(run.trace.device.filter(name="saxpy")["geometry"]) == {"{2,3,4}, {5,6,7}"}
    for column in ("device", "queue"):
        ours, theirs = in_order(run.trace.device, column), ledger(run, column)
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


def test_nvidias_python_bindings(traced):
    pytest.importorskip("cuda.bindings")
    run = traced(sys.executable, str(FIXTURES / "cuda" / "bindings.py"))
    assert_timed_as_in_the_ledger(run)
    assert run.commands() == {"scale": 5, "cuMemcpyHtoD_v2(MD)": 1, "cuMemcpyDtoHAsync_v2(DM)": 1}
    assert run.traffic() == {"cuMemcpyHtoD_v2(MD)": 256, "cuMemcpyDtoHAsync_v2(DM)": 128}
    assert messages(run.errors) == []


def test_timing_mode_gives_the_default_tally(traced, workload):
    runs = [traced(workload("random"), "5", options=["-m", mode]) for mode in ("default", "timing")]
    assert_timing_mode_matches(*runs)


def test_without_profiling_there_is_traffic_and_no_event(traced, workload):
    run = traced(workload("random"), "6", options=["--no-profile"])
    assert_traffic_as_in_the_ledger(run)
    assert (run.trace.device.height, run.events) == (0, 0)


def test_commands_are_counted_when_events_run_out(traced, workload):
    run = traced(workload("random"), "7", events=9)
    assert in_order(run.trace.device, "raw_name") == ledger(run, "name")
    assert sum(losses(run).values()) == run.trace.device["duration"].null_count() > 0


def test_a_blocking_copy_leaves_an_idle_stream_and_is_timed_at_exit(case):
    run = case("exits_after_blocking_copy")
    assert run.output.split() == ["0", "done"]
    assert_timed_as_in_the_ledger(run)
    assert losses(run) == {("commands_without_timing", "stuck"): 1}


def test_events_are_pooled_even_behind_a_stuck_kernel(case):
    run = case("launches_behind_a_stuck_kernel")
    assert_timed_as_in_the_ledger(run)
    assert run.events < 100
    assert (run.calls()["cuProfilerStart"], run.calls()["cuProfilerStop"]) == (1, 1)


def test_a_fault_stays_the_programs_to_see(case):
    run = case("faults")
    assert run.output.split() == ["700", "700", "done"]
    assert in_order(run.trace.device, "name", "error") == [("quick", False), ("fault", True)]


@pytest.mark.parametrize(
    ("name", "version", "stuck"),
    [("ends_contexts", 13000, 4), ("ends_contexts", 11080, 4), ("is_reset_unseen", 13000, 2)],
)
def test_no_event_outlives_its_context(case, name, version, stuck):
    run = case(name, version=version)
    assert_timed_as_in_the_ledger(run)
    assert losses(run) == {("commands_without_timing", "stuck"): stuck}


def test_a_capture_that_begins_during_a_copy_is_not_invalidated(case):
    run = case("captures_during_a_copy")
    assert run.traffic() == {"cuMemcpyHtoD_v2(MD)": 8}
    assert run.trace.device["duration"].to_list() == [None]


def test_handles_made_unseen_have_their_own_names(case):
    run = case("reuses_handles")
    assert_timed_as_in_the_ledger(run)
    assert run.commands() == dict.fromkeys(["first", "unseen_kernel", "second", "unseen_function"], 1)


def test_a_version_newer_than_the_model_passes_through(case):
    run = case("looks_up_the_future")
    assert run.output.split() == ["0", "71", "done"]
    assert run.traffic() == {"cuMemcpyHtoD_v2(MD)": 8}
    assert not any("Synchronize" in name for name in run.calls())
    (warning,) = messages(run.errors)
    assert "cuCtxSynchronize of CUDA 99.0" in warning


def test_every_shape_of_copy(case):
    run = case("copies_in_every_shape")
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
    assert in_order(run.trace.device, "duration") == ledger(run, "duration")
    assert losses(run) == {("transfers_without_size", None): 1}
