def test_the_profiler_calls_bound_the_recording(case, timer):
    run = case("profiles_a_part", timer=timer, options=["--start-paused"])
    assert len(run.executed) == 7
    assert run.commands() == {"early": 2, "cuGraphLaunch" if timer == "events" else "cuGraphLaunch(DM)": 1}
    assert run.trace.device["duration"].to_list() == [each["duration"] for each in run.executed[2:5]]
    assert run.traffic() == {"cuGraphLaunch(DM)": 8}
    assert run.calls() == {"cuLaunchKernel": 2, "cuGraphLaunch": 1, "cuProfilerStop": 1}
    assert run.trace.diagnostics.is_empty()
