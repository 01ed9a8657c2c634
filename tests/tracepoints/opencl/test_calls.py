"""Host calls and their arguments, on PoCL."""

import subprocess

import polars as pl
import pytest

SAXPY = {
    "clGetPlatformIDs": 1,
    "clGetDeviceIDs": 1,
    "clCreateContext": 1,
    "clCreateCommandQueueWithProperties": 1,
    "clCreateProgramWithSource": 1,
    "clBuildProgram": 1,
    "clCreateKernel": 1,
    "clCreateBuffer": 2,
    "clEnqueueWriteBuffer": 2,
    "clEnqueueNDRangeKernel": 100,
    "clEnqueueReadBuffer": 1,
}


@pytest.mark.parametrize(("options", "chatty"), [([], {}), (["-m", "full"], {"clSetKernelArg": 3})])
def test_the_calls_are_the_programs_and_none_of_ours(record, workload, options, chatty):
    run = record(workload("saxpy"), options=options)
    assert run.calls() == SAXPY | chatty
    assert run.commands()["saxpy"] == 100


def test_arguments_are_in_the_raw_trace(record, workload):
    run = record(workload("arguments"))
    buffer, event = run.output.split()
    lines = subprocess.check_output(["babeltrace2", run.folder], text=True).splitlines()

    def only(name):
        (line,) = (each for each in lines if f" lttng_ust_opencl:{name}: " in each)
        return line

    assert "size = 12345," in only("clCreateBuffer_entry")
    assert f"mem = 0x{buffer}," in only("clCreateBuffer_exit")
    assert 'kernel_name_val = "third"' in only("clCreateKernel_entry")
    assert "global_work_offset_vals = [ [0] = 7, [1] = 9 ]" in only("clEnqueueNDRangeKernel_entry")
    assert f"event_val = 0x{event}" in only("clEnqueueNDRangeKernel_exit")
    assert f"event_list_vals = [ [0] = 0x{event} ]" in only("clWaitForEvents_entry")
    assert "errcode_ret = 0x0" in only("clCreateSubBuffer_entry")
    assert "errcode_ret_val = -30" in only("clCreateSubBuffer_exit")


def test_callbacks_and_the_calls_inside_them(record_unchanged, workload):
    run = record_unchanged(workload("callbacks"))
    assert run.output == "built\ndestroyed\nopened 0\ncompleted 0\n"
    calls = run.trace.calls

    def stack(name):
        """The calls that were in progress on its thread when this one began, outermost first."""
        _, tid, start = calls.select("name", "tid", "start").row(by_predicate=pl.col("name") == name)
        around = calls.filter(
            pl.col("start") <= start, pl.col("start") + pl.col("duration") >= start, tid=tid
        )
        assert around["depth"].to_list() == list(range(around.height))
        return around["name"].to_list()[:-1]

    assert stack("clRetainProgram") == ["clBuildProgram", "clBuildProgram_callback"]
    assert stack("clRetainDevice") == ["clReleaseMemObject", "clSetMemObjectDestructorCallback_callback"]
    assert stack("clRetainContext") == ["clSetUserEventStatus", "clSetEventCallback_callback"]
    assert stack("clReleaseDevice") == ["clSetEventCallback_callback"]
