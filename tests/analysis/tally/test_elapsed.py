"""The run's elapsed time, and how much of it was inside traced calls."""

import json
import random
import re
import sys
import time

import pytest
from support.ctf_writer import TraceWriter

from thapi_py.analysis.tally import TallyOptions, compute
from thapi_py.ingest import save_summary
from thapi_py.store.manifest import Manifest
from thapi_py.store.sources import discover


def written(folder, calls, elapsed, whole=False, **described):
    """A call is (pid, tid, name, start, end). The pids from 100 on are those of the ranks from 0 on."""
    trace, events = TraceWriter(events_per_packet=5000), []
    for pid in sorted({each[0] for each in calls if each[0] >= 100}):
        events.append((0, pid, pid, "thapi:rank", {"rank": pid - 100}))
    for pid, tid, name, start, end in calls:
        if whole:
            events.append((end, pid, tid, f"{name}_call", {"start": start}))
        else:
            events += [
                (at, pid, tid, f"{name}_{edge}", {}) for at, edge in ((start, "entry"), (end, "exit")) if at
            ]
    trace.event("lttng_ust_thapi:name", at=0, name_id=1, text="")
    for at, trace.pid, trace.tid, name, fields in sorted(events, key=lambda each: each[0]):
        trace.event(f"lttng_ust_{name}", at=at, **fields)
    trace.save(folder / "node" / "ust")
    Manifest(hosts=["node"], exit_status=0, elapsed=elapsed, cpu_time=700, **described).save(folder)
    return folder


def run_of(folder):
    return compute(discover([folder], prefer_summaries=True), TallyOptions()).run


@pytest.mark.quick
@pytest.mark.parametrize("whole", [False, True])
def test_threads_and_layers_count_once_and_openmp_not_at_all(tmp_path, replay, whole):
    calls = [
        (1, 1, "gomp:GOMP_parallel", 10, 900),
        (1, 1, "hip:hipMemcpy", 100, 200),
        (1, 1, "ze:zeEventHostSynchronize", 120, 180),
        (1, 2, "opencl:clFinish", 150, 300),
        (2, 2, "opencl:clFinish", 500, 550),
    ]
    lines = replay(written(tmp_path, calls, 1000, whole)).stdout.splitlines()
    assert lines[-1] == (
        "Elapsed: 1.00us wall time, 700ns CPU time; 250ns (25.0%) inside traced calls, 750ns (75.0%) outside"
    )


@pytest.mark.parametrize("whole", [False, True])
def test_more_calls_than_the_reader_keeps_apart(tmp_path, whole):
    chance, calls = random.Random(19), []
    for tid in (1, 2):
        now = 1
        for _ in range(9000):
            start = now + chance.randrange(1, 60)
            now = start + chance.randrange(1, 20)
            calls.append((1, tid, "opencl:clFinish", start, now))
    covered = {time for *_, start, end in calls for time in range(start, end)}
    assert run_of(written(tmp_path, calls, 10**6, whole)).inside_calls == len(covered)


def test_a_job_has_the_mean_of_its_ranks_also_in_its_summary(tmp_path):
    calls = [(100, 100, "mpi:MPI_Recv", 100, 700), (101, 101, "mpi:MPI_Send", 400, 700)]
    calls.append((1, 1, "opencl:clGetPlatformIDs", 10, 50))  # the launcher's
    raw = run_of(written(tmp_path, calls, 1000, ranks=3))
    assert raw == (1000, 700, 300, 700, 3, True)
    save_summary(tmp_path / "node")
    assert run_of(tmp_path) == raw


def test_a_call_that_never_returned_makes_it_a_bound(tmp_path, replay):
    calls = [(1, 1, "opencl:clFinish", 100, None), (1, 2, "opencl:clFlush", 300, 400)]
    text = replay(written(tmp_path, calls, 1000)).stdout
    assert "at least 300ns (30.0%) inside traced calls, at most 700ns (70.0%) outside" in text


def test_a_pause_makes_it_a_bound(tmp_path):
    assert not run_of(written(tmp_path, [(1, 1, "opencl:clFinish", 1, 2)], 10, start_paused=True)).is_whole


def test_a_trace_that_lacks_it_has_no_such_line(tmp_path, replay):
    folder = written(tmp_path, [(1, 1, "opencl:clFinish", 100, 200)], None)
    assert "Elapsed" not in replay(folder).stdout and "run" not in json.loads(replay("-j", folder).stdout)


# It prints its own wall time and CPU time, its child's included.
PROGRAM = """
import os, time
began = time.monotonic()
if not os.fork():
    while time.process_time() < 0.2: pass
    os._exit(0)
os.wait()
time.sleep(0.3)
os.write(1, f"{time.monotonic() - began} {sum(os.times()[:4])}\\n".encode())
"""


@pytest.mark.parametrize("launcher", [[], ["mpiexec.mpich", "-n", "2"]], ids=["alone", "job"])
def test_real_programs_times(record, replay, launcher):
    before = time.monotonic()
    run = record(sys.executable, "-S", "-c", PROGRAM, prefix=launcher)
    at_most = time.monotonic() - before
    walls, cpus = zip(*(map(float, line.split()) for line in run.output.splitlines()), strict=True)

    found = run.tally["run"]
    assert max(walls) <= found["elapsed"] / 1e9 < at_most
    assert found["cpu"] / 1e9 == pytest.approx(sum(cpus), abs=0.1)
    assert (found["inside_calls"], found["outside_calls"]) == (0, found["elapsed"])
    assert re.search(r"^THAPI: Elapsed: [\d.]+m?s wall time", replay("--csv", run.folder).stderr, re.M)
