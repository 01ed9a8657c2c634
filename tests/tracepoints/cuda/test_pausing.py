def test_the_profiler_calls_bound_the_recording(case):
    run = case("profiles_a_part", options=["--start-paused"])
    assert len(run.executed) == 4
    assert run.commands() == {"early": 2}
    assert run.calls() == {"cuLaunchKernel": 2, "cuProfilerStop": 1}
    assert run.trace.diagnostics.is_empty()
