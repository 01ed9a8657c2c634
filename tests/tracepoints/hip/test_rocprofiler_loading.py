"""How we become a tool of rocprofiler-sdk, and how the program's own tools fare."""

import shutil

import pytest
from rocm_stand_in import HSA, SDK
from support import messages


@pytest.fixture
def steps(traced, workload):
    """Runs fixtures/hip/steps.c, which must print what it does untraced, and gives the run and its timer."""

    def run(*words, **keywords):
        done = traced(workload("steps"), *map(str, words), unchanged=True, **keywords)
        assert done.trace.device["duration"].to_list() == [each["duration"] for each in done.executed]
        ((done.timer, done.detail),) = done.trace.timers["timer", "detail"].rows()
        assert bool(done.events) == (done.timer == "events")
        return done

    return run


@pytest.fixture
def tool(build, rocm_folder):
    """Builds fixtures/hip/rocm/tool.c."""
    sdk = (str(rocm_folder(1) / SDK), f"-Wl,-rpath,{rocm_folder(1)}")
    return lambda *flags: build(
        "hip/rocm/tool.c", "-shared", "-fPIC", "-DSDK_MAJOR=1", *flags, *sdk, name="libtool.so"
    )


def test_the_program_sees_neither_a_tool_nor_the_sdk(steps):
    run = steps("probe", "launch", "probe", sdk=1)
    assert (run.output.split(), run.timer) == (["0", "0", "0", "0", "done"], "activity")


def test_without_the_sdk_nothing_aborts(steps, rocm_folder):
    run = steps("launch", hsa=rocm_folder(None) / HSA)
    (message,) = messages(run.errors)
    assert message.startswith("HIP commands were timed with events, because rocprofiler-sdk was not found")


def test_nor_with_an_sdk_that_does_not_load(steps, rocm_folder, tmp_path):
    folder = shutil.copytree(rocm_folder(None), tmp_path / "rocm")
    (folder / SDK).write_text("damaged")
    assert steps("launch", hsa=folder / HSA).detail.startswith(
        f"rocprofiler-sdk did not load: {folder / SDK}"
    )


def test_the_copy_that_the_program_loaded_is_the_only_one(steps, rocm_folder, tmp_path):
    own = tmp_path / "librocprofiler-sdk-1a2b.so"  # as in a wheel
    own.write_bytes((rocm_folder(1) / SDK).read_bytes().replace(b"-sdk.so\0", b"-sdk.s1\0"))
    assert steps("open", own, "launch", sdk=0).detail == str(own)


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"options": ["--device-timer", "events"]}, "--device-timer is events"),
        ({"env": {"SDK_STAND_IN_FULL": "1"}}, "rocprofiler_create_buffer failed with status 19"),
        ({"env": {"AMD_DIRECT_DISPATCH": "0"}}, "AMD_DIRECT_DISPATCH is off"),
    ],
)
def test_reasons_for_events(steps, keywords, reason):
    assert steps("launch", sdk=1, **keywords).detail.startswith(reason)


def test_when_only_records_will_do(traced, workload):
    run = traced(workload("steps"), "launch", options=["--device-timer", "activity"])
    assert (run.events, run.trace.device["duration"].to_list()) == (0, [None])
    assert run.trace.timers["timer"].to_list() == ["none"]


def test_beside_a_tool_in_the_variable(steps, tool):
    """As rocprofv3 names its own."""
    run = steps("launch", "launch", sdk=1, env={"ROCP_TOOL_LIBRARIES": tool("-DEXPORTED")})
    assert "own tool saw 2" in run.output
    assert run.timer == "activity"


def test_beside_a_tool_that_is_loaded_after_the_kernels_were_registered(steps, tool):
    """As PyTorch's is."""
    run = steps("open-global", tool("-DEXPORTED"), "launch", sdk=1)
    assert "own tool saw 1" in run.output
    assert run.timer == "activity"


def test_a_tool_that_would_have_slept_is_not_woken(steps, tool):
    run = steps("open", tool("-DEXPORTED"), "launch", sdk=1)
    assert (run.output, run.timer) == ("done\n", "events")


def test_beside_a_tool_that_starts_the_sdk_before_a_fork(steps, tool):
    run = steps("open", tool(), "profile", "fork", "launch", sdk=1)
    assert run.output == "own tool started: 0\ndone\nown tool saw 1\n"
    assert run.timer == "activity"


def test_a_tool_that_may_yet_start_the_sdk_wins(steps, tool):
    run = steps("open", tool(), "launch", "profile", sdk=1)
    assert "own tool started: 0" in run.output
    assert run.detail == f"rocprofiler-sdk would disturb the profiler in {tool()}"


def test_so_does_a_tool_of_the_older_kind(steps, tool):
    run = steps("open-global", tool("-DOLDER"), "launch", sdk=1)
    assert "own tool loaded" in run.output
    assert run.timer == "events"
