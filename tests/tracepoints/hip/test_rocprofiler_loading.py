"""How we become a tool of rocprofiler-sdk, and how the program's own tools fare."""

import shutil

import pytest
from support import messages
from support.rocm_stand_in import HSA, SDK


@pytest.fixture
def situations(traced, workload):
    """Runs fixtures/hip/steps.c once for each situation, in one trace. It must print what it does untraced.

    A situation is its variables, its steps, what it prints, its timer, and how the timer's detail begins.
    """

    def run(*rows, **keywords):
        script = " && ".join(f"{variables} {workload('steps')} {steps}" for variables, steps, *_ in rows)
        done = traced("sh", "-c", script, unchanged=True, sdk=1, **keywords)
        assert done.output == "".join(row[2] for row in rows)
        timers = done.trace.timers["timer", "detail"].rows()
        for (timer, detail), (variables, steps, _, wanted, beginning) in zip(timers, rows, strict=True):
            assert (timer, detail[: len(str(beginning))]) == (wanted, str(beginning)), (variables, steps)
        assert done.trace.device.sort("start")["pid", "duration"].rows() == [
            (each["pid"], each["duration"]) for each in sorted(done.executed, key=_by_time(done))
        ]
        return done

    return run


def _by_time(run):
    pids = run.trace.timers["pid"].to_list()
    return lambda command: (pids.index(command["pid"]), command["serial"])


def test_the_sdk_is_started_only_where_it_can_be(situations, rocm_folder, tmp_path):
    damaged = shutil.copytree(rocm_folder(None), tmp_path / "damaged")
    (damaged / SDK).write_text("damaged")
    own = tmp_path / "librocprofiler-sdk-1a2b.so"  # renamed, as in a wheel: a second copy would abort
    own.write_bytes((rocm_folder(1) / SDK).read_bytes().replace(b"-sdk.so\0", b"-sdk.s1\0"))

    def events(variables, reason):
        return variables, "launch", "done\n", "events", reason

    run = situations(
        ("", "probe launch probe", "0 0\n0 0\ndone\n", "activity", rocm_folder(1) / SDK),
        ("", f"open {own} launch", "done\n", "activity", own),
        events(f"HIP_STAND_IN_HSA={rocm_folder(None) / HSA}", "rocprofiler-sdk was not found beside"),
        events(f"HIP_STAND_IN_HSA={damaged / HSA}", f"rocprofiler-sdk did not load: {damaged / SDK}"),
        events("env -u HIP_STAND_IN_HSA", "rocprofiler-sdk was not found by this runtime"),
        events("SDK_STAND_IN_FULL=1", "rocprofiler_create_buffer failed with status 29"),
        events("AMD_DIRECT_DISPATCH=0", "AMD_DIRECT_DISPATCH is off"),
    )
    assert sum("timed with events, because" in each for each in messages(run.errors)) == 5


def test_the_programs_own_tools_see_what_they_would_have(situations, build, rocm_folder):
    sdk = rocm_folder(1) / SDK
    flags = "-shared", "-fPIC", "-DSDK_MAJOR=1", str(sdk), f"-Wl,-rpath,{sdk.parent}"
    exported, forcing, older = (
        build("hip/rocm/tool.c", *flags, *own) for own in (["-DEXPORTED"], [], ["-DOLDER"])
    )
    started, saw_one = "own tool started: 0\n", "done\nown tool saw 1\n"
    disturbs = "rocprofiler-sdk would disturb the"
    situations(
        # As rocprofv3 names its tool, and as PyTorch's arrives after some kernels have been registered.
        (f"ROCP_TOOL_LIBRARIES={exported}", "launch", saw_one, "activity", sdk),
        ("", f"open-global {exported} launch", saw_one, "activity", sdk),
        ("", f"open {forcing} profile fork launch", started + saw_one, "activity", sdk),
        ("", f"open {exported} launch", "done\n", "events", f"{disturbs} profiler in {exported}"),
        ("", f"open {forcing} launch profile", f"{started}done\nown tool saw 0\n", "events", disturbs),
        ("", f"open-global {older} launch", "own tool loaded\ndone\n", "events", disturbs),
        (f"HSA_TOOLS_LIB={older}", "launch", "done\n", "events", f"{disturbs} tool in HSA_TOOLS_LIB"),
    )


def test_when_only_records_will_do(traced, workload):
    run = traced(workload("steps"), "launch", options=["--device-timer", "activity"])
    assert (run.events, run.trace.device["duration"].to_list()) == (0, [None])
    assert run.trace.timers["timer"].to_list() == ["none"]
