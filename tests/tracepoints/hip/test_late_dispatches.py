"""Kernels that rocprofiler-sdk reports during a later call, or on another thread."""

from collections import Counter

import pytest
from support import INCLUDE, losses, messages

FILL = "__amd_rocclr_fillBufferAligned"


@pytest.fixture
def queues(build, runtime):
    return build("hip/queues.c", INCLUDE, *runtime())


@pytest.fixture
def without_call(traced, queues):
    """Checks a case of fixtures/hip/queues.c against the ground truth. Gives the packets without a call."""

    def check(*case, **keywords):
        run = traced(queues, *case, **keywords)
        assert (losses(run), messages(run.errors)) == ({}, [])
        assert sorted(run.trace.device["duration"]) == sorted({each["duration"] for each in run.packets})
        rows = {row["duration"]: row for row in run.trace.device.iter_rows(named=True)}
        calls = {row["id"]: row for row in run.trace.calls.iter_rows(named=True)}
        absent = []
        for packet in run.packets:
            row, is_fill = rows[packet["duration"]], packet["kernel"] == FILL
            if row["call"] is None:
                assert (row["name"], row["region"]) == ("memset" if is_fill else packet["kernel"], None)
                absent.append(packet)
                continue
            # A graph's nodes are numbered after its launch.
            begun = [c for c in run.executed if c["tid"] == packet["tid"] and c["serial"] <= packet["serial"]]
            name = "hipMemsetAsync(D)" if is_fill else packet["kernel"]
            place = packet["tid"], str(len(begun) - 1)
            assert (row["name"], row["tid"], row["region"]) == (name, *place)
            assert (calls[row["call"]]["tid"], calls[row["call"]]["region"]) == place
        return run, absent

    return check


def test_a_full_queue(without_call):
    run, absent = without_call("runs_ahead", sdk=0, env={"ROC_AQL_QUEUE_SIZE": "4"})
    assert len(run.packets) > 180
    assert {each["kernel"] for each in absent} == {FILL}
    assert run.packets[-1]["kernel"] == FILL and run.packets[-1] not in absent  # the queue had emptied


@pytest.mark.parametrize("size", ["16384", "4"])
def test_threads_that_share_a_queue(without_call, size):
    env = {"GPU_MAX_HW_QUEUES": "1", "ROC_AQL_QUEUE_SIZE": size}
    run, absent = without_call("shares_a_queue", sdk=1, doorbell=200, env=env)
    assert Counter(each["kernel"] for each in run.packets) == {"alpha": 50, "beta": 100, FILL: 30}
    assert "alpha" not in {each["kernel"] for each in absent}  # only one thread launches it


@pytest.mark.parametrize(
    ("stream", "kernel", "milliseconds"),
    [("shared", "alpha", 0), ("shared", "beta", 0), ("own", "alpha", 400), ("shared", "beta", 400)],
)
def test_a_launch_preempted_before_its_doorbell_shifts_no_other(without_call, stream, kernel, milliseconds):
    """The tracer waits 250 ms for a launch before it takes it to be blocked."""
    case = "is_preempted", stream, kernel, str(milliseconds)
    run, absent = without_call(*case, sdk=1, env={"GPU_MAX_HW_QUEUES": "1"})
    assert len(run.packets) == 40
    first_two = sorted(run.packets, key=lambda each: each["serial"])[:2]  # one doorbell reported both
    assert all(kernel == "alpha" and each in first_two for each in absent)


def test_a_launch_that_stalls_for_longer_than_the_tracer_waits_shifts_no_other(without_call):
    run, absent = without_call("is_preempted", "own", "alpha", "1500", sdk=1, env={"GPU_MAX_HW_QUEUES": "1"})
    assert len(run.packets) == 40
    assert sorted(each["serial"] for each in absent) == sorted(each["serial"] for each in run.packets)[:2]


def test_a_lone_launch_that_stalls_shifts_no_later_one(without_call):
    run, absent = without_call("stalls_alone", sdk=1)
    assert len(run.packets) == 10 and absent in ([], run.packets[:1])


def test_a_long_blocking_launch_takes_no_call_from_other_work(traced, queues):
    env = {"ROC_AQL_QUEUE_SIZE": "4"}
    rows = traced(queues, "works_beside_a_long_kernel", sdk=1, env=env).trace.device
    assert rows.filter(name="blocking")["call"].is_not_null().to_list() == [True]
    assert rows.filter(name="direct")["region"].to_list() == ["50"]
    launched = rows.filter(rows["name"].is_in(["alpha", "beta"])).sort("start")
    assert launched["region"].to_list() == [str(number) for number in range(50)]


def test_a_stalled_launch_from_a_pause_hides_no_recorded_kernel(traced, queues):
    run = traced(queues, "works_beside_a_paused_launch", sdk=1)
    assert run.trace.device.filter(name="direct")["duration"].to_list() == [5000]


def test_a_launch_that_blocks_on_a_full_queue_loses_no_other_threads_kernels(traced, queues):
    env = {"ROC_AQL_QUEUE_SIZE": "1"}
    run = traced(queues, "is_killed_beside_a_full_queue", sdk=1, status=137, env=env)
    timed = run.trace.device.drop_nulls("duration").sort("start")
    assert len(run.packets) == 30 and list(timed["duration"]) == [each["duration"] for each in run.packets]
    assert list(timed["region"][20:]) == [str(number) for number in range(10)]


def test_a_launch_that_blocks_holds_back_no_other_threads_kernels(traced, queues):
    run = traced(queues, "is_killed_beside_a_launch", sdk=1, status=137)
    expected = [(str(number), each["duration"]) for number, each in enumerate(run.packets)]
    assert len(expected) == 10 and run.trace.device.sort("start")["region", "duration"].rows() == expected


def test_a_launch_without_a_dispatch_shifts_no_later_one(traced, queues):
    run = traced(queues, "waits_for_each", sdk=1, unseen=3)
    seen = {each["serial"]: each["duration"] for each in run.packets}
    expected = [(str(number), seen.get(each["serial"])) for number, each in enumerate(run.executed)]
    assert len(seen) == 9 and run.trace.device.sort("region")["region", "duration"].rows() == expected
