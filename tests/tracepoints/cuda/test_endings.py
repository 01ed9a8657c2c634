"""What is kept when a process ends suddenly or forks, or CUPTI loses records or its clock jumps."""

import signal

from support import in_order, losses
from support.cuda_ground_truth import assert_times_are_true, ground_truth, timed_rows

STATUSES = {"calls_exit": 0, "aborts": 128 + signal.SIGABRT, "is_killed": 128 + signal.SIGKILL}


def test_a_sudden_end_keeps_what_had_finished_beside_a_stuck_kernel(traced_together, workload, timer):
    commands = {name: [workload("cases"), name] for name in STATUSES}
    run = traced_together(commands, timer=timer)
    assert {name: process.status for name, process in run.processes.items()} == STATUSES
    for process in run.processes.values():
        assert ground_truth(process, "name") == [("quick",)] * 8
        assert_times_are_true(process, timer)
    assert losses(run) == {("commands_without_timing", "stuck"): 3}


def test_a_forked_child_neither_repeats_nor_loses_its_parents_commands(case, timer):
    run = case("forks", timer=timer)
    assert run.output.split() == ["3", "3", "done"]  # CUDA_ERROR_NOT_INITIALIZED
    assert run.commands() == {"before": 1, "pending": 1, "after": 1}
    assert_times_are_true(run)
    assert losses(run) == {}


def test_lost_records_are_counted(case):
    run = case("loses_records", timer="cupti13")
    first, *lost, last = ground_truth(run, "name", "duration")
    expected = [first, *((name, None) for name, _ in lost), last]
    assert in_order(run.trace.device, "name", "duration") == expected
    assert losses(run) == {
        ("dropped_records", "cuda"): 2,
        ("commands_without_timing", "dropped"): 2,
        ("commands_without_timing", "untimed"): 1,
    }


def test_a_step_of_the_time_of_day_gives_no_wrong_time(case):
    run = case("steps_the_clock", timer="cupti13")
    before, _, after = ground_truth(run, "name", "duration")
    assert in_order(run.trace.device, "name", "duration") == [before, ("during", None), after]
    rows = timed_rows(run)
    assert (rows["start"] - rows["called"]).is_between(0, 60 * 10**9).all()
