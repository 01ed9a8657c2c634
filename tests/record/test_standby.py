"""The process that gets the analysis ready while the program runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import TIMEOUT, wait_until

# The work says which process does it, and whether `colorsys` was imported beforehand. No core is free
# while the file `busy` exists.
SCRIPT = """
import os, sys
from thapi_py.cli.standby import Standby
from thapi_py.record import linux

def runnable_tasks():
    open("asked", "a").write(".")
    return 10**6 if os.path.exists("busy") else 1

def prepare():
    import colorsys
    open("prepared", "w")

linux.runnable_tasks, parent = runnable_tasks, os.getpid()
standby = Standby(prepare, lambda word: print(word, os.getpid() != parent, "colorsys" in sys.modules))
standby.start()
input()
standby.run("done")
"""


@pytest.fixture
def standing_by(tmp_path):
    (tmp_path / "busy").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True, **pipes) as process:
        asked = tmp_path / "asked"
        wait_until(lambda: asked.exists() and asked.stat().st_size > 3, "it has looked for a free core")
        assert not (tmp_path / "prepared").exists()
        yield process
        process.kill()


def test_it_prepares_once_the_program_leaves_a_core_free(standing_by, tmp_path):
    (tmp_path / "busy").unlink()
    wait_until((tmp_path / "prepared").exists, "it has prepared")
    assert standing_by.communicate("\n", TIMEOUT)[0] == "done True True\n"


def test_it_stops_waiting_for_a_core_when_the_program_has_ended(standing_by):
    assert standing_by.communicate("\n", TIMEOUT)[0] == "done True True\n"


def standbys(run):
    return [pid for pid in run.processes() if Path(f"/proc/{pid}/comm").read_text() == "thapi-analyse\n"]


def calls_in(output):
    [row] = [line for line in output.splitlines() if "clGetPlatformInfo" in line]
    return int(row.split("|")[3])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_during_the_run_does_not_cost_the_tally(launch, queries, number):
    run = launch(queries, "7")
    assert run.line() == "ready"
    wait_until(lambda: standbys(run), "the analysis has a process")
    os.kill(*map(int, standbys(run)), number)
    assert run.finish() == 0, run.errors
    assert calls_in(run.output) == 7
    assert not run.leftovers()


def test_a_run_without_analysis_has_none(launch, queries):
    run = launch("--no-analysis", queries, "7")
    assert run.line() == "ready"
    assert not standbys(run)
    assert run.finish() == 0, run.errors
