"""Flux and PALS, by the variables that they set. Rank N calls clGetPlatformInfo 10 + N times."""

import json
import os
import shutil
import subprocess
import time

import pytest
from support import IPROF, TIMEOUT, heavy, messages, processes_with, wait_until
from support.jobs import Ranks, calls_by_rank, only_report, patched, the_report

from thapi_py.record.job import presence
from thapi_py.store.job_state import JobState

ALL_CALLS = {0: 10, 1: 11, 2: 12, 3: 13}
NO_SIZE = {"PMI_SIZE": None}


def alone(rank):
    return NO_SIZE | {"PALS_LOCAL_SIZE": 1, "PALS_NODEID": rank}


class FluxRanks(Ranks):
    """Flux names no node, so the ranks of one machine are one node."""

    job = "a"

    def variables(self, rank):
        sizes = {"FLUX_JOB_SIZE": self.size, "PMI_SIZE": self.size, "FLUX_JOB_NNODES": 1}
        ranks = {"FLUX_TASK_RANK": rank, "FLUX_TASK_LOCAL_ID": rank, "PMI_RANK": rank}
        return sizes | ranks | {"FLUX_JOB_ID": os.environ["TEST_MARK"] + self.job}


def test_overlapping_flux_jobs(queries, mark, tmp_path):
    first, second = FluxRanks([queries, "1"], size=2), FluxRanks([queries, "100"], size=2)
    second.job = "b"
    assert first.start([0]).processes[0].stdout.readline() == "ready\n"
    second.start([1])
    time.sleep(0.5)
    second.start([0]).await_programs()
    first.start([1])
    assert [only_report(each.finish()) for each in (first, second)] == [(0, 2, []), (0, 200, [])]
    traces = sorted((tmp_path / "thapi-traces").iterdir())
    assert [calls_by_rank(each) for each in traces] == [{0: 1, 1: 1}, {0: 100, 1: 100}]


@pytest.mark.parametrize(("early", "nodes"), [heavy(0, 1), (1, 1), (0, 2), (1, 2)])
def test_no_rank_starts_fluxs_exit_timeout_before_the_report(early, nodes, program, mark):
    job = FluxRanks(program, size=2)
    if nodes == 2:
        job.prefix = lambda rank: ["unshare", "-ru", "sh", "-c", f'hostname n{rank} && exec "$@"', "sh"]
    job.start([0, 1]).await_programs()
    job.processes[early].stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        job.processes[early].wait(2 * presence.SETTLE_SECONDS + 1)
    assert only_report(job.finish()) == (0, 21, [])


SLOW_EXIT = """
import os, time
from thapi_py.record.job.node import Node
def run_and_linger(node, run=Node.run):
    run(node)
    os.closerange(0, 1024)
    time.sleep(1)
Node.run = run_and_linger
"""


def test_the_supervisor_is_gone_when_its_ranks_exit(program, mark):
    """An exiting process closes its files first, and on a busy node may then wait for a CPU."""
    job = Ranks(program, size=2)
    job.prefix = lambda _: patched(SLOW_EXIT)
    assert only_report(job.start([0, 1]).finish()) == (0, 21, [])
    assert not processes_with("TEST_MARK", mark)


def test_a_pals_node_that_is_4_s_late(program, mark, tmp_path):
    job = Ranks(["sh", "-c", '"$@" </dev/null', "sh", *program])
    # A busy machine could make the node later than the 10 s for which it is awaited.
    job.prefix = lambda _: patched("from thapi_py.record.job import presence; presence.DOUBT_SECONDS *= 1.5")
    job.start([0, 1], **NO_SIZE).await_programs()
    time.sleep(4)
    assert only_report(job.start([2, 3], **NO_SIZE).finish()) == (0, 46, [])
    [trace] = (tmp_path / "thapi-traces").iterdir()
    assert calls_by_rank(trace) == ALL_CALLS


@pytest.mark.parametrize("named", [False, True])
def test_a_pals_node_that_comes_after_the_report(named, program, mark, tmp_path, iprof):
    options = ["--trace-output", tmp_path / "thapi-traces" / "t"] if named else []
    for rank, calls in enumerate([10, 21]):
        job = Ranks(program).start([rank], *options, THAPI_TIMEOUT=1, **alone(rank))
        assert only_report(job.finish()) == (rank, calls, [])
    [trace] = (tmp_path / "thapi-traces").iterdir()
    done = iprof("-j", "-r", trace)
    assert (the_report(done.stdout)["clGetPlatformInfo"], messages(done.stderr)) == (21, [])


def test_two_late_pals_nodes_in_reverse_order(program, mark, tmp_path):
    """They leave a state that `scp -r` can copy."""
    assert only_report(Ranks(program).start([0], THAPI_TIMEOUT=1, **alone(0)).finish()) == (0, 10, [])
    [trace] = (tmp_path / "thapi-traces").iterdir()
    late = Ranks(["sh", "-c", '"$@" </dev/null', "sh", *program]).start([2], **alone(2))
    wait_until(lambda: not JobState(trace).lead().step, "rank 2's node has taken the lead")
    late.start([1], THAPI_TIMEOUT=1, **alone(1)).finish()
    assert list(trace.parent.iterdir()) == [trace]
    assert calls_by_rank(shutil.copytree(trace, tmp_path / "copy")) == {0: 10, 1: 11, 2: 12}


def test_a_node_whose_daemon_starts_after_the_timeout_joins_the_others(program, mark, tmp_path):
    job = Ranks(program, size=2).start([0], PALS_LOCAL_SIZE=1)
    job.await_programs()
    slowly = "Daemon.start = lambda *all, start=Daemon.start: time.sleep(1) or start(*all)"
    job.prefix = lambda _: patched(f"import time; from thapi_py.record.lttng.daemon import Daemon; {slowly}")
    job.start([1], THAPI_TIMEOUT=1, PALS_LOCAL_SIZE=1, PALS_NODEID=1)
    assert job.processes[1].stdout.readline() == "ready\n"
    assert len(list((tmp_path / "thapi-traces").glob("thapi*"))) == 1
    job.finish()


STALL = """
import os, time
from thapi_py.record.job import presence
from thapi_py.record.job.rendezvous import Rendezvous
presence.DOUBT_SECONDS = 1
def stalling(*arguments, look=Rendezvous.{step}):
    if not (has_joined := look(*arguments)):
        open("{folder}/stalled", "w").close()
        while not os.path.exists("{folder}/resumed"):
            time.sleep(0.01)
        arguments[0]._began -= {seconds}
    return has_joined
Rendezvous.{step} = stalling
"""


@pytest.mark.parametrize(
    ("step", "runs_again"), [("_join_reported", True), ("try_to_join", True), ("try_to_join", False)]
)
def test_a_pals_node_that_stalls_while_its_run_ends(step, runs_again, program, mark, tmp_path):
    """As on a busy file system: in the middle of its first poll for the trace, or between two polls."""
    first, late, second = Ranks(program), Ranks(program), Ranks(program)
    late.prefix = lambda _: patched(STALL.format(step=step, folder=tmp_path, seconds=0 if runs_again else 60))
    if step == "_join_reported":
        first.start([0], THAPI_TIMEOUT=1, **alone(0)).await_programs()
    late.start([1], **alone(1))
    wait_until((tmp_path / "stalled").exists, "rank 1 has polled")
    if step == "try_to_join":
        first.start([0], THAPI_TIMEOUT=1, **alone(0))
    first.finish()
    second.start([0] if runs_again else [], THAPI_TIMEOUT=1, **alone(0)).await_programs()
    (tmp_path / "resumed").touch()
    late.await_programs()
    second.finish()
    late.finish()
    traces = sorted((tmp_path / "thapi-traces").iterdir())
    assert list(map(calls_by_rank, traces)) == [{0: 10, 1: 11}] + [{0: 10}] * runs_again


def test_runs_of_a_pals_script_stay_apart(program, mark, tmp_path):
    """The first has room for rank 1, which it does not trace."""
    for options in (["--traced-ranks", "0"], [], []):
        job = Ranks(program).start([0], *options, THAPI_TIMEOUT=1, **alone(0))
        job.await_programs()
        job.start([1], *options, THAPI_TIMEOUT=1, **alone(1)).finish()
    traces = sorted((tmp_path / "thapi-traces").iterdir())
    assert list(map(calls_by_rank, traces)) == [{0: 10}, {0: 10, 1: 11}, {0: 10, 1: 11}]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_rank_that_one_run_leaves_out_comes_early_to_the_next(nodes, program, mark, tmp_path):
    def place(rank):
        return alone(rank) if nodes == 2 else NO_SIZE

    first, second = Ranks(program), Ranks(program)
    first.prefix = second.prefix = lambda _: patched(
        "from thapi_py.record.job import presence; presence.DOUBT_SECONDS = 1"
    )
    first.start([0], "--traced-ranks", "0", **place(0)).await_programs()
    second.start([1], **place(1))
    wait_until(lambda: len(list((tmp_path / "stage").iterdir())) == 2, "rank 1 has a supervisor of its own")
    time.sleep(1)  # for its first poll
    first.finish()
    second.start([0], **place(0)).finish()
    traces = sorted((tmp_path / "thapi-traces").iterdir())
    assert list(map(calls_by_rank, traces)) == [{0: 10}, {0: 10, 1: 11}]


def test_mpi_gives_the_size_that_pals_lacks(build, mark, tmp_path):
    """Hydra serves the program's MPI, and iprof sees only the variables of PALS."""
    app = build("mpi/failing.c", compiler=["mpicc.mpich"])
    script = f"""
        exec env -u PMI_SIZE -u MPI_LOCALRANKID PALS_APID={mark} PALS_RANKID=$PMI_RANK \
            PALS_NODEID=$((PMI_RANK / 2)) PALS_LOCAL_SIZE=2 "$@" env PMI_SIZE=4 {app} late0"""
    iprof = [IPROF, "--trace-output", tmp_path / "t"]
    subprocess.run(
        ["mpiexec.mpich", "-n", "4", "sh", "-c", script, "sh", *iprof], check=True, timeout=TIMEOUT
    )
    assert json.loads((tmp_path / "t" / "thapi_manifest.json").read_text())["ranks"] == 4
    assert not JobState(tmp_path / "t").exists()
