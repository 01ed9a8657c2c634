"""The tracing modes, on the stand-in driver."""

import pytest
from support.modes import assert_folded, assert_readers_agree, assert_timing_mode_matches


@pytest.mark.parametrize("kind", ["regular", "immediate"])
def test_timing_gives_the_default_tally(traced, workload, kind):
    command = workload("every_command"), kind, "0"
    default, timing = (traced(*command, options=["-m", mode]) for mode in ("default", "timing"))
    assert_timing_mode_matches(default, timing)
    timing.ground_truth.assert_agrees(timing.trace)


def test_minimal_keeps_the_device_work_and_few_calls(traced, script):
    work = "kernel l k; fill l d 8; close l; execute q l; sync q; execute q l; sync q"
    run = traced(*script("function k; memory d D 8; queue q; regular l", work), options=["-m", "minimal"])
    assert run.commands() == {"k": 2, "zeMemoryFill(D)": 2}
    run.ground_truth.assert_agrees(run.trace)
    assert run.calls() == {
        "zeModuleCreate": 1,
        "zeKernelCreate": 1,
        "zeMemAllocDevice": 1,
        "zeCommandListCreate": 1,
        "zeCommandListAppendLaunchKernel": 1,
        "zeCommandListAppendMemoryFill": 1,
        "zeCommandQueueExecuteCommandLists": 2,
    }
    assert_readers_agree(run)


def test_only_waits_without_a_timeout_are_folded(traced, workload):
    run = traced(workload("polls"))
    assert run.output == "1205\n"
    names = ("zeCommandListHostSynchronize", "zeCommandQueueSynchronize", "zeFenceHostSynchronize")
    assert_folded(run, dict.fromkeys(names, 300) | {"zeEventHostSynchronize": 305})
    waits = run.trace.calls.filter(name="zeEventHostSynchronize").sort("start")
    assert waits["count"].tail(5).to_list() == [1] * 5
