"""Upstream's CUDA traces: a recording, against what upstream printed, and stated events."""

import json
import struct

import pytest
from support import upstream_differences as differ
from support.ctf_writer import Single, TraceWriter


@pytest.mark.parametrize(
    ("flags", "file"),
    [
        ([], "tally.txt"),
        (["-e"], "tally_extended.txt"),
        (["-k"], "tally_kernel_verbose.txt"),
        (["-j"], "tally.json"),
    ],
)
def test_the_report_is_upstreams(reports, flags, file):
    ours, theirs = map(json.loads if "-j" in flags else differ.parse, reports("cuda_mock", flags, file))
    assert ours == theirs


class Writer(TraceWriter):
    def call(self, function, given=None, command=None, result=0, **made):
        self.event(f"lttng_ust_cuda:{function}_entry", **(given or {}))
        if command:
            self.event("lttng_ust_cuda_profiling:event_profiling", hStart=command)
        self.event(f"lttng_ust_cuda:{function}_exit", cuResult=result, **made)

    def launch(self, command, stream):
        self.call("cuLaunchKernel", {"f": 9, "hStream": stream}, command)

    def result(self, command, status=0):
        statuses = {"startStatus": 0, "stopStatus": status, "status": status}
        name = "lttng_ust_cuda_profiling:event_profiling_results"
        self.event(name, hStart=command, **statuses, milliseconds=Single(0.5))


@pytest.mark.quick
def test_commands_keep_their_device_and_thread(read):
    trace = Writer()
    trace.call("cuCtxCreate_v2", {"dev": 1}, pctx_val=100)
    trace.call("cuStreamCreate", phStream_val=50)
    trace.call("cuLibraryGetKernel", {"name_val": "scale"}, pKernel_val=8)
    trace.call("cuKernelGetFunction", {"kernel": 8}, pFunc_val=9)
    trace.call("cuDevicePrimaryCtxRetain", {"dev": 2}, pctx_val=200)
    trace.call("cuCtxPushCurrent_v2", {"ctx": 200})
    trace.launch(1, stream=0)
    trace.launch(2, stream=50)
    trace.call("cuCtxPopCurrent_v2", pctx_val=200)
    trace.launch(3, stream=0)
    trace.launch(4, stream=0)
    trace.tid = 7
    for command, status in [(1, 0), (2, 600), (3, 700)]:
        trace.result(command, status)
    assert read(trace).device.sort("call")["name", "tid", "device", "duration", "error"].rows() == [
        ("scale", 1, 2, 500_000, False),
        ("scale", 1, 1, None, False),
        ("scale", 1, 1, None, True),
        ("scale", 1, 1, None, False),
    ]


def test_a_device_has_the_name_that_the_program_asked_for(in_process, tmp_path):
    trace = Writer("node")
    for ordinal in (1, 2):
        trace.call("cuDeviceGetName", {"dev": ordinal}, name_val=f"Card {ordinal}")
    trace.call("cuCtxCreate_v2", {"dev": 1}, pctx_val=100)
    trace.launch(1, stream=0)
    trace.result(1)
    assert "\nCard 1 on node: busy 500.00us" in in_process("advise", trace.save(tmp_path / "trace")).out


def test_traffic_of_structs_and_failures(read):
    trace = Writer()
    trace.call("cuMemcpy2DAsync_v2", {"pCopy_val": struct.pack("<112x2Q", 3, 5)})
    trace.call("cuMemcpy3DPeer", {"pCopy_val": struct.pack("<176x3Q", 3, 5, 7)})
    trace.call("cuMemcpy3D_v2", {"pCopy_val": bytes(200)})
    trace.call("cuMemcpy", {"ByteCount": 8}, result=1)
    tables = read(trace)
    assert sorted(tables.traffic["name", "bytes"].rows()) == [
        ("cuMemcpy2DAsync_v2", 15),
        ("cuMemcpy3DPeer", 105),
    ]
    assert tables.diagnostics["name", "count"].rows() == [("transfers_without_size", 1)]
