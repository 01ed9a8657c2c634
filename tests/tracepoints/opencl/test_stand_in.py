"""What PoCL cannot do, on the stand-in driver of fixtures/opencl/stand_in/ under the real ICD loader."""

from collections import Counter

import pytest
from support import odd_names, trace_processor

START_DELAY = 500  # as in stand_in.h


@pytest.fixture
def stand_in(build, tmp_path):
    """The environment in which the loader finds that many stand-ins, and no other driver."""

    def environment(callbacks="prompt", vendors=1):
        folder = tmp_path / "vendors"
        folder.mkdir()
        for number in range(1, vendors + 1):
            driver = build("opencl/stand_in/driver.c", "-shared", "-fPIC", f"-DVENDOR={number}")
            (folder / f"{number}.icd").write_text(f"{driver}\n")
        return {"OCL_ICD_VENDORS": str(folder), "STAND_IN_CALLBACKS": callbacks}

    return environment


def durations(run):
    return run.trace.device.sort("call")["duration"].to_list()


def test_usm(record_unchanged, workload, stand_in):
    run = record_unchanged(workload("stand_in/usm"), env=stand_in())
    assert run.trace.traffic.select("name", "bytes", "source", "destination").rows() == [
        ("clEnqueueMemcpyINTEL", 101, "pageable", "host"),
        ("clEnqueueMemcpyINTEL", 102, "host", "device"),
        ("clEnqueueMemcpyINTEL", 103, "device", "shared"),
        ("clEnqueueMemcpyINTEL", 1, "shared", "pageable"),
        ("clEnqueueMemFillINTEL", 104, None, "device"),
        ("clEnqueueMemsetINTEL", 105, None, "host"),
        ("clEnqueueMigrateMemINTEL", 106, None, None),
        ("clEnqueueMemcpyINTEL", 108, "pageable", "host"),  # from a block that was freed
    ]
    assert durations(run) == [101, 102, 103, 1, 104, 105, 106, 107, 108]
    joined = run.trace.device.join(run.trace.calls, left_on="call", right_on="id")
    assert (joined["start"] - joined["start_right"]).to_list() == [START_DELAY] * 9


@pytest.mark.parametrize("callbacks", ["prompt", "late", "never", "refused"])
def test_each_command_is_timed_once_and_its_event_released(record, workload, stand_in, callbacks):
    run = record(workload("stand_in/endings"), "release", env=stand_in(callbacks))
    assert run.output == "0 live events\n"
    assert durations(run) == [100, 200, 300]
    assert run.trace.diagnostics.is_empty()


@pytest.mark.parametrize("ending", ["finish", "wait", "block", "poll", "return"])
def test_what_the_program_saw_finish_is_timed_without_callbacks(record, workload, stand_in, ending):
    run = record(workload("stand_in/endings"), ending, env=stand_in("never"))
    assert durations(run) == [100, 200, 300]


def test_callbacks_time_what_the_program_never_waited_for(record, workload, stand_in):
    run = record(workload("stand_in/endings"), "flush", env=stand_in())
    assert durations(run) == [100, 200, 300]


@pytest.mark.parametrize("callbacks", ["prompt", "never"])
def test_a_command_that_fails_on_the_device(record, workload, stand_in, callbacks):
    run = record(workload("stand_in/device_failure"), env=stand_in(callbacks))
    rows = run.trace.device.sort("call").select("duration", "error").rows()
    assert rows == [(100, False), (None, True), (300, False)]
    row = run.tally["device"]["data"]["clEnqueueMemcpyINTEL"]
    assert (row["call"], row["error"], row["time"]) == (3, 1, 400)


def test_each_vendor_gets_its_own_calls_and_unknown_functions_pass(record_unchanged, workload, stand_in):
    run = record_unchanged(workload("stand_in/two_vendors"), env=stand_in(vendors=2))
    assert sorted(run.output.splitlines()) == [
        f"vendor {number}, stable address 1, missing function 1" for number in (1, 2)
    ]
    assert sorted(durations(run)) == [100, 200]
    assert run.trace.device["device"].n_unique() == 2
    assert "clVendorSTANDIN" not in run.calls()


def test_profiling_switched_after_the_queue_is_made(record_unchanged, workload, stand_in):
    run = record_unchanged(workload("stand_in/switched_profiling"), env=stand_in())
    assert run.calls()["clSetCommandQueueProperty"] == 4
    assert durations(run) == [100, 101, 102, 103]


def test_commands_pending_at_a_fork_stay_the_parents(record, workload, stand_in):
    run = record(workload("stand_in/fork_with_backlog"), env=stand_in())
    parent, child = map(int, run.output.split())
    rows = run.trace.device.sort("duration").select("pid", "duration").rows()
    assert rows == [(parent, 100)] * 3 + [(child, 200)] * 2
    assert run.trace.diagnostics.rows() == []


def test_odd_names_in_every_view(record, iprof, replay, in_process, workload, stand_in, tmp_path):
    run = record(workload("stand_in/names"), *odd_names.ARGUMENTS, env=stand_in())
    odd_names.assert_apart_and_harmless(run, iprof)
    odd_names.assert_harmless(iprof("-k", "-e", "-r", run.folder).stdout)
    odd_names.assert_harmless(in_process("query", run.folder, "select name from device").out)
    odd_names.assert_harmless(in_process("diff", run.folder, run.folder).out)
    in_process("report", run.folder, "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert r"\x1b[2J" in page and "\x1b" not in page
    replay("-l", tmp_path / "timeline", run.folder)
    names = Counter(each.name for each in trace_processor.load(tmp_path / "timeline").slices)
    assert {name: names[name] for name in odd_names.LAUNCHES} == odd_names.LAUNCHES
