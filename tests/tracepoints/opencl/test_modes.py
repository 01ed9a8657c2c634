"""The tracing modes, on PoCL."""

import pytest
from support.modes import assert_timing_mode_matches, call_events


@pytest.mark.parametrize("program", ["every_command", "failed_enqueues", "threads"])
def test_timing_gives_the_default_tally(record, workload, program):
    runs = [record(workload(program), options=["-m", mode]) for mode in ("default", "timing")]
    assert_timing_mode_matches(*runs)


def test_timing_sees_callbacks_and_the_calls_inside_them(record, workload):
    default, timing = (record(workload("callbacks"), options=["-m", mode]) for mode in ("default", "timing"))
    assert timing.calls() == default.calls()
    calls = timing.trace.calls
    outer, callback, inner = (
        calls.filter(name=name).select("start", "duration").row(0)
        for name in ("clBuildProgram", "clBuildProgram_callback", "clRetainProgram")
    )
    assert outer[0] <= callback[0] <= inner[0] <= sum(inner) <= sum(callback) <= sum(outer)


def test_minimal_is_the_default_for_opencl(record, workload):
    default, minimal = (record(workload("saxpy"), options=["-m", mode]) for mode in ("default", "minimal"))
    assert call_events(minimal) == call_events(default)
    assert minimal.commands()["saxpy"] == 100
