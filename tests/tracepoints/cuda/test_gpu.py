"""On a real NVIDIA GPU: `pytest -m gpu`."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import polars as pl
import pytest
from support import FIXTURES, in_order, losses

pytestmark = pytest.mark.gpu
PROGRAMS = FIXTURES / "cuda" / "gpu"


@pytest.fixture(params=["activity", "events"])
def timer(request):
    return request.param


@pytest.fixture
def timed(record_unchanged, timer):
    """Traces a command under each timer."""

    def run(*command):
        done = record_unchanged(*command, options=["--device-timer", timer.replace("activity", "auto")])
        assert set(done.trace.timers["timer"]) == {timer}
        return done

    return run


@pytest.fixture
def case(timed, nvcc):
    """Traces one case of fixtures/cuda/gpu/cases.cu."""
    return lambda name: timed(nvcc(PROGRAMS / "cases.cu"), name)


def require(*modules):
    for name in modules:
        if not importlib.util.find_spec(name):
            pytest.skip(f"{name} is not installed")


def assert_timed_like_cudas_events(run, rows, count):
    milliseconds = float(re.search(r"milliseconds: (\S+)", run.errors)[1])
    assert rows.height == count
    assert rows["duration"].sum() / 1e6 == pytest.approx(milliseconds, rel=0.1)
    assert losses(run) == {}


@pytest.mark.parametrize("flag", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"])
def test_an_nvcc_program(timed, nvcc, flag):
    run = timed(nvcc(PROGRAMS / "spin.cu", flag))
    assert_timed_like_cudas_events(run, run.trace.device.filter(name="spin"), 20)
    assert set(run.trace.device.filter(name="spin")["geometry"]) == {"{64,1,1}, {256,1,1}"}
    assert sorted(run.trace.traffic["source", "destination", "bytes"].rows()) == [
        ("device", "pageable", 64 * 256 * 4),
        ("pageable", "device", 64 * 256 * 4),
    ]


def test_times_agree_with_the_devices_own_clock(case):
    run = case("lasts_known_times")
    durations = [each / 1e6 for each in run.trace.device.sort("call")["duration"]]
    assert durations == pytest.approx(range(1, 11), abs=0.2)
    calls = run.trace.calls
    timed = run.trace.device.join(calls, left_on="call", right_on="id", suffix="_of_call")
    assert (timed["start"] >= timed["start_of_call"]).all()
    wait = calls.filter(pl.col("name").str.starts_with("cuCtxSynchronize")).row(-1, named=True)
    assert (timed["start"] + timed["duration"]).max() <= wait["start"] + wait["duration"]


def test_every_kind_of_memory(case):
    run = case("copies")
    assert in_order(run.trace.traffic, "source", "destination", "bytes") == [
        (None, "device", 10),
        ("pageable", "device", 11),
        ("device", "host", 12),
        ("device", "shared", 13),
        ("host", "device", 14),
        ("device", "device", 15),
        ("pageable", "device", 16),
        ("host", "device", 17 * 3),
        ("pageable", "device", 18 * 3),
        (None, "device", 19 * 3),
    ]
    assert (run.trace.device.height, losses(run)) == (10, {})


def test_captures_among_threads_that_launch(case, timer):
    run = case("captures_among_threads")
    assert run.output.split()[0] == str(8 * 2000 + 50 * 3)
    expected = (8 * 2000 + 50 * 3, None) if timer == "activity" else (8 * 2000, 50)
    assert (run.commands()["add"], run.commands().get("cuGraphLaunch"), losses(run)) == (*expected, {})


def test_threads_that_share_a_stream(case):
    durations = case("shares_a_stream").trace.device["duration"]
    assert (durations.len(), durations.sum()) == (400, pytest.approx(400 * 500_000, rel=0.05))


def test_a_graphs_traffic_follows_its_changes(case, timer):
    run = case("changes_a_graph")
    fill = ("cuGraphLaunch(D)", 4096)
    copies = [("cuGraphLaunch(D2H)", size) for size in (100_000, 200_000, 300_000, 100_000)]
    expected = [fill, copies[0], fill, copies[1], copies[2], fill, copies[3], ("cuGraphLaunch(H2D)", 400_000)]
    assert (in_order(run.trace.traffic, "raw_name", "bytes"), losses(run)) == (expected, {})
    if timer == "activity":
        kernels = run.trace.device.filter(name="wait_for")
        assert kernels["duration"].to_list() == pytest.approx([1e6] * 4, rel=0.02)
        assert set(kernels["geometry"]) == {"{2,1,1}, {3,1,1}"}
        assert sorted(kernels["call"]) == sorted(run.trace.calls.filter(name="cuGraphLaunch")["id"])[:4]


@pytest.mark.parametrize(
    "name", ["is_killed_behind_a_long_kernel", "aborts_after_a_wait", "skips_the_exit_handlers"]
)
def test_a_sudden_end_keeps_the_kernels_that_had_finished(record, nvcc, name):
    run = record(nvcc(PROGRAMS / "cases.cu"), name, status=None)
    assert run.status and set(run.trace.timers["timer"]) == {"activity"}
    assert run.trace.device.drop_nulls("duration")["name"].to_list() == ["add"] * 10


def test_a_device_reset_loses_nothing(case):
    run = case("resets")
    assert (run.commands()["add"], run.trace.device.height, losses(run)) == (3, 6, {})


def test_a_fault_stays_the_programs_to_see(case):
    run = case("faults")
    assert run.output.split()[0] == "cudaErrorIllegalAddress"
    assert in_order(run.trace.device, "name", "error") == [("add", False), ("fault", True)]


def test_a_blocking_copy_leaves_its_stream_idle(case):
    run = case("polls_after_blocking_copies")
    assert (run.trace.device.height, losses(run)) == (1000, {})


def test_pytorch_with_graphs(timed, timer):
    require("torch")
    run = timed(sys.executable, str(PROGRAMS / "graphs.py"))
    launches = run.trace.calls.filter(name="cuGraphLaunch")["id"]
    rows = run.trace.device.filter(pl.col("call").is_in(launches.implode()))
    assert_timed_like_cudas_events(run, rows, 10 * 60 if timer == "activity" else 10)


def shape(arguments):
    return "{{{},{},{}}}, {{{},{},{}}}".format(*arguments["grid"], *arguments["block"])


@pytest.mark.parametrize(
    ("name", "module"),
    [("training", "torch"), ("compiled", "triton"), ("nccl", "torch"), ("cupy", "cupy"), ("jax", "jax")],
)
def test_a_framework_agrees_with_torch_profiler(record, tmp_path, name, module):
    """Once beside that profiler, with events, and once alone, with CUPTI."""
    require("torch", module)
    account = tmp_path / "cupti.json"
    command = [sys.executable, str(PROGRAMS / "clients.py"), name]
    plain = subprocess.run(command, capture_output=True, text=True, check=True)  # and fills the caches
    beside, alone = record(*command, str(account)), record(*command)
    assert beside.output == alone.output == plain.stdout
    events = json.loads(account.read_text())["traceEvents"]
    kernels = [each["args"] for each in events if each.get("cat") == "kernel"]
    sizes = Counter(
        each["args"]["bytes"] for each in events if each.get("cat") in ("gpu_memcpy", "gpu_memset")
    )
    assert kernels and sizes
    direct = [each for each in kernels if not each.get("graph id")]
    for run, timer, expected in ((beside, "events", direct), (alone, "activity", kernels)):
        assert set(run.trace.timers["timer"]) == {timer}
        assert Counter(run.trace.device.filter(kind="kernel")["geometry"]) == Counter(map(shape, expected))
        assert (Counter(run.trace.traffic["bytes"]), losses(run)) == (sizes, {})


def test_torch_profiler_takes_over_in_the_middle(record):
    require("torch")
    command = [sys.executable, str(PROGRAMS / "own_profiler.py")]
    plain, run = subprocess.run(command, capture_output=True, text=True, check=True), record(*command)
    assert run.output == plain.stdout and run.output.split()[:2] == ["30", "30"]
    theirs, ours = (
        list(map(float, re.findall(r"microseconds: (\S+)", e))) for e in (plain.stderr, run.errors)
    )
    assert ours == pytest.approx(theirs, rel=0.1)
    assert (run.trace.timers["timer"].to_list(), losses(run)) == (["activity", "events"], {})
    assert run.commands()["cuGraphLaunch"] == 40
    assert run.trace.device.filter(pl.col("raw_name").str.contains("MulFunctor")).height == 1 + 50


def test_ncu_keeps_its_counters(record, nvcc):
    if not shutil.which("ncu"):
        pytest.skip("no ncu in PATH")
    ncu = ["ncu", "--clock-control", "none", "--metrics", "sm__ctas_launched.sum"]
    run = record(*ncu, nvcc(PROGRAMS / "cases.cu"), "lasts_known_times")
    assert re.findall(r"sm__ctas_launched.sum +block +(\d+)", run.output) == [str(n) for n in range(1, 11)]
    assert (set(run.trace.timers["timer"]), run.commands()["wait_for"]) == ({"events"}, 10)


def test_pytorchs_nvtx_ranges(record_unchanged):
    require("torch")
    run = record_unchanged(sys.executable, str(PROGRAMS / "clients.py"), "training")
    assert run.trace.calls.filter(name="step").height == 5
    assert (
        run.trace.traffic.filter(region="step", source="host")["bytes"].to_list()
        == [64 * 3 * 32 * 32 * 4] * 5
    )
