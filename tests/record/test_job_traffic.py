"""What a job asks of the shared folder and the network. scripts/bench counts it for a thousand nodes."""

import ctypes
import os
import socket
import time

import pytest
from support import wait_until
from support.jobs import Ranks, calls_by_rank, only_report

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


def out_of_reach(rank):
    """Each node has a network of its own, as if a firewall dropped the datagrams."""
    return ["unshare", "-rn"]


@pytest.mark.parametrize("late", [None, 1])
def test_nodes_that_cannot_reach_each_other(late, program, mark, tmp_path):
    job = Ranks(program, size=2)
    job.prefix = out_of_reach
    for rank in range(2):
        job.start([rank], "--trace-output", tmp_path / "t", PALS_NODEID=rank, PALS_LOCAL_SIZE=1)
    job.await_programs()
    if late:
        job.processes[0].stdin.close()
        assert job.processes[0].wait(60) == 0
    assert only_report(job.finish())[1:] == (21, [])
    assert not JobState(tmp_path / "t").exists()


def test_a_failed_rank_is_let_go_though_another_node_is_out_of_reach(program, mark, tmp_path):
    job = Ranks(program, size=2)
    job.prefix = out_of_reach
    for rank, command in enumerate([program, ["sh", "-c", "echo ready; kill -9 $$"]]):
        job.program = command
        job.start(
            [rank], "--trace-output", tmp_path / "t", PALS_NODEID=rank, PALS_LOCAL_SIZE=1, THAPI_TIMEOUT=6
        )
    job.await_programs()
    assert job.processes[1].wait(60) == -9
    assert only_report(job.finish())[:2] == (0, 10)
    assert calls_by_rank(tmp_path / "t") == {0: 10}
