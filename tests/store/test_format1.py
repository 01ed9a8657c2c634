"""Traces that the first release recorded. Every later one must open them, so they are never made again.

Expected values come from fixtures/format1/program.c, what it printed, and the stand-ins that it ran on.
"""

import json
import shutil
from collections import Counter

import polars as pl
import pytest
from support import FIXTURES, counts, extract, messages

import thapi_py

ONCE = """clGetPlatformIDs clGetDeviceIDs clCreateContext clCreateCommandQueueWithProperties
    clCreateProgramWithSource clBuildProgram clCreateKernel clCreateBuffer clEnqueueWriteBuffer clFinish
    cuInit cuDevicePrimaryCtxRetain cuCtxSetCurrent cuModuleLoadData cuModuleGetFunction cuMemAlloc_v2
    cuMemcpyHtoD_v2 cuMemcpyDtoHAsync_v2 cuCtxSynchronize"""
BYTES = {"clEnqueueWriteBuffer": 4096, "cuMemcpyHtoD_v2(MD)": 1000, "cuMemcpyDtoHAsync_v2(DM)": 24}
# What the CUDA stand-in gives its nth command.
CUDA_DURATIONS = [1000 + 7919 * n % 50_000 for n in range(1, 6)]


def calls_of(rank):
    steps = rank + 2
    each_step = {
        "clEnqueueNDRangeKernel": steps,
        "clWaitForEvents": steps,
        "clGetEventProfilingInfo": 2 * steps,
    }
    return Counter(ONCE.split()) + Counter(each_step) + Counter(cuLaunchKernel=3)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    extract(FIXTURES / "format1" / "traces.tar.xz", folder)
    return folder


def printed(traces, name):
    """The rank, pid and duration of each OpenCL kernel."""
    return [tuple(map(int, line.split())) for line in (traces / f"{name}.txt").read_text().splitlines()]


@pytest.mark.quick
@pytest.mark.parametrize("name", ["default", "timing"])
def test_tables(traces, read, name):
    trace = read(traces / name)
    assert set(trace.calls["host"]) == {"node"}
    assert set(trace.diagnostics["name"]) <= {"recording_problems"}  # a note on the older stand-in GPU
    kernels = trace.device.filter(name="first").sort("rank", "start")
    assert kernels["rank", "pid", "duration"].rows() == sorted(printed(traces, name), key=lambda row: row[0])
    assert set(kernels["region"]) == {"step"}
    for rank in (0, 1):
        calls = trace.calls.filter(rank=rank)
        assert Counter(calls["name"]) == calls_of(rank) + Counter(solve=1, step=rank + 2)
        assert calls.filter("error")["name", "result"].rows() == [("clFinish", -36)]
        assert set(calls.filter(name="clWaitForEvents")["region"]) == {"solve"}
        cuda = trace.device.filter(rank=rank, backend="cuda").sort("call")
        assert cuda["kind"].to_list() == ["copy", "kernel", "kernel", "kernel", "copy"]
        assert cuda["duration"].to_list() == CUDA_DURATIONS
        assert set(cuda.filter(kind="kernel")["name", "raw_name"].rows()) == {("second", "_Z6secondPf")}
        traffic = trace.traffic.filter(rank=rank).sort("start")
        assert traffic["name", "bytes"].rows() == list(BYTES.items())
        assert traffic["source"].to_list() == ["pageable", "pageable", "device"]
        assert traffic["destination"].to_list() == ["device", "device", "pageable"]


def test_samples(traces):
    trace = thapi_py.open(traces / "default")
    lines = (traces / "default" / "node" / "thapi_samples.tsv").read_text().splitlines()
    assert trace.samples.height == len(lines) - 1
    power = trace.samples.filter(metric="pwr")
    assert set(power["device", "value"].rows()) == {("nvidia0", 250), ("nvidia1", 70.5)}
    assert trace.calls.filter(pl.col("start").is_between(*trace.samples["time"].sort()[[0, -1]])).equals(
        trace.calls
    )


@pytest.mark.parametrize("name", ["default", "timing", "summary"])
def test_tally(traces, replay, name):
    tally = json.loads(replay("-j", traces / name).stdout)
    assert counts(tally["host"]["1"]) == calls_of(0) + calls_of(1)
    assert counts(tally["host"]["5"]) == {"solve": 2, "step": 5}
    assert counts(tally["device"]) == dict.fromkeys(BYTES, 2) | {"first": 5, "second": 6}
    times = counts(tally["device"], "time")
    assert times["first"] == sum(duration for *_, duration in printed(traces, name))
    assert times["second"] == 2 * sum(CUDA_DURATIONS[1:4])
    assert counts(tally["traffic"]["1"], "time") == {copy: 2 * size for copy, size in BYTES.items()}
    power = {row["device"]: row["peak"] for row in tally.get("telemetry", []) if row["metric"] == "pwr"}
    assert power == ({} if name == "timing" else {"nvidia0": 250, "nvidia1": 70.5})


@pytest.mark.parametrize("name", ["default", "summary"])
def test_a_newer_format_is_refused(traces, replay, tmp_path, name):
    newer = shutil.copytree(traces / name, tmp_path / name)
    manifest = newer / "thapi_manifest.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"format": 3, "hosts": {"new": "shape"}})
    )
    expected = f"{newer} is in trace format 3 and this release reads up to 2; upgrade thapi-py"
    done = replay(newer, status=1)
    assert (done.stdout, messages(done.stderr)) == ("", [expected])
    with pytest.raises(thapi_py.ThapiError, match="trace format 3"):
        thapi_py.open(newer).to_arrow("calls")
    with pytest.raises(thapi_py.ThapiError, match="trace format 3"):
        thapi_py.open(newer / "node").to_arrow("calls")


def test_command_ids_and_no_timers(traces):
    trace = thapi_py.open(traces / "default")
    assert trace.device["command"].null_count() == 0
    assert trace.device.select("pid", "command").is_unique().all()
    copies = trace.traffic.join(trace.device, on=["pid", "command", "call", "name"])
    assert sorted(copies["bytes"]) == [24, 24, 1000, 1000]  # OpenCL's transfers carry no id
    assert trace.timers.is_empty()
    assert thapi_py.open(traces / "summary").timers.is_empty()
