"""Jobs with one iprof per rank. Rank N calls clGetPlatformInfo 10 + N times."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import IPROF, TIMEOUT, messages, processes_with, wait_until
from support.jobs import RANK, Ranks, calls_by_rank, kill_at_once, only_report, the_report

import thapi_py
from thapi_py.record.job import presence
from thapi_py.record.job.rendezvous import Rendezvous
from thapi_py.record.launchers import RankInfo
from thapi_py.store import job_outcome
from thapi_py.store.job_state import JobState, NodeState
from thapi_py.store.manifest import Manifest

MPICH = ["mpiexec.mpich"]
TWO_NODES = [*MPICH, "-launcher", "fork", "-hosts", "localhost,127.0.0.1"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]


def mpirun(launcher, *arguments):
    command = [*launcher, "-n", "4", IPROF, "-j", *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=TIMEOUT)


@pytest.mark.parametrize(("launcher", "nodes"), [(MPICH, 1), (OPEN_MPI, 1), (TWO_NODES, 2)])
def test_one_trace_and_one_report(launcher, nodes, program, mark, tmp_path):
    # Only rank 0 gets the launcher's stdin, and the others' may never end.
    done = mpirun(launcher, "sh", "-c", '"$@" </dev/null', "sh", *program)
    assert done.returncode == 0, done.stderr
    assert the_report(done.stdout) == {"clGetPlatformIDs": 4, "clGetPlatformInfo": 46}
    [trace] = (tmp_path / "thapi-traces").iterdir()
    assert done.stderr == f"THAPI: Trace location: {trace}\n"
    assert calls_by_rank(trace) == {0: 10, 1: 11, 2: 12, 3: 13}
    assert len(list(trace.glob("*/ust/uid/*/*/metadata"))) == nodes  # one for each daemon
    assert len(list(trace.iterdir())) == 2 + nodes
    assert not list((tmp_path / "stage").iterdir())


@pytest.mark.parametrize("launcher", [MPICH, TWO_NODES, OPEN_MPI])
def test_a_rank_is_killed_and_the_launcher_kills_the_rest(launcher, queries, mark, tmp_path, iprof):
    script = f"""
        "$0" 10 </dev/null; touch {tmp_path}/called{RANK}
        [ {RANK} = 2 ] || exec sleep 1000
        until [ $(ls {tmp_path} | grep -c called) = 4 ]; do sleep 0.05; done
        kill -9 $$"""
    done = mpirun(launcher, "bash", "-c", script, queries)
    assert done.returncode != 0
    wait_until(lambda: not processes_with("TEST_MARK", mark), "the job's processes have gone")
    replay = iprof("-j", "-r")
    assert "if the launcher cuts the report off, run `iprof -r /" in done.stderr
    # Open MPI waits only a second for the report, and Hydra not at all once a node has failed.
    for each in [done, replay] if launcher is MPICH else [replay]:
        assert the_report(each.stdout)["clGetPlatformInfo"] == 40
        assert "the trace is partial: rank 2 was killed by signal 9" in each.stderr


def test_traced_ranks_may_leave_out_the_first_of_a_node(program, mark, tmp_path):
    results = (
        Ranks(program).start(range(4), "--traced-ranks", "1,3", "--trace-output", tmp_path / "t").finish()
    )
    assert [status for status, _, _ in results.values()] == [0] * 4
    assert results[0][1:] == results[2][1:] == ("ready\n", "")
    assert only_report(results) == (1, 24, [])
    assert calls_by_rank(tmp_path / "t") == {1: 11, 3: 13}


def test_a_node_that_makes_no_call_is_no_problem(program, mark):
    job = Ranks(program).start([0, 1], "--by-rank")
    job.program = ["true"]
    assert only_report(job.start([2, 3], "--by-rank").finish()) == (0, 21, [])


def test_a_program_that_catches_sigterm_has_its_trace_saved_first(queries, mark, tmp_path):
    script = 'trap "exit 0" TERM; "$0" 3 </dev/null; while :; do sleep 0.05; done'
    job = Ranks(["sh", "-c", script, queries], size=2)
    job.start([0, 1], "--keep", "summary", "--trace-output", tmp_path / "t").await_programs()
    for each in job.processes.values():
        each.terminate()
    *report, [said] = only_report(job.finish())
    assert report == [0, 6]
    assert said.endswith("cut short: sh was sent signal 15 (Terminated), and then ended with status 0")
    [summary] = (tmp_path / "t").glob("*/*.parquet")
    # Had the folder been moved after its last entry was changed, its ctime would be the later.
    assert summary.parent.stat().st_ctime_ns == summary.parent.stat().st_mtime_ns


def test_a_rank_that_cannot_start_is_not_called_killed(program, mark, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/absent/interpreter\n")
    script.chmod(0o755)
    job = Ranks(program, size=2).start([0], "--trace-output", tmp_path / "t")
    job.program = [script]
    results = job.start([1], "--trace-output", tmp_path / "t").finish()
    assert results[1][0] in (126, 127)
    assert only_report(results) == (0, 10, [])
    assert json.loads((tmp_path / "t" / "thapi_manifest.json").read_text())["exit_status"] == results[1][0]


def test_the_others_go_on_when_a_rank_dies(program, mark):
    job = Ranks(program).start(range(4))
    job.await_programs()
    job.processes[0].kill()
    job.processes[0].wait()
    said = ["the trace is partial: rank 0 was killed together with iprof, as by the launcher"]
    assert only_report(job.finish()) == (1, 36, said)


def test_a_failed_rank_is_not_held_while_others_run(program, mark):
    job = Ranks(program).start([0, 1, 2])
    job.program = ["sh", "-c", "echo ready; exit 3"]
    job.start([3]).await_programs()
    assert job.processes[3].wait(TIMEOUT) == 3
    assert only_report(job.finish()) == (0, 33, [])


def test_a_copy_that_is_made_during_the_run_adds_nothing(program, mark, tmp_path, iprof):
    job = Ranks(program).start(range(4))
    job.await_programs()
    [trace] = (tmp_path / "thapi-traces").iterdir()
    streams = "*/ust/uid/*/*/*channel_*"
    wait_until(lambda: any(each.stat().st_size for each in trace.glob(streams)), "LTTng has written")
    copy = shutil.copytree(trace, tmp_path / "copy", ignore_dangling_symlinks=True)
    job.finish()
    for paths in ([trace, copy], [copy, trace]):
        done = iprof("-j", "-r", *paths)
        assert (the_report(done.stdout)["clGetPlatformInfo"], messages(done.stderr)) == (46, [])
        read = thapi_py.open(*paths)
        assert (read.calls.filter(name="clGetPlatformInfo").height, read.diagnostics.height) == (46, 0)


def test_a_node_that_ends_long_after_the_first_prints_the_report(program, mark, tmp_path):
    job = Ranks(program).start(range(4))
    job.await_programs()
    [manifest] = tmp_path.glob("thapi-traces/*/thapi_manifest.json")
    first_id = Manifest.load(manifest).id
    for rank in (0, 1):
        job.processes[rank].stdin.close()
    assert [job.processes[rank].wait(TIMEOUT) for rank in (0, 1)] == [0, 0]
    assert only_report(job.finish()) == (2, 46, [])
    assert Manifest.load(manifest).id == first_id != ""


@pytest.mark.parametrize("node", [0, 1])
def test_a_node_dies(node, program, mark, tmp_path, iprof):
    job = Ranks(program).start(range(4), "--trace-output", tmp_path / "t", THAPI_TIMEOUT=5)
    job.await_programs()
    doomed = processes_with("TEST_MARK", mark).keys() & processes_with("PALS_NODEID", node).keys()
    kill_at_once(doomed)
    rank, calls, said = only_report(job.finish())
    assert (rank, calls) == ((2, 25) if node == 0 else (0, 21))
    assert f"(ranks {2 * node}-{2 * node + 1}) did not finish recording" in said[0]
    assert messages(iprof("-r", tmp_path / "t").stderr) == said


@pytest.mark.parametrize(
    ("present", "absent", "calls"), [([0, 1, 2], "rank 3", 33), ([2, 3], "ranks 0-1", 25)]
)
def test_ranks_that_never_come_are_named(present, absent, calls, program, mark):
    results = Ranks(program).start(present, THAPI_TIMEOUT=5).finish()
    assert only_report(results)[1:] == (calls, [f"the trace is partial: {absent} never started under iprof"])


def test_a_job_id_that_is_used_again(program, mark, tmp_path):
    def start():
        return Ranks(program).start([2, 3, 0, 1], THAPI_JOBID="same")

    dead = start()
    dead.await_programs()
    for pid in processes_with("TEST_MARK", mark):
        os.kill(pid, signal.SIGKILL)
    dead.finish()
    running = start()
    running.await_programs()
    assert only_report(start().finish()) == (0, 46, [])
    assert only_report(running.finish()) == (0, 46, [])
    assert len(list((tmp_path / "thapi-traces").glob("thapi*"))) == 3


def rendezvous_of(rank, answers=True):
    rank_info = RankInfo("job", "job", str(rank), rank, 3, 1, is_unique=True)
    own = presence.Presence(rank_info)
    if answers:
        own.start_answering()
    return Rendezvous(own, rank_info, None, Manifest(ranks=3))


@pytest.mark.parametrize("answers", [True, False])
def test_a_late_rank_joins_the_earlier_of_a_scripts_two_runs(answers):
    first, second, late = rendezvous_of(0, answers), rendezvous_of(0), rendezvous_of(1)
    assert first.try_to_join(0)
    time.sleep(0.02)  # for the file system's clock
    assert second.try_to_join(0)
    wait_until(lambda: late.try_to_join(1), "it has joined")
    assert late._own.shared.root == first._own.shared.root


def test_a_stand_in_for_the_first_rank_creates_no_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "unmounted"))
    monkeypatch.delenv("THAPI_HOME")
    monkeypatch.setenv("THAPI_TIMEOUT", "1e-9")
    with pytest.raises(thapi_py.ThapiError, match=r"your home folder \S+ does not exist"):
        rendezvous_of(1).try_to_join(1)
    assert not (tmp_path / "unmounted").exists()


def test_one_node_says_once_who_is_awaited(monkeypatch):
    monkeypatch.setattr(presence, "DOUBT_SECONDS", 0)
    assert rendezvous_of(1).why_waiting([1]) is None
    assert "60 s for rank 0 to start" in rendezvous_of(2).why_waiting([2])
    lead = rendezvous_of(0)
    assert lead.try_to_join(0) and not lead.nobody_is_awaited()
    assert "for ranks 1-2 to start" in lead.why_waiting([0])
    assert lead.why_waiting([0]) is None


def test_sigterm_to_every_process_saves_the_trace(program, mark, tmp_path):
    job = Ranks(program).start(range(4), "--trace-output", tmp_path / "t")
    job.await_programs()
    for pid in processes_with("TEST_MARK", mark):
        os.kill(pid, signal.SIGTERM)
    results = job.finish()
    assert [status for status, _, _ in results.values()] == [-signal.SIGTERM] * 4
    said = "".join(errors for _, _, errors in results.values())
    assert "ranks 0-3 were killed by signal 15" in said
    assert "daemon died" not in said
    assert thapi_py.open(tmp_path / "t").calls["rank"].sort().to_list() == [0, 1, 2, 3]
    assert not any(each.is_symlink() for each in (tmp_path / "t").iterdir())


def test_an_output_that_exists_stops_every_rank(program, mark, tmp_path):
    (tmp_path / "t").mkdir()
    results = Ranks(program).start(range(4), "--trace-output", tmp_path / "t", THAPI_TIMEOUT=2).finish()
    for status, output, errors in results.values():
        assert (status, output) == (1, "")
        assert "exists; remove it" in errors
    assert sorted(each.name for each in tmp_path.iterdir()) == ["stage", "t"]


def test_the_trace_is_staged_where_asked(record, queries, tmp_path):
    script = 'ls "$THAPI_TMPDIR"/*/trace >/dev/null && exec "$0" 3'
    run = record("sh", "-c", script, queries, input="", env={"THAPI_TMPDIR": str(tmp_path / "a" / "b")})
    assert run.calls()["clGetPlatformInfo"] == 3
    refused = record("true", status=1, env={"THAPI_TMPDIR": os.devnull})
    assert "set THAPI_TMPDIR to a writable one" in refused.errors


def test_a_launcher_under_iprof(record, program):
    run = record(*MPICH, "-n", "4", "sh", "-c", '"$@" </dev/null', "sh", *program, input="")
    assert calls_by_rank(run.folder) == {0: 10, 1: 11, 2: 12, 3: 13}


def test_traced_ranks_that_make_no_sense(iprof):
    assert "needs a job of several ranks" in iprof("--traced-ranks", "1", "true", status=1).stderr
    job = {"PMI_RANK": "0", "PMI_SIZE": "2"}
    assert "which has ranks 0-1" in iprof("--traced-ranks", "2", "true", status=1, env=job).stderr
    assert not Path(os.environ["THAPI_HOME"], "thapi-traces").exists()


def test_the_hidden_file_goes_as_soon_as_all_ranks_have_come(program, mark, tmp_path):
    """So a SIGKILL to every process cannot leave it."""
    job = Ranks(program, size=2).start([0, 1], "--no-analysis", "--trace-output", tmp_path / "t")
    job.await_programs()
    try:
        wait_until(lambda: not list(tmp_path.glob(".thapi-job-*")), "the file has gone")
    finally:
        job.finish()


def test_a_job_that_is_ended_before_all_ranks_have_come_leaves_nothing(program, mark, tmp_path):
    job = Ranks(program, size=10**9 - 1)
    options = ("--no-analysis", "--traced-ranks", "0-999999999", "--trace-output", tmp_path / "t")
    job.start([0], *options, THAPI_TIMEOUT=TIMEOUT + 10).await_programs()
    assert len(list(tmp_path.glob(".thapi-job-*"))) == 1
    job.processes[0].send_signal(signal.SIGHUP)
    assert job.processes[0].wait(TIMEOUT) == -signal.SIGHUP
    assert "ranks 1-999999998 never started" in job.finish()[0][2]
    assert not list(tmp_path.glob(".thapi-job-*"))


def test_a_crash_a_harmless_signal_and_a_closed_stderr_do_not_end_the_wait(program, queries, mark, tmp_path):
    script = 'trap "kill -SEGV $$" USR1; "$0" 10 </dev/null; while :; do sleep 0.05; done'
    job = Ranks(["sh", "-c", f"ulimit -c 0; {script}", queries], size=2)
    options = ("--no-analysis", "--trace-output", tmp_path / "t")
    job.start([0], *options).await_programs()
    first = job.processes.pop(0)
    first.stderr.close()
    first.send_signal(signal.SIGUSR1)
    first.wait(TIMEOUT)
    time.sleep(presence.SETTLE_SECONDS)  # more than a job that is being ended would still wait
    job.program = program
    [(status, _, _)] = job.start([1], *options, THAPI_TIMEOUT=5).finish().values()
    first.communicate()
    assert status == 0
    assert calls_by_rank(tmp_path / "t") == {0: 10, 1: 11}


def test_a_retry_adds_nothing_to_the_partial_trace_of_the_first_try(program, mark, tmp_path):
    options = ("--no-analysis", "--trace-output", tmp_path / "t")
    first = Ranks(program, size=2).start([0], *options, THAPI_TIMEOUT=0.5)
    assert "rank 1 never started" in first.finish()[0][2]
    status, _, errors = Ranks(program, size=2).start([1], *options, THAPI_TIMEOUT=0.5).finish()[1]
    assert status == 1 and "exists" in errors
    assert calls_by_rank(tmp_path / "t") == {0: 10}


def test_a_status_that_stands_for_a_signal_is_told_of_any_rank(tmp_path):
    shared = JobState(tmp_path)
    (tmp_path / "thapi_job" / "nodes").mkdir(parents=True)
    shared.post("a", NodeState("a", "done", {"0": 1, "1": 137, "2": 139, "3": 137, "4": 255}))
    manifest = job_outcome.completed(Manifest(ranks=5), shared.states())
    assert manifest.exit_status == 1
    assert [each.text.removeprefix("the run may have been cut short: ") for each in manifest.problems] == [
        "ranks 1,3 ended with status 137, which stands for signal 9 (Killed)",
        "rank 2 ended with status 139, which stands for signal 11 (Segmentation fault)",
    ]


def test_a_signal_while_another_node_is_awaited_leaves_nothing(program, mark, tmp_path):
    options = ("--no-analysis", "--trace-output", tmp_path / "t")
    job = Ranks(program, size=2).start([0], *options, PALS_LOCAL_SIZE=1, THAPI_TIMEOUT=TIMEOUT + 10)
    job.await_programs()
    job.processes[0].stdin.close()
    shared = JobState(tmp_path / "t")
    wait_until(lambda: shared.state(shared.lead().node).stage == "done", "the node has saved its trace")
    job.processes[0].kill()
    wait_until(lambda: not list(tmp_path.glob(".thapi-job-*")), "the file has gone")
    job.finish()
