"""On a real NVIDIA GPU: `pytest -m gpu`."""

import importlib.util
import json
import re
import sys
from collections import Counter

import polars as pl
import pytest
from support import FIXTURES, in_order, losses

pytestmark = pytest.mark.gpu
PROGRAMS = FIXTURES / "cuda" / "gpu"


@pytest.fixture
def case(record_unchanged, nvcc):
    """Traces one case of fixtures/cuda/gpu/cases.cu."""
    return lambda name: record_unchanged(nvcc(PROGRAMS / "cases.cu"), name)


def require(*modules):
    for name in modules:
        if not importlib.util.find_spec(name):
            pytest.skip(f"{name} is not installed")


def assert_timed_like_cudas_events(run, prefix, count):
    rows = run.trace.device.filter(pl.col("name").str.starts_with(prefix))
    milliseconds = float(re.search(r"milliseconds: (\S+)", run.errors)[1])
    assert rows.height == count
    assert rows["duration"].sum() / 1e6 == pytest.approx(milliseconds, rel=0.1)
    assert losses(run) == {}


@pytest.mark.parametrize("flag", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"])
def test_an_nvcc_program(record_unchanged, nvcc, flag):
    run = record_unchanged(nvcc(PROGRAMS / "spin.cu", flag))
    assert_timed_like_cudas_events(run, "spin", 20)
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


def test_captures_among_threads_that_launch(case):
    run = case("captures_among_threads")
    assert run.output.split()[0] == str(8 * 2000 + 50 * 3)
    assert (run.commands()["add"], run.commands()["cuGraphLaunch"], losses(run)) == (8 * 2000, 50, {})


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


def test_pytorch_with_graphs(record_unchanged):
    require("torch")
    run = record_unchanged(sys.executable, str(PROGRAMS / "graphs.py"))
    assert_timed_like_cudas_events(run, "cuGraphLaunch", 10)
    assert any("elementwise" in name for name in run.commands())


@pytest.mark.parametrize(
    ("name", "module"),
    [("training", "torch"), ("compiled", "triton"), ("nccl", "torch"), ("cupy", "cupy"), ("jax", "jax")],
)
def test_a_framework_agrees_with_cupti(record_unchanged, tmp_path, name, module):
    require("torch", module)
    account = tmp_path / "cupti.json"
    run = record_unchanged(sys.executable, str(PROGRAMS / "clients.py"), name, str(account))
    events = json.loads(account.read_text())["traceEvents"]
    direct = [each for each in events if not each.get("args", {}).get("graph id")]

    def seen(*categories):
        return [each["args"] for each in direct if each.get("cat") in categories]

    shapes = Counter("{{{},{},{}}}, {{{},{},{}}}".format(*k["grid"], *k["block"]) for k in seen("kernel"))
    assert shapes and Counter(run.trace.device.filter(kind="kernel")["geometry"]) == shapes
    sizes = Counter(each["bytes"] for each in seen("gpu_memcpy", "gpu_memset"))
    assert sizes and Counter(run.trace.traffic["bytes"]) == sizes
    assert losses(run) == {}


def test_pytorchs_nvtx_ranges(record_unchanged):
    require("torch")
    run = record_unchanged(sys.executable, str(PROGRAMS / "clients.py"), "training")
    assert run.trace.calls.filter(name="step").height == 5
    assert (
        run.trace.traffic.filter(region="step", source="host")["bytes"].to_list()
        == [64 * 3 * 32 * 32 * 4] * 5
    )
