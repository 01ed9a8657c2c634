"""Disks that fill or cannot be written: real ones, mounted where only one run sees them."""

import shutil
import subprocess

import pytest
from support import messages
from support.jobs import the_report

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


def test_the_trace_fills_its_disk(record, mounted, disk, queries):
    """The calls take about 200 MB."""
    run = record(queries, "3000000", prefix=mounted("size=64m"), env={"THAPI_TMPDIR": str(disk)}, input="")
    assert any(f"the disk of {disk} was nearly full" in each for each in messages(run.errors))
    assert run.calls()["clGetPlatformIDs"] == 1
    assert run.calls().get("clGetPlatformInfo", 0) < 3_000_000


def test_the_program_fills_the_disk(record, mounted, disk, queries):
    """It takes whatever room comes free, until the recording has ended."""
    script = """
        "$0" 1000
        daemon=$(cat "$LTTNG_HOME/.lttng/lttng-sessiond.pid")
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


def test_a_copy_that_fills_the_home_gives_way(iprof, mounted, disk, queries, tmp_path):
    """SIGTERM starts the copies. The first fits, and the replay comes while the disk is still mounted."""
    program = """
        trap "" TERM; kill $PPID; "$0" 9
        until [ -d "$1"/t/*/ust ] && [ ! -L "$1/t/$(hostname)" ]; do sleep 0.1; done
        "$0" 100000
    """
    then_replay = ["sh", "-c", f'"$@" >&2; exec "$1" -j -r {disk}/t', "sh"]
    done = iprof(
        *("--trace-output", disk / "t", "bash", "-c", program, queries, disk),
        prefix=[*mounted("size=2m"), *then_replay],
        env={"THAPI_TMPDIR": str(tmp_path / "stage")},
        input="",
    )
    assert "it is kept in" in done.stderr
    assert the_report(done.stdout)["clGetPlatformInfo"] == 100_009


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
