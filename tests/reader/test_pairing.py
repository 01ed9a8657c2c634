import pytest
from support import messages
from support.ctf_writer import TraceWriter

pytestmark = pytest.mark.quick


def enter(trace, name, **keywords):
    trace.event(f"lttng_ust_opencl:{name}_entry", **keywords)


def leave(trace, name, status=0, **keywords):
    trace.event(f"lttng_ust_opencl:{name}_exit", errcode_ret_val=status, **keywords)


def test_nested_calls_keep_their_own_starts(read):
    trace = TraceWriter()
    enter(trace, "clBuildProgram", at=100)
    enter(trace, "clBuildProgram", at=110)
    enter(trace, "clFinish", at=120)
    leave(trace, "clFinish", at=120)
    leave(trace, "clBuildProgram", at=150)
    leave(trace, "clBuildProgram", -11, at=200)
    assert read(trace).calls.select("name", "start", "duration", "depth", "result", "error").rows() == [
        ("clBuildProgram", 100, 100, 0, -11, True),
        ("clBuildProgram", 110, 40, 1, 0, False),
        ("clFinish", 120, 0, 2, 0, False),
    ]


def test_threads_interleave_and_move_between_cpus(read):
    trace = TraceWriter()
    for step, (trace.pid, trace.tid, trace.cpu) in enumerate([(1, 1, 0), (1, 2, 1), (2, 1, 0)]):
        enter(trace, "clFinish", at=10 + step)
    for step, (trace.pid, trace.tid, trace.cpu) in enumerate([(1, 2, 0), (1, 1, 1), (2, 1, 2)]):
        leave(trace, "clFinish", at=100 + 100 * step)
    assert read(trace).calls.select("pid", "tid", "duration").rows() == [(1, 1, 190), (1, 2, 89), (2, 1, 288)]


def test_halves_without_their_other_half_are_counted(read, replay):
    trace = TraceWriter()
    leave(trace, "clFlush")
    enter(trace, "clFinish", at=100)
    enter(trace, "clRetainEvent")
    leave(trace, "clFinish", at=130)
    enter(trace, "clWaitForEvents")
    tables = read(trace)
    assert tables.calls.select("name", "duration").rows() == [
        ("clFinish", 30),
        ("clRetainEvent", None),
        ("clWaitForEvents", None),
    ]
    assert messages(replay(tables.folder).stderr) == [
        "2 calls never returned: clRetainEvent (1), clWaitForEvents (1)",
        "1 call returned with no recorded start",
    ]


def test_lost_exits_do_not_pile_up_for_ever(read):
    trace = TraceWriter()
    for _ in range(300):
        enter(trace, "clFlush")
    enter(trace, "clFinish", at=5000)
    leave(trace, "clFinish", at=5007)
    tables = read(trace)
    assert tables.calls.drop_nulls("duration").select("name", "duration").rows() == [("clFinish", 7)]
    assert tables.diagnostics.rows() == [("node", "unfinished_calls", "clFlush", 300)]


def test_lost_events_and_packets_are_reported(read, replay):
    trace = TraceWriter()
    # LTTng's running total can fall to zero for a packet.
    for events, packets in [(0, 0), (1000, 0), (-1000, 0), (1200, 0), (0, 3), (-1200, 0)]:
        if events or packets:
            trace.lose(events, packets)
        enter(trace, "clFlush")
        leave(trace, "clFlush")
    tables = read(trace)
    assert tables.diagnostics.select("name", "count").rows() == [("lost_events", 1200), ("lost_packets", 3)]
    first, second = messages(replay(tables.folder).stderr)
    assert first.startswith("1,200 events lost")
    assert second.startswith("3 packets of events lost")


@pytest.mark.parametrize(("status", "error"), [(0, False), (-2, False), (-1, True), (-30, True)])
def test_which_opencl_results_are_errors(read, status, error):
    trace = TraceWriter()
    enter(trace, "clCreateContext")
    leave(trace, "clCreateContext", status)
    enter(trace, "clSVMFree")
    trace.event("lttng_ust_opencl:clSVMFree_exit")
    assert read(trace).calls.select("result", "error").rows() == [(status, error), (None, False)]
