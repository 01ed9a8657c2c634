from support import INCLUDE


def test_a_list_filled_during_a_pause_is_timed_after_it(traced, build):
    run = traced(build("ze/paused.c", INCLUDE, "-lze_loader"), options=["--start-paused"])
    assert run.commands() == {"early": 6}
    assert run.calls() == {"zeCommandQueueExecuteCommandLists": 3, "zeCommandQueueSynchronize": 3}
    assert run.trace.diagnostics.is_empty()
