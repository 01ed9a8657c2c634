"""Folded polls, in written traces."""

import json

import pytest
from support.ctf_writer import TraceWriter
from support.mpi_writer import _EPOCH, MS, RECEIVE, SYNCHRONOUS_SEND, Job

import thapi_py
from thapi_py.analysis.tally import TallyOptions, compute
from thapi_py.store.manifest import Manifest
from thapi_py.store.sources import discover

pytestmark = pytest.mark.quick

CUDA, SHARED, NOT_READY = "lttng_ust_cuda", "lttng_ust_thapi", 600


def fields(start, end, count, total, least, most, gap=1, gap_end=None):
    times = {"start": start, "end": end, "count": count, "total": total, "min": least, "max": most}
    return times | {"gap": gap, "gap_end": gap_end or start}


@pytest.fixture
def polled(tmp_path):
    """Two functions are polled in turn from 1000 to 2000, and the next poll succeeds."""
    trace = TraceWriter()
    trace.event(f"{SHARED}:name", at=0, name_id=1, text="")
    trace.event(f"{CUDA}:cuEventQuery_entry", at=900)
    trace.event(f"{CUDA}:cuEventQuery_exit", at=920, cuResult=NOT_READY)
    trace.event(f"{SHARED}:polling", at=1015)
    for name, values in (("Event", (1000, 1980, 30, 400, 5, 90)), ("Stream", (1020, 2000, 29, 300, 8, 11))):
        trace.event(f"{CUDA}:cu{name}Query_polls", at=2100, **fields(*values), cuResult=NOT_READY)
    trace.event(f"{SHARED}:began", at=2110, start=2010)
    trace.event(f"{CUDA}:cuEventQuery_entry", at=2120)
    trace.event(f"{CUDA}:cuEventQuery_exit", at=2130, cuResult=0)
    trace.event(f"{CUDA}:cuInit_entry", at=3000)
    trace.event(f"{CUDA}:cuInit_exit", at=3001, cuResult=0)
    trace.save(tmp_path / "polled" / "node" / "ust")
    Manifest(hosts=["node"], exit_status=0, elapsed=4000).save(tmp_path / "polled")
    return tmp_path / "polled"


def test_rows_are_laid_end_to_end_and_a_late_entry_has_its_true_start(polled, read):
    columns = ("name", "start", "duration", "count", "min_duration", "max_duration", "result", "error")
    assert read(polled).calls.select(columns).rows() == [
        ("cuEventQuery", 900, 20, 1, 20, 20, NOT_READY, False),
        ("cuEventQuery", 1000, 400, 30, 5, 90, NOT_READY, False),
        ("cuStreamQuery", 1400, 300, 29, 8, 11, NOT_READY, False),
        ("cuEventQuery", 2010, 120, 1, 120, 120, 0, False),
        ("cuInit", 3000, 1, 1, 1, 1, 0, False),
    ]


@pytest.mark.parametrize("options", [(), ("--self-time",), ("--time-range", "0:")])
def test_the_tally(options, polled, replay):
    rows = json.loads(replay("-j", *options, polled).stdout)["host"]["1"]["data"]
    del rows["Total"]
    assert {name: [row[key] for key in ("call", "time", "min", "max")] for name, row in rows.items()} == {
        "cuEventQuery": [32, 540, 5, 120],
        "cuStreamQuery": [29, 300, 8, 11],
        "cuInit": [1, 1, 1, 1],
    }


def test_only_the_polls_themselves_are_time_in_calls(polled):
    assert compute(discover([polled]), TallyOptions()).run.inside_calls == 20 + 400 + 300 + 120 + 1


@pytest.mark.parametrize(("gap", "waited"), [(60 * MS, [50 * MS]), (1000, [])])
def test_a_rank_is_to_blame_for_a_gap_in_its_polls_and_not_for_the_run(gap, waited, tmp_path):
    job = Job("aa")
    request = job.post(1, RECEIVE, 0, MS)
    job.call(1, "Iprobe", 2 * MS, 2 * MS + 100)
    job.event(1, 3 * MS, f"{SHARED}:polling")
    run = fields(_EPOCH + 2 * MS + 200, _EPOCH + 80 * MS, 900, MS, 50, 9000, gap, _EPOCH + 70 * MS)
    job.event(1, 80 * MS + 10, "lttng_ust_mpi:MPI_Iprobe_polls", **run, mpiResult=0)
    job.wait(1, [request], 80 * MS + 100, 80 * MS + 900)
    job.blocking(0, SYNCHRONOUS_SEND, 1, 20 * MS, 70 * MS + 5000)
    waits = thapi_py.open(job.save(tmp_path)).waits
    assert waits["kind", "culprit", "duration"].rows() == [("late_receiver", 1, each) for each in waited]


@pytest.mark.parametrize(("back", "is_to_blame"), [(90 * MS, False), (2000 * MS, True)])
def test_another_threads_unwritten_run_hides_an_absence_for_100_ms(back, is_to_blame, tmp_path):
    job = Job("aa")
    job.wait(1, [job.post(1, RECEIVE, 0, MS)], back, back + 9000)
    job.blocking(0, SYNCHRONOUS_SEND, 1, 20 * MS, back + 5000)
    run = fields(_EPOCH + 2 * MS + 200, _EPOCH + 95 * MS, 900, MS, 50, 9000)
    events = [(time, pid, pid, name, values) for time, pid, name, values in job._events["a"]]
    for time, name, values in (
        (2 * MS, "lttng_ust_mpi:MPI_Iprobe_entry", {}),
        (2 * MS + 100, "lttng_ust_mpi:MPI_Iprobe_exit", {"mpiResult": 0}),
        (2 * MS + 400, f"{SHARED}:polling", {}),
        (3000 * MS, "lttng_ust_mpi:MPI_Iprobe_polls", run | {"mpiResult": 0}),
    ):
        events.append((time, 101, 999, name, values))
    trace = TraceWriter("a")
    for time, trace.pid, trace.tid, name, values in sorted(events, key=lambda each: each[0]):
        trace.event(name, at=_EPOCH + time, **values)
    trace.save(tmp_path / "a" / "ust")
    assert thapi_py.open(tmp_path).waits["culprit"].to_list() == [1] * is_to_blame
