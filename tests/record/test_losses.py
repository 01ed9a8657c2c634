"""A recording that is incomplete says so, and never blames the program."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest
from support import THAPI, TIMEOUT, messages

UNFINISHED = "the recording did not finish"


def before_each_lttng_command(script, tmp_path):
    """The environment in which iprof's ``lttng`` runs that first."""
    wrapper = tmp_path / "bin" / "lttng"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("lttng")} "$@"\n')
    wrapper.chmod(0o755)
    return {"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}


def test_unfinished_until_it_is_saved(launch, iprof):
    run = launch("sh", "-c", "echo ready; cat")
    run.line()
    [message] = messages(iprof("-r", run.trace).stderr)
    assert message.startswith(UNFINISHED)
    assert run.finish() == 0
    assert UNFINISHED not in run.errors + iprof("-r", run.trace).stderr


def test_unfinished_before_the_program_starts(iprof, tmp_path):
    trace, early = tmp_path / "trace", tmp_path / "early"
    copying = before_each_lttng_command(f'[ "$2" = create ] && cp -r {trace} {early}', tmp_path)
    iprof("--trace-output", trace, "true", env=copying)
    [message] = messages(iprof("-r", early).stderr)
    assert message.startswith(UNFINISHED)
    advice = subprocess.run([THAPI, "advise", early], capture_output=True, text=True, timeout=TIMEOUT)
    assert advice.stderr.endswith("no traced call had been saved when the recording broke off\n")


@pytest.mark.parametrize("limits", ["100000:unlimited", "4096000", "700000"])
def test_file_size_limit_binds_only_the_program(record, queries, limits):
    script = 'prlimit --fsize --raw --noheadings --output=SOFT; "$0" 100000'
    run = record("sh", "-c", script, queries, prefix=["prlimit", f"--fsize={limits}"], input="")
    assert run.output.split()[0] == limits.split(":")[0]
    assert run.calls()["clGetPlatformInfo"] == 100_000
    assert messages(run.errors) == []


@pytest.mark.parametrize("options", [[], ["--no-analysis"]])
def test_buffers_that_cannot_be_created(iprof, queries, options):
    done = iprof(*options, queries, prefix=["prlimit", "--fsize=400000"], input="")
    [message] = messages(done.stderr)
    assert "LTTng could not create its buffers; raise `ulimit -f`" in message


def test_children_that_die_as_they_register_are_no_failure(iprof, queries):
    script = 'for delay in $(seq 0.001 0.001 0.030); do timeout $delay "$0"; done; "$0" 1'
    done = iprof("sh", "-c", script, queries, input="")
    assert "clGetPlatformInfo" in done.stdout
    assert "recording ended" not in done.stderr


@pytest.mark.parametrize(("count", "expected"), [(1, "1 traced process was"), (2, "2 traced processes were")])
def test_children_that_outlive_the_program(launch, stuck, count, expected):
    """Neither an untraced child nor the process of another run counts."""
    other = launch(stuck)
    other.line()
    script = "sleep 100 >&- 2>&- & " + '{ "$0" 2>&- & } | head -n 1; ' * count
    run = launch("sh", "-c", script, stuck)
    try:
        assert run.finish() == 0
    finally:
        for pid in run.processes():
            os.kill(pid, signal.SIGKILL)
    assert any(each.startswith(f"{expected} still running") for each in messages(run.errors))


def test_child_that_ends_while_the_recording_stops(iprof, stuck, tmp_path):
    pid = tmp_path / "pid"
    killing = before_each_lttng_command(f'[ "$3" = --no-wait ] && kill -9 $(cat {pid})', tmp_path)
    script = '{ "$0" 2>&- & } | head -n 1 >"$1"'
    done = iprof("sh", "-c", script, stuck, pid, env=killing)
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid.read_text()), signal.SIGKILL)
    assert "1 traced process was still running" in done.stderr


def test_child_that_dies_with_the_program_did_not_outlive_it(launch, stuck):
    run = launch("sh", "-c", '"$0"; true', stuck)
    run.line()
    os.killpg(run.process.pid, signal.SIGTERM)
    assert run.finish() == 128 + signal.SIGTERM
    assert "never returned" in run.errors
    assert "still running" not in run.errors


@pytest.mark.parametrize(
    "script",
    [
        'rm -r "$TMPDIR"/*',
        '"$0" 1; rm -r "$TMPDIR"/*; sleep 0.6; "$0" 1',
        '"$0" 1; find "$TMPDIR" -type f -delete',
    ],
)
def test_program_that_empties_tmpdir(launch, iprof, queries, script):
    run = launch("sh", "-c", script, queries)
    assert run.finish() == 1
    [message] = messages(run.errors)
    assert message.startswith(f"the staging folder {run.temporary}/thapi-")
    assert "was removed" in message
    assert not run.leftovers()
    [replayed] = messages(iprof("-r", run.trace, status=1).stderr)
    assert replayed.startswith("trace data is missing") and replayed.endswith(message)


def test_program_that_removes_the_daemons_folder(launch, queries):
    run = launch("sh", "-c", '"$0" 1; rm -r "$THAPI_LTTNG_HOME"', queries)
    assert run.finish() == 0
    assert any("LTTng's files in" in each and "were removed" in each for each in messages(run.errors))
    assert "no traced call" not in run.errors
    assert not run.leftovers()
