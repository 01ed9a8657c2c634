"""What a SIGKILL of every process leaves is recovered, and nothing else is ever removed."""

import errno
import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import heavy, messages, wait_until
from support.jobs import Ranks, calls_by_rank, kill_all_with, only_report, patched, the_report

import thapi_py
from thapi_py.record.supervisor import staging
from thapi_py.store import recovery, ring_files, staged
from thapi_py.store.ring_files import RingFiles

CALLS_AND_WAITS = 'echo "$THAPI_LTTNG_HOME"; "$0" "$1" </dev/null >/dev/null; echo ready; cat'
SPLIT = ["prlimit", "--fsize=4096000"]  # so that each stream is split into files
RECOVERED = "the recording did not finish, because it was killed; the calls up to then were recovered"


def calls_in(trace):
    return thapi_py.open(trace).calls.filter(name="clGetPlatformInfo").height


@pytest.fixture
def running(launch, queries):
    """Gives a run that has made its calls and waits. ``home`` has its rings."""

    def start(calls, *options, **keywords):
        run = launch(*options, "sh", "-c", CALLS_AND_WAITS, queries, str(calls), **keywords)
        run.home = Path(run.line())
        assert run.line() == "ready"
        return run

    return start


@pytest.fixture
def killed(running):
    def start(*arguments, **keywords):
        run = running(*arguments, **keywords)
        kill_all_with(run.mark)
        run.finish()
        return run

    return start


@pytest.mark.parametrize(
    ("calls", "prefix"), [(9, []), heavy(9, SPLIT), heavy(300_000, []), (300_000, SPLIT)]
)
def test_replay_recovers_and_saves_the_trace(calls, prefix, killed, iprof):
    run = killed(calls, prefix=prefix)
    for _ in range(2):
        assert messages(iprof("-r", run.trace).stderr) == [RECOVERED]
        assert calls_in(run.trace) == calls
    assert not run.home.exists() and not run.leftovers()
    tally = the_report(iprof("-j", "-r", "--reader", "babeltrace2", run.trace).stdout)
    assert tally["clGetPlatformInfo"] == calls


def test_a_later_run_recovers_the_rings_before_it_removes_them(running, iprof):
    run = running(9)
    iprof("true")
    iprof("-r", run.trace)
    assert list(run.home.glob("rings/*")), "a live run's rings were taken"
    kill_all_with(run.mark)
    run.finish()
    iprof("true")
    assert not run.home.exists()
    assert calls_in(run.trace) == 9


def test_readers_at_once(killed):
    run = killed(300_000)
    script = "import sys, thapi_py; print(thapi_py.open(sys.argv[1]).calls.height)"
    readers = [
        subprocess.Popen([sys.executable, "-c", script, run.trace], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert [each.communicate()[0] for each in readers] == [b"300001\n"] * 3


def test_a_trace_that_was_moved_or_copied(killed, tmp_path):
    run = killed(9)
    copy = shutil.copytree(run.trace, tmp_path / "copy", symlinks=True)
    assert calls_in(copy) == 9  # which must leave the staged trace to the original
    assert calls_in(run.trace.rename(tmp_path / "moved")) == 9
    assert not run.leftovers()


def test_a_trace_whose_name_a_later_run_has_taken(killed, iprof, queries, tmp_path):
    run = killed(9, "--keep", "summary")
    moved = run.trace.rename(tmp_path / "moved")
    iprof("--trace-output", run.trace, queries, "5", input="")
    assert (calls_in(moved), calls_in(run.trace)) == (9, 5)
    assert not run.leftovers()


KILLS = {
    "before the move": "staged._apply_umask = die",
    "once the folder has arrived": "staged._put_in_place = die",
    "once the link has gone": "staged._put_in_place = lambda link: die(link.unlink())",
    "once it is copied": "import shutil; "
    "staged.move = lambda source, link: die(link.unlink() or shutil.copytree(source, link))",
}


def killed_at(when):
    setup = "import os; from thapi_py.store import staged; die = lambda _: os.kill(os.getpid(), 9)"
    return patched(f"{setup}; {KILLS[when]}")


@pytest.mark.parametrize("when", KILLS)
def test_a_supervisor_that_is_killed_while_it_saves(when, launch, queries, iprof):
    run = launch("--no-analysis", queries, "100000", prefix=killed_at(when))
    assert run.finish() == 1
    iprof("true")
    assert calls_in(run.trace) == 100_000
    assert not any(each.is_symlink() or each.suffix == ".saving" for each in run.trace.iterdir())
    assert not run.leftovers()


def test_a_run_with_many_warnings_that_is_killed_while_it_saves(launch, queries, iprof):
    script = 'seq -f "warning %060g" 2000 >>"$THAPI_LTTNG_HOME/warnings"; "$0" 9'
    run = launch("--no-analysis", "sh", "-c", script, queries, prefix=killed_at("before the move"))
    assert run.finish() == 1
    said = messages(iprof("-r", run.trace).stderr)
    assert len([each for each in said if each.startswith("warning ")]) == 2000
    assert (calls_in(run.trace), run.leftovers()) == (9, [])


def test_a_supervisor_that_is_killed_while_it_summarises(launch, queries, iprof):
    die = "import os; from thapi_py.record.supervisor.recorder import Recorder as R; "
    die += "R._condense = lambda *_: os.kill(os.getpid(), 9)"
    run = launch("--keep", "summary", "sh", "-c", '"$0" 9; kill $$', queries, prefix=patched(die))
    run.finish()
    iprof("true")
    assert (calls_in(run.trace), run.leftovers()) == (9, [])


def test_a_kill_after_the_recording_has_ended_early(launch, queries, iprof, mark):
    script = """
        "$0" 9 </dev/null
        kill -9 $(cat "$THAPI_LTTNG_HOME/.lttng/lttng-sessiond.pid")
        until grep -q "daemon died" "$THAPI_LTTNG_HOME/recover-when-unlocked"; do sleep 0.1; done
        "$0" 5
    """
    run = launch("sh", "-c", script, queries)
    assert [run.line(), run.line()] == ["ready"] * 2
    kill_all_with(run.mark)
    run.finish()
    unfinished, early = messages(iprof("-r", run.trace).stderr)
    assert unfinished.endswith("its last events may be missing") and early.endswith("the LTTng daemon died")
    assert calls_in(run.trace) == 9


@pytest.mark.parametrize(("calls", "prefix"), [(10, []), heavy(100_000, []), (100_000, SPLIT)])
def test_a_job_whose_nodes_were_copied_and_then_killed(calls, prefix, queries, mark, tmp_path, iprof):
    """Rank 3 dies. The others make more calls, of which the last are only in the rings."""
    job = Ranks(
        [
            "sh",
            "-c",
            f'for n in {calls} 5; do "$0" $n </dev/null >/dev/null; echo ready; read _; done',
            queries,
        ]
    )
    job.prefix = lambda _: prefix
    job.start(range(3), "--trace-output", tmp_path / "t")
    job.await_programs()
    job.program = ["sh", "-c", "kill -9 $$"]
    assert job.start([3], "--trace-output", tmp_path / "t").processes.pop(3).communicate()[0] == ""
    hosts = [each for each in (tmp_path / "t").iterdir() if staged.origin(each)]
    assert [each.is_symlink() for each in hosts] == [False] * 2
    for each in job.processes.values():
        print(file=each.stdin, flush=True)
    job.await_programs()
    kill_all_with(mark)
    job.finish()
    assert calls_by_rank(tmp_path / "t") == dict.fromkeys(range(3), calls + 5)
    assert not any(map(staged.origin, hosts)) and not list((tmp_path / "stage").iterdir())
    assert "the calls up to then were recovered" in iprof("-r", tmp_path / "t").stderr


@pytest.mark.parametrize(("options", "prefix"), [heavy([], []), ([], SPLIT), (["--keep", "summary"], [])])
def test_a_job_that_goes_on_after_it_was_copied(options, prefix, queries, mark, tmp_path):
    job = Ranks(["sh", "-c", '"$0" 100000 </dev/null; read _; "$0" 100000', queries])
    job.prefix = lambda _: prefix
    job.start(range(3), *options).await_programs()
    job.program = ["sh", "-c", "kill -9 $$"]
    job.start([3], *options).processes.pop(3).communicate()
    said = ["the trace is partial: rank 3 was killed by signal 9 (Killed)"]
    assert only_report(job.finish()) == (0, 600_000, said)
    assert bool(list(tmp_path.glob("thapi-traces/*/*/ust"))) == (not options)


@pytest.mark.parametrize("prefix", [[], heavy(SPLIT)], ids=["whole", "split streams"])
def test_a_copy_of_rings_in_use_lacks_nothing_and_repeats_nothing(prefix, launch, queries, tmp_path):
    run = launch("sh", "-c", CALLS_AND_WAITS, queries, "3000000", prefix=prefix)
    rings = RingFiles(Path(run.line()) / ring_files.FOLDER_NAME)
    [origin] = filter(None, map(staged.origin, run.trace.iterdir()))
    copy = staged.Copy(origin, tmp_path / "copy")
    while not select.select([run.process.stdout], [], [], 0.005)[0]:
        copy.update(rings)
    copy.update(rings)
    copied = thapi_py.open(tmp_path / "copy")
    assert copied.calls.height == 3_000_001
    [only] = copied.diagnostics["detail"]
    assert only.startswith("the recording did not finish")


def test_the_fuller_of_a_copy_and_its_staged_trace_is_read(launch, queries):
    """As from a login node, with THAPI_TMPDIR on shared storage."""
    script = 'echo "$THAPI_LTTNG_HOME"; "$0" 9 </dev/null >&2; echo ready; read _; "$0" 5 </dev/null; cat'
    run = launch("sh", "-c", script, queries)
    rings = RingFiles(Path(run.line()) / ring_files.FOLDER_NAME)
    assert run.line() == "ready"
    [host] = filter(staged.origin, run.trace.iterdir())
    staged.Copy(staged.origin(host), host).update(rings)
    assert calls_in(run.trace) == 9
    print(file=run.process.stdin, flush=True)
    wait_until(lambda: calls_in(run.trace) == 14, "LTTng has flushed, and the staged trace is read")
    assert not any("missing:" in each for each in thapi_py.open(run.trace).diagnostics["detail"])


def test_the_rings_read_as_in_lttng_crash(running, tmp_path):
    run = running(1000)
    pids = run.processes()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    rings = shutil.copytree(run.home / ring_files.FOLDER_NAME, tmp_path / "rings")
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    subprocess.run(["lttng-crash", f"--extract={tmp_path / 'extracted'}", rings], check=True)
    [session] = (tmp_path / "extracted").iterdir()
    expected = {each.relative_to(session): each.read_bytes() for each in session.rglob("*channel_*")}
    ours = {
        stream: b"".join(tail.packets) for stream, tail in RingFiles(rings).tails().items() if tail.packets
    }
    assert ours == expected != {}


# ---- Homes that no other test's run can sweep


@pytest.fixture
def stale(running, tmp_path, monkeypatch):
    """A killed run whose home has been moved to ``tmp_path``."""
    run = running(9)
    with open(run.home / "recovering") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        kill_all_with(run.mark)
        run.home = Path(shutil.move(run.home, tmp_path, copy_function=copy_unless_socket))
    run.finish()
    monkeypatch.setattr(recovery, "home_parents", lambda: [str(tmp_path)])
    return run


def copy_unless_socket(source, target):
    return Path(source).is_socket() or shutil.copy2(source, target)


def test_a_sweep_spares_live_unmarked_and_copied_folders(stale, tmp_path):
    live, unmarked = (staging.private_folder(str(tmp_path)) for _ in range(2))
    recovery.hold(live)
    copy = shutil.copytree(stale.home, tmp_path / "thapi-copy", symlinks=True)
    (stale.home / "lib").symlink_to(copy)
    recovery.sweep(tmp_path)
    assert set(tmp_path.glob("thapi-*")) == {live, unmarked, copy}
    assert RingFiles(copy / "rings").positions()


def test_a_sweep_spares_a_trace_that_is_staged_in_the_home(stale, tmp_path):
    stage = staging.private_folder(str(stale.home))
    (stage / "trace").touch()
    recovery.sweep(tmp_path)
    assert sorted(stale.home.rglob("*")) == [stage, stage / "trace"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_a_sweep_spares_another_users_folder(stale, tmp_path):
    for path in (stale.home, *stale.home.rglob("*")):
        os.chown(path, 4242, 4242, follow_symlinks=False)
    recovery.sweep(tmp_path)
    assert RingFiles(stale.home / "rings").positions()


def test_rings_stay_until_they_can_be_recovered(stale, tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(staged, "_overwrite", full)
        recovery.sweep(tmp_path)
        recovery.recover(list(stale.trace.iterdir()))
    assert caplog.messages == [
        f"could not recover the last events from {stale.home}: No space left on device"
    ]
    assert RingFiles(stale.home / "rings").positions()
    assert calls_in(stale.trace) == 9
    assert not stale.home.exists()


def test_rings_whose_staged_trace_was_wiped_and_whose_trace_was_moved(stale, tmp_path):
    shutil.rmtree(stale.temporary)
    stale.trace = stale.trace.rename(tmp_path / "moved")
    recovery.sweep(tmp_path)
    assert calls_in(stale.trace) == 9
    assert "earlier events may be missing" in " ".join(thapi_py.open(stale.trace).diagnostics["detail"])
    assert not stale.home.exists()


def test_rings_whose_staged_trace_is_out_of_sight_for_a_while(stale, tmp_path, iprof):
    """As for a job that has a temporary folder of its own, under the same path."""
    aside = stale.temporary.rename(tmp_path / "aside")
    stale.temporary.mkdir()
    recovery.sweep(tmp_path)
    assert "earlier events may be missing" in " ".join(thapi_py.open(stale.trace).diagnostics["detail"])
    aside.rename(stale.temporary)
    assert calls_in(stale.trace) == 9
    assert messages(iprof("-r", stale.trace).stderr) == [RECOVERED]
    assert not stale.home.exists() and not stale.leftovers()


def test_rings_go_with_their_trace_but_not_when_that_is_only_unmounted(stale, tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "_ORPHAN_SECONDS", -1)
    shutil.rmtree(stale.temporary.parent)
    mark = json.loads((file := stale.home / "recover-when-unlocked").read_text())
    file.write_text(json.dumps(mark | {"root": [mark["root"][0] + 1, 0]}))
    recovery.sweep(tmp_path)
    assert RingFiles(stale.home / "rings").positions()
    file.write_text(json.dumps(mark))
    recovery.sweep(tmp_path)
    assert not stale.home.exists()
