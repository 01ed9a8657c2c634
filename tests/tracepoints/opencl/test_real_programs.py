"""Other people's programs, on PoCL."""

import sys

from support import FIXTURES, messages


def test_clpeak_has_all_its_kernels_and_replays_the_same(iprof, tmp_path):
    folder, report = tmp_path / "trace", tmp_path / "report"
    run = iprof("--trace-output", folder, "--analysis-output", report, "--", "clpeak", "--kernel-latency")
    rows = [[cell.strip() for cell in line.split("|")] for line in report.read_text().splitlines()]
    calls = {row[0]: row[3] for row in rows if len(row) > 3}
    assert calls["clEnqueueNDRangeKernel"] == calls["global_bandwidth_v1_local_offset"] == "20002"
    assert messages(run.stderr) == []
    assert iprof("-r", folder).stdout == report.read_text()


def test_clinfo(record_unchanged):
    # Without a limit, PoCL derives the device's memory from what is free at the moment.
    run = record_unchanged("clinfo", env={"POCL_MEMORY_LIMIT": "1"})
    assert {"clGetPlatformInfo", "clGetDeviceInfo", "clBuildProgram"} <= run.calls().keys()
    assert messages(run.errors) == []


def test_pyopencl(record_unchanged):
    run = record_unchanged(sys.executable, FIXTURES / "opencl" / "doubling.py")
    assert run.output == f"{8 * sum(range(1000))} 0\n"
    assert run.commands() == {"twice": 3, "clEnqueueWriteBuffer": 1, "clEnqueueReadBuffer": 1}
    assert run.traffic() == {"clEnqueueWriteBuffer": 4000, "clEnqueueReadBuffer": 4000}
