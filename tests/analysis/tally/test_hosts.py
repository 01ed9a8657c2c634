"""Summaries, --by-rank and Dask, on a written job: rank R calls clFinish R times, for 100 ns each."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from support import counts, messages
from support.ctf_writer import TraceWriter

import thapi_py
from thapi_py.analysis.tally import TallyOptions, compute
from thapi_py.ingest import save_summary, summaries
from thapi_py.store.folders import SAMPLES_NAME, SUMMARY_NAME
from thapi_py.store.job_state import JobState, NodeState
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.store.sources import discover


def write_job(root, nodes):
    for node in range(nodes):
        trace = TraceWriter(f"node{node}")
        trace.event("lttng_ust_thapi:name", name_id=1, text="")
        for rank in (2 * node, 2 * node + 1):
            trace.pid = trace.tid = 100 + rank % 2
            trace.event("lttng_ust_thapi:rank", rank=rank)
            for name, duration in [("clFlush", 50 if rank == 1 else 10), *[("clFinish", 100)] * rank]:
                trace.event(f"lttng_ust_opencl:{name}_entry")
                trace.event(f"lttng_ust_opencl:{name}_exit", at=trace.now + duration, errcode_ret_val=0)
        trace.event("lttng_ust_opencl:clWaitForEvents_entry")
        trace.save(root / f"node{node}" / "ust")
    Manifest(hosts=[f"node{node}" for node in range(nodes)], ranks=2 * nodes).save(root)
    return root


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job", 2)


def summarise(root, keep_raw):
    for host in root.glob("node*"):
        save_summary(host)
        if not keep_raw:
            shutil.rmtree(host / "ust")


@pytest.mark.quick
def test_by_rank(job, replay):
    rows = json.loads(replay("-j", "--by-rank", job).stdout)["host"]["1"]["data"]
    assert {name: row["by_rank"] for name, row in rows.items()} == {
        "clFinish": {"ranks": 3, "min": 0, "mean": 150, "max": 300, "slowest": 3},
        "clFlush": {"ranks": 4, "min": 10, "mean": 20, "max": 50, "slowest": 1},
        "Total": {"ranks": 4, "min": 10, "mean": 170, "max": 310, "slowest": 3},
    }
    lines = replay("--by-rank", job).stdout.splitlines()
    assert lines[0] == "BACKEND_OPENCL | 2 Hostnames | 4 Processes | 4 Threads | "
    assert [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines[2:4]] == [
        ["Calls", "Ranks", "Rank min", "Rank mean", "Rank max", "Slowest"],
        ["6", "3", "0ns", "150.00ns", "300ns", "3"],
    ]


@pytest.mark.parametrize(
    ("described", "least", "mean"),
    [
        ({"ranks": 8}, 0, 10),
        ({"ranks": 8, "traced_ranks": "0-4"}, 0, 16),
        ({"ranks": 8, "problems": [Problem(Code.PARTIAL, "in any words")]}, 10, 20),
    ],
)
def test_by_rank_counts_a_rank_that_made_no_call(described, least, mean, job, replay):
    Manifest(hosts=["node0", "node1"], **described).save(job)
    rows = json.loads(replay("-j", "--by-rank", job).stdout)["host"]["1"]["data"]
    assert rows["clFlush"]["by_rank"] == {"ranks": 4, "min": least, "mean": mean, "max": 50, "slowest": 1}


def test_a_replay_waits_for_a_node_that_is_saving(job, tmp_path):
    nodes = JobState(job)
    nodes.create()
    nodes.post("a", NodeState("node0", "done", {"0": 0, "1": 0}))
    nodes.post("b", NodeState("node1", "saving", {"2": 0, "3": 0}))
    (job / "node1").rename(tmp_path / "moving")

    def finish():
        (tmp_path / "moving").rename(job / "node1")
        nodes.post("b", NodeState("node1", "done", {"2": 0, "3": 0}))

    threading.Timer(0.3, finish).start()
    files = discover([job])
    assert (len(files.sources), files.problems) == (2, [])


@pytest.mark.parametrize("is_link", [True, False], ids=["still staged", "copied"])
@pytest.mark.parametrize("began", [False, True])
def test_a_node_that_died_before_its_metadata_was_whole(job, replay, tmp_path, began, is_link):
    nodes = JobState(job)
    nodes.create()
    nodes.post("a", NodeState("node0", "done", {"0": 0, "1": 0}))
    nodes.post("b", NodeState("node1", "running", {"2": None, "3": None}))
    dead = job / "node1"
    if is_link:
        dead.symlink_to(dead.rename(tmp_path / "staged"))
    (dead / SAMPLES_NAME).write_text('{"format": 1, "host": "node1", "clock_offset": 0}\n5\tcpu\tpower\t7\n')
    if began:
        with (dead / "ust" / "metadata").open("a") as metadata:
            metadata.write('event { name = "lttng_ust_hip:hipFree_ent')
    else:
        for file in (dead / "ust").iterdir():
            os.truncate(file, 0)
    done = replay("-j", job)
    expected = {"clFinish": 6, "clFlush": 4} if began else {"clFinish": 1, "clFlush": 2}
    assert counts(json.loads(done.stdout)["host"]["1"]) == expected
    partial, unreturned = messages(done.stderr)
    assert "node1 (ranks 2-3) did not finish recording" in partial
    assert "never returned" in unreturned
    assert thapi_py.open(job).samples["host", "value"].rows() == [("node1", 7)]


def test_many_hosts_merge_in_stages(tmp_path, monkeypatch):
    root = write_job(tmp_path, 40)
    summarise(root, keep_raw=False)
    monkeypatch.setattr(summaries, "_SUMMARIES_AT_ONCE", 1)
    [section] = compute(discover([root]), TallyOptions(by_rank=True)).sections
    assert section.counts == {"host": 40, "pid": 80, "tid": 80}
    assert section.rows[0] == ("clFinish", 3160, 0, 316_000, 100, 100, (79, 0, 3950, 7900, 79), None, None)


def test_a_summary_gives_every_tally_of_its_trace(record, build, replay, tmp_path):
    run = record(build("opencl/work_sizes.c", "-lOpenCL"))
    views = [["-j"], ["-k", "-e"], ["--by-rank", "--metadata"]]
    raw = [replay(*view, run.folder) for view in views]
    [host] = (each for each in run.folder.iterdir() if each.is_dir())
    save_summary(host)
    shutil.rmtree(host / "ust")
    assert "[{" in raw[1].stdout
    assert [replay(*view, run.folder).stdout for view in views] == [each.stdout for each in raw]


def test_keep_summary(record, build):
    run = record(build("launcher/queries.c", "-lOpenCL"), "7", options=["--keep", "summary"], input="")
    assert run.calls() == {"clGetPlatformIDs": 1, "clGetPlatformInfo": 7}
    assert [each.name for each in run.folder.glob("*/*")] == [SUMMARY_NAME]
    with pytest.raises(thapi_py.ThapiError, match=r"calls table needs the raw trace.*--keep summary"):
        _ = run.trace.calls


@pytest.mark.quick
def test_the_tally_reads_only_summaries_and_keeps_their_diagnostics(job, replay):
    expected = replay(job)
    assert messages(expected.stderr) == ["2 calls never returned: clWaitForEvents"]
    summarise(job, keep_raw=True)
    (job / "node0" / "ust" / "metadata").write_text("/* CTF 1.8 */ trace {")
    found = replay(job)
    assert (found.stdout, found.stderr) == (expected.stdout, expected.stderr)
    assert "cut short" in replay("--reader", "direct", job, status=1).stderr


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_damaged_summary(job, replay, kept):
    expected = replay(job).stdout
    summarise(job, keep_raw=True)
    file = job / "node1" / SUMMARY_NAME
    file.write_bytes(file.read_bytes()[:kept])
    assert replay(job).stdout == expected
    shutil.rmtree(job / "node1" / "ust")
    assert f"{file} is damaged" in replay(job, status=1).stderr


CLUSTER = """
import sys
from distributed import Client, LocalCluster
if __name__ == "__main__":
    settings = dict(host="127.0.0.1", dashboard_address=None, threads_per_worker=1)
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
        print(sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))
"""


def test_dask_gives_the_tally_of_one_process(tmp_path, iprof):
    root = write_job(tmp_path / "job", 5)
    save_summary(root / "node0")
    (tmp_path / "cluster.py").write_text(CLUSTER)
    command = [sys.executable, tmp_path / "cluster.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        alone, on_cluster = (iprof("--by-rank", "-r", root, *more) for more in ([], ["--scheduler", address]))
        tasks = int(cluster.communicate()[0])
    assert "10 Processes" in alone.stdout
    assert (on_cluster.stdout, on_cluster.stderr, tasks) == (alone.stdout, alone.stderr, 5)
    gone = iprof("-r", root, "--scheduler", address, status=1, env={"THAPI_TIMEOUT": "1"})
    assert f"cannot reach a Dask scheduler at {address}" in gone.stderr


# Its workers never finish a task. In the first replay it loses its worker, and in the second it dies whole.
DYING_CLUSTER = """
import asyncio, concurrent.futures, os
from distributed import Scheduler, Worker

class Stuck(concurrent.futures.Executor):
    def submit(self, *_, **__):
        return concurrent.futures.Future()

async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)

async def main():
    local = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    scheduler = await Scheduler(port=0, **local)
    for is_last in (False, True):
        worker = await Worker(scheduler.address, executor=Stuck(), **local)
        print(scheduler.address, flush=True)
        await until(lambda: worker.state.executing_count)
        if is_last:
            os._exit(0)
        await worker.close(executor_wait=False)
        await until(lambda: not scheduler.tasks)

asyncio.run(main())
"""


def test_the_tally_survives_the_last_worker_and_the_scheduler(job, iprof, replay, tmp_path):
    expected = replay(job)
    command = [sys.executable, "-c", DYING_CLUSTER]
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as cluster:
        try:
            for lost, seconds in (("last worker", "3"), ("scheduler", "60")):
                address = cluster.stdout.readline().strip()
                done = iprof("-r", job, "--scheduler", address, env={"THAPI_TIMEOUT": seconds})
                location, warning, *rest = done.stderr.splitlines()
                assert (done.stdout, [location, *rest]) == (expected.stdout, expected.stderr.splitlines())
                assert warning.startswith(f"iprof: the cluster at {address} lost its {lost}, so")
        finally:
            cluster.kill()


def test_a_port_that_is_no_scheduler(job, iprof, replay):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        done = iprof("-r", job, "--scheduler", f"127.0.0.1:{port}", status=1, env={"THAPI_TIMEOUT": "1"})
        assert messages(done.stderr)[0].startswith(f"cannot reach a Dask scheduler at 127.0.0.1:{port} (")
        port += 65536  # which a resolver takes for the same
        said = replay(job, "--scheduler", f"tcp://127.0.0.1:{port}", status=1).stderr
    assert messages(said) == [f"--scheduler: '{port}' is not a port; give a number from 1 to 65535"]
