"""Traces of what format 2 added. Every release must open them, so they are never made again.

Expected values come from fixtures/format2/cuda.c, fixtures/format1/hip.c, and their stand-ins' ground truth;
and from fixtures/mpi/delays.c and the times that it printed.
"""

import json
import re
from collections import Counter

import pytest
from support import FIXTURES, counts, extract, messages, summed

import thapi_py

CUDA = """cuInit cuDevicePrimaryCtxRetain cuCtxSetCurrent cuModuleLoadData cuStreamCreate cuMemAlloc_v2
    cuMemcpyHtoD_v2 cuMemsetD8_v2 cuStreamBeginCapture_v2 cuMemcpyDtoHAsync_v2 cuGraphInstantiateWithFlags
    cuCtxSynchronize"""
HIP = """__hipRegisterFatBinary __hipRegisterFunction hipStreamCreate hipMalloc hipHostMalloc hipMemcpy
    hipMemsetAsync hipStreamBeginCapture hipStreamEndCapture hipGraphInstantiateWithFlags hipStreamSynchronize
    hipDeviceSynchronize"""
CALLS = {
    "cuda": Counter(
        CUDA.split(), cuModuleGetFunction=2, cuLaunchKernel=5, cuStreamEndCapture=2, cuGraphLaunch=2
    ),
    "hip": Counter(HIP.split(), hipLaunchKernel=5, hipMemcpyAsync=2, hipGraphLaunch=2, hipSetDevice=2),
}
FAILED = {"cuda": ("cuStreamEndCapture", 401), "hip": ("hipSetDevice", 101)}
TRANSFERS = {
    "cuda": [("cuMemcpyHtoD_v2(MD)", 64), ("cuMemsetD8_v2(D)", 48), *[("cuGraphLaunch(DM)", 8)] * 2],
    "hip": [
        *[("hipMemcpy(MD)", 1000), ("hipMemsetAsync(D)", 512), ("hipMemcpyAsync(DH)", 24)],
        *[("hipGraphLaunch(DH)", 8)] * 2,
    ],
}
LIBRARY = {"cuda": "/libcupti.so.13", "hip": "/librocprofiler-sdk.so"}
LOSSES = {
    "cuda": [
        "1 device command had no timing: dropped",
        "1 device record dropped by the vendor's library, so device times are too low: cuda",
    ],
    "hip": [],
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format2")
    for name in ("traces", "mpi"):
        extract(FIXTURES / "format2" / f"{name}.tar.xz", folder)
    return folder


def ground_truth(trace):
    """The name, kind and duration of all that the vendor's library had a record of."""
    lines = [json.loads(line) for line in trace.with_suffix(".jsonl").read_text().splitlines()]
    if trace.name.startswith("hip"):
        work = {each["serial"]: each for each in lines if each["record"] in ("command", "node")}
        for each in work.values():
            each["name"] += f"({each['source']}{each['destination']})"
        packets = (each for each in lines if each["record"] == "packet")
        lines = [work[each["serial"]] | {"duration": each["duration"]} for each in packets]
    return [
        (
            "saxpy" if each["kind"] == "kernel" else re.sub(r"(?<=\(.)2", "", each["name"]),
            each["kind"],
            each["duration"],
        )
        for each in lines
        if "duration" in each and each["name"] != "dropped"
    ]


@pytest.mark.parametrize("api", CALLS)
def test_tables(traces, read, api):
    trace = read(traces / f"{api}-default")
    assert Counter(trace.calls["name"]) == CALLS[api] + Counter(solve=1)
    assert trace.calls.filter("error")["name", "result"].rows() == [FAILED[api]]
    timed = trace.device.drop_nulls("duration").sort("call", "start")
    assert timed["name", "kind", "duration"].rows() == ground_truth(trace.folder)
    assert trace.device.height - timed.height == (api == "cuda")
    assert timed["device"].n_unique() == {"cuda": 1, "hip": 2}[api]
    in_region = timed.filter(region="solve")["raw_name", "geometry"]
    assert in_region.rows() == [("_Z5saxpyPf", "{4,2,1}, {32,1,1}")] * 3
    launches = trace.calls.filter(trace.calls["name"].str.ends_with("GraphLaunch"))["id"]
    assert [timed.filter(call=each)["kind"].to_list() for each in launches] == [["kernel", "copy"]] * 2
    assert trace.traffic["name", "bytes"].rows() == TRANSFERS[api]


@pytest.mark.parametrize("form", ["default", "summary"])
@pytest.mark.parametrize("api", CALLS)
def test_tally_and_timer(traces, replay, api, form):
    trace = traces / f"{api}-{form}"
    done = replay("-j", trace)
    tally, executed = json.loads(done.stdout), ground_truth(trace)
    assert counts(tally["host"]["1"]) == CALLS[api]
    assert counts(tally["host"]["5"]) == {"solve": 1}
    assert counts(tally["device"]) == Counter(name for name, *_ in executed)
    assert counts(tally["device"], "time") == summed(executed)
    assert counts(tally["traffic"]["1"], "time") == summed(TRANSFERS[api])
    assert messages(done.stderr) == LOSSES[api]
    [(backend, timer, library)] = thapi_py.open(trace).timers["backend", "timer", "detail"].rows()
    assert (backend, timer) == (api, "activity") and library.endswith(LIBRARY[api])


def test_mpi_messages(traces):
    messages = thapi_py.open(traces / "mpi-default").messages.drop_nulls()
    pairs = [(0, 1), (0, 3), (1, 0), (1, 2), (2, 0)]
    assert sorted(messages["source", "destination", "bytes"].rows()) == [(*each, 4) for each in pairs]


@pytest.mark.parametrize("form", ["default", "summary"])
def test_mpi_bytes_and_blame(traces, replay, form):
    tally = json.loads(replay("-j", "--by-rank", traces / f"mpi-{form}").stdout)
    assert (tally["traffic"]["3"]["sent"], tally["traffic"]["3"]["received"]) == (20, 20)
    lines = map(str.split, (traces / f"mpi-{form}.txt").read_text().splitlines())
    posted = {(step, int(rank)): int(time) for step, rank, time in lines}
    blamed = {each["rank"]: each for each in tally["blame"]["ranks"]}
    for step, late, waiting, kind in (("halo", 2, 0, "late_sender"), ("receiver", 3, 0, "late_receiver")):
        assert blamed[late][kind] == pytest.approx(posted[step, late] - posted[step, waiting], abs=2_000_000)
