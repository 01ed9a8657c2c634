"""The tracing modes, on the stand-in runtime."""

from support.modes import assert_folded, assert_timing_mode_matches


def test_timing_gives_the_default_tally(traced, workload):
    default, timing = (
        traced(workload("random"), "1", options=["-m", mode]) for mode in ("default", "timing")
    )
    assert default.trace.calls["error"].any()
    assert_timing_mode_matches(default, timing)
    assert sorted(timing.trace.device["duration"]) == sorted(each["duration"] for each in timing.executed)


def test_fruitless_queries_are_folded(traced, workload):
    run = traced(workload("polls"))
    assert run.output == "600\n"
    assert_folded(run, {"hipStreamQuery": 300, "hipEventQuery": 300})
