"""What a job asks of the shared folder and the network. scripts/bench counts it for a thousand nodes."""

import ctypes
import os
import signal
import socket
import time

import pytest
from support import TIMEOUT, processes_with, wait_until
from support.jobs import Ranks, calls_by_rank, kill_at_once, only_report, patched, the_report

from thapi_py.record.job import peers
from thapi_py.record.job.peers import Answer
from thapi_py.store.job_state import SHORTEST_BEAT_SECONDS, JobState

IN_ALL_EVENTS = 0xFFF


def events_within(seconds, folders):
    """Returns inotify's record of everything that was opened, listed or changed in the folders."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as watcher:
        assert all(
            libc.inotify_add_watch(watcher.fileno(), bytes(each), IN_ALL_EVENTS) > 0 for each in folders
        )
        time.sleep(seconds)
        return watcher.read()


def test_nothing_touches_the_shared_folder_while_the_programs_run(program, mark, tmp_path):
    home = tmp_path / "thapi-traces"
    job = Ranks(program, size=8)
    for node in range(2):
        job.start(range(4 * node, 4 * node + 4), PALS_LOCAL_SIZE=4, PALS_NODEID=node)
    job.await_programs()
    wait_until(lambda: not list(home.glob(".thapi-job-*")), "all have joined")
    folders = {folder: [*names, *files] for folder, names, files in os.walk(home)}
    assert events_within(SHORTEST_BEAT_SECONDS + 1, map(os.fsencode, folders)) is None
    assert max(map(len, folders.values())) < 8
    assert only_report(job.finish()) == (0, 108, [])


@pytest.mark.quick
def test_what_a_supervisors_port_answers():
    endpoint = peers.Endpoint(is_local=True)
    token, port, rest = endpoint.address.split(" ", 2)
    assert peers.ask(endpoint.address) is Answer.SILENT
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        for noise in (b"", b"x" * 16, b"x" * 5000):
            stranger.sendto(noise, ("127.0.0.1", int(port)))
    peers.notify(f"{'0' * len(token)} {port} {rest}", 9)
    peers.notify(endpoint.address, 2)
    for _ in range(6):
        endpoint.answer(1)
    assert endpoint.alerts == 2
    endpoint._socket.close()
    assert peers.ask(endpoint.address) is Answer.DEAD


def behind_firewall(answer):
    patch = f"peers.ask = lambda _: peers.Answer.{answer}; peers.notify = peers.is_near = lambda *_: False"
    return patched(f"from thapi_py.record.job import peers; {patch}")


FIREWALLS = {
    "no route": ["unshare", "-rn"],
    "drop": behind_firewall("SILENT"),
    "reject": behind_firewall("DEAD"),
}


def one_rank_nodes(commands, tmp_path, prefix=(), options=(), timeout=6):
    job = Ranks(None, size=len(commands))
    job.prefix = lambda _: prefix
    for rank, job.program in enumerate(commands):
        variables = {"PALS_NODEID": rank, "PALS_LOCAL_SIZE": 1, "THAPI_TIMEOUT": timeout}
        job.start([rank], "--trace-output", tmp_path / "t", *options, **variables)
        assert job.processes[rank].stdout.readline() == "ready\n"
    return job


@pytest.mark.parametrize(("firewall", "early"), [("no route", []), ("drop", [0]), ("reject", [0, 1])])
def test_nodes_that_cannot_reach_each_other(firewall, early, program, mark, tmp_path):
    job = one_rank_nodes([program] * 3, tmp_path, FIREWALLS[firewall], timeout=60)
    for rank in early:
        job.processes[rank].stdin.close()
        assert job.processes[rank].wait(60) == 0
    assert only_report(job.finish())[1:] == (33, [])
    assert not JobState(tmp_path / "t").exists()


DIES = ["sh", "-c", "echo ready; read _; kill -9 $$"]


def test_a_failed_rank_is_let_go_though_another_node_is_out_of_reach(program, mark, tmp_path):
    job = one_rank_nodes([program, DIES], tmp_path, FIREWALLS["no route"])
    job.processes[1].stdin.close()
    assert job.processes[1].wait(60) == -9
    assert only_report(job.finish())[:2] == (0, 10)
    assert calls_by_rank(tmp_path / "t") == {0: 10}


def test_another_node_reports_if_the_lead_falls_silent(program, mark, tmp_path):
    job = one_rank_nodes([program] * 2, tmp_path)
    frozen = processes_with("TEST_MARK", mark).keys() & processes_with("PALS_NODEID", 0).keys()
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    try:
        output, errors = job.processes.pop(1).communicate(timeout=TIMEOUT)
    finally:
        kill_at_once(frozen)
        job.finish()
    assert the_report(output)["clGetPlatformInfo"] == 11
    assert "(rank 0) did not finish recording" in errors


def failing_while(flag, *names):
    """An iprof for which these functions find the shared folder full, while that file exists."""
    return patched(f"""
import os
from thapi_py.store import job_state, staged
def failing(function):
    def call(*arguments):
        if os.path.exists({str(flag)!r}):
            raise OSError(28, "No space left on device")
        return function(*arguments)
    return call
{"; ".join(f"{name} = failing({name})" for name in names)}""")


@pytest.mark.parametrize("name", ["job_state.JobState.post", "job_state.JobState._link", "staged._overwrite"])
def test_a_shared_folder_that_is_full_when_a_rank_dies(name, program, mark, tmp_path):
    full = tmp_path / "full"
    job = one_rank_nodes([program, DIES], tmp_path, failing_while(full, name), timeout=60)
    full.touch()
    job.processes[1].stdin.close()
    time.sleep(3)
    full.unlink()
    assert job.processes[1].wait(30) == -9
    assert only_report(job.finish()) == (
        0,
        10,
        ["the trace is partial: rank 1 was killed by signal 9 (Killed)"],
    )


def test_a_summary_is_saved_where_the_raw_trace_does_not_fit(program, mark, tmp_path):
    patch = """
from thapi_py.store import staged
def refuse(folder, *_):
    if (folder / "ust").exists():
        raise OSError(28, "No space left on device")
staged._apply_umask = refuse
staged.Copy._write = lambda self, *_: refuse(self._staged)"""
    job = one_rank_nodes([program, DIES], tmp_path, patched(patch), ["--keep", "summary"], timeout=60)
    job.processes[1].stdin.close()
    job.processes[1].wait(60)
    results = job.finish()
    assert (results[0][0], only_report(results)[:2]) == (0, (0, 10))
    assert len(list((tmp_path / "t").glob("*/*.parquet"))) == 1
