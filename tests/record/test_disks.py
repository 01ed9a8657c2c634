"""Disks that fill or cannot be written: real ones, mounted where only one run sees them."""

import os
import re
import shutil
import subprocess

import pytest
from support import INCLUDE, IPROF, heavy, messages
from support.jobs import patched, the_report

import thapi_py


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


@pytest.fixture
def mounted(disk):
    """The prefix of a command that has a tmpfs with these options on ``disk``."""

    def prefix(options):
        script = f'mount -t tmpfs -o {options} tmpfs "$0" && exec "$@"'
        for user in ([], ["--map-current-user", "--keep-caps"]):
            words = ["unshare", "--mount", *user, "sh", "-c", script, str(disk)]
            if (
                shutil.which("unshare")
                and not subprocess.run([*words, "true"], capture_output=True).returncode
            ):
                return words
        pytest.skip("cannot mount a tmpfs in a mount namespace here")

    return prefix


@pytest.mark.parametrize("calls", ["-2000000", heavy("2000000")])
def test_the_trace_fills_its_disk(calls, record, mounted, disk, build, tmp_path):
    """The calls take about 140 MB. In the first case no thread makes many."""
    counted = build("launcher/counted.c", "-lOpenCL", "-ldl", INCLUDE), tmp_path / "count"
    run = record(
        *counted,
        prefix=mounted(f"size={min(120, 30 + 7 * os.cpu_count())}m"),
        env={"THAPI_TMPDIR": str(disk)},
        input=calls,
        status=3,
    )
    [message] = messages(run.errors)
    assert message.startswith(
        f"the disk of {disk} was nearly full, so the run went on as under `iprof --max-size`"
    )
    assert run.calls() == {"clGetPlatformIDs": 1, "clGetPlatformInfo": 2_000_000}


def test_the_program_fills_the_disk(record, mounted, disk, queries):
    """It takes whatever room comes free, until the recording has ended."""
    script = """
        "$0" 1000
        daemon=$(cat "$THAPI_LTTNG_HOME/.lttng/lttng-sessiond.pid")
        while [ -e /proc/$daemon ]; do cat /dev/zero >>"$1/output" 2>&-; done
        echo went on
    """
    env = {"THAPI_TMPDIR": str(disk)}
    run = record("sh", "-c", script, queries, disk, prefix=mounted("size=600m"), env=env, input="")
    assert run.output == "ready\nwent on\n"
    [message] = messages(run.errors)
    assert f"the disk of {disk} was nearly full" in message
    assert run.calls() == {"clGetPlatformIDs": 1, "clGetPlatformInfo": 1000}


def test_no_room_for_the_trace_at_home(iprof, mounted, disk, queries, tmp_path):
    env = {"THAPI_HOME": str(disk), "THAPI_TMPDIR": str(tmp_path / "stage")}
    done = iprof(queries, "100000", prefix=mounted("size=1m"), env=env, input="", status=1)
    [kept] = (tmp_path / "stage").glob("*/trace")
    assert f"it is kept in {kept}" in done.stderr
    assert thapi_py.open(kept).calls.height == 100_001


def test_a_copy_that_outgrows_the_home(iprof, mounted, disk, queries, tmp_path):
    """SIGTERM starts the copies, of which the first fits. The replays come while the disk is mounted."""
    program = """
        trap "" TERM; "$0" 9; kill $PPID
        until [ ! -L "$1/t/$(hostname)" ] && [ -d "$1"/t/*/ust ]; do sleep 0.1; done
        "$0" 400000
    """
    then = f"""
        "$@" >&2
        "$1" -j -r {disk}/t
        head -c 4096 /dev/zero >{disk}/output || echo no room was left
        mount -t tmpfs tmpfs {tmp_path}/stage && "$1" -j -r {disk}/t
    """
    done = iprof(
        *("--trace-output", disk / "t", "bash", "-c", program, queries, disk),
        prefix=[*mounted("size=8m"), "sh", "-c", then, "sh"],
        env={"THAPI_TMPDIR": str(tmp_path / "stage")},
        input="",
    )
    assert "(No space left on device); it is kept in" in done.stderr
    on_its_host, elsewhere = (the_report(each)["clGetPlatformInfo"] for each in done.stdout.splitlines())
    assert 9 <= elsewhere < on_its_host == 400_009
    assert done.stderr.count("is an unfinished copy of") == 1


@pytest.mark.parametrize("is_state_refused", [False, True])
def test_an_abort_when_the_home_is_full(is_state_refused, iprof, mounted, disk, build, tmp_path):
    """Over a quota, even a file's own block may be refused."""
    app = build("mpi/failing.c", compiler=["mpicc.mpich"])
    refuse = f"""if {is_state_refused}:
        import os; from thapi_py.store.job_state import JobState; post = JobState.post
        def refuse(*words):
            if os.path.exists("{disk}/output"): raise OSError(122, "Disk quota exceeded")
            post(*words)
        JobState.post = refuse"""
    then = f"""
        timeout 60 mpiexec.mpich -n 2 "$@"; echo "status $?"
        mount -o remount,size=100m {disk} && {IPROF} -r {disk}/t >/dev/null 2>&1
        {IPROF} -j -r {disk}/t 2>{tmp_path}/later
    """
    done = iprof(
        *("-b", "mpi", "-j", "--trace-output", disk / "t"),
        *("sh", "-c", f'cat /dev/zero >>{disk}/output 2>&-; exec "$0" abort', app),
        prefix=[*mounted("size=1m"), "sh", "-c", then, "sh", *patched(refuse)],
        env={"THAPI_TMPDIR": str(tmp_path / "stage"), "THAPI_TIMEOUT": "5"},
    )
    assert re.search(r"status (7|9|255)$", done.stdout, re.MULTILINE)
    assert done.stdout.count('"MPI_Comm_size":{"call":201,') == (1 if is_state_refused else 2), done
    assert ("could not write the job's state" in done.stderr) == is_state_refused
    assert "could not move" not in (tmp_path / "later").read_text()
    assert not list((tmp_path / "stage").iterdir())


def test_read_only_home(iprof, record, mounted, disk, queries):
    keywords = {"prefix": mounted("ro"), "env": {"HOME": str(disk), "THAPI_HOME": ""}, "input": ""}
    refused = iprof(queries, status=1, **keywords)
    assert refused.stdout == ""
    [message] = messages(refused.stderr)
    assert message.endswith("Read-only file system; set THAPI_HOME or give --trace-output")
    assert record(queries, "3", **keywords).calls()["clGetPlatformInfo"] == 3


def test_missing_home_is_not_created(iprof, record, queries, tmp_path):
    home = tmp_path / "unmounted" / "home"
    keywords = {"env": {"HOME": str(home), "THAPI_HOME": ""}, "input": ""}
    refused = iprof(queries, status=1, **keywords)
    assert refused.stdout == ""
    assert messages(refused.stderr) == [
        f"your home folder {home} does not exist; set THAPI_HOME or give --trace-output"
    ]
    assert record(queries, "3", **keywords).calls()["clGetPlatformInfo"] == 3
    assert not home.parent.exists()
