"""Polls that a waiting program still holds back are in a copy of its trace, and in one that is recovered."""

from pathlib import Path

import pytest
from support import INCLUDE, THREADLESS
from support.jobs import kill_all_with

import thapi_py
from thapi_py.store import ring_files, staged


def polls_in(trace):
    return thapi_py.open(trace).calls.filter(name="clGetEventInfo")["count"].sum()


@pytest.fixture
def waiting(launch, build):
    """It has polled 1,000 times, and polls 500 times more once its input ends."""
    program = build("opencl/polling/polls.c", "-lOpenCL", INCLUDE)
    run = launch(
        "--no-analysis", "sh", "-c", 'echo "$THAPI_LTTNG_HOME"; exec "$0" waits', program, env=THREADLESS
    )
    run.home = Path(run.line())
    assert run.line() == "ready"
    return run


def test_a_recording_that_is_killed(waiting):
    kill_all_with(waiting.mark)
    waiting.finish()
    assert polls_in(waiting.trace) == polls_in(waiting.trace) == 1000
    assert not waiting.home.exists()


def test_a_copy_has_them_until_the_program_writes_them(waiting, tmp_path):
    [origin] = filter(None, map(staged.origin, waiting.trace.iterdir()))
    for _ in range(2):
        staged.Copy(origin, tmp_path / "copy").update(
            ring_files.RingFiles(waiting.home / ring_files.FOLDER_NAME)
        )
        assert polls_in(tmp_path / "copy") == 1000
    assert waiting.finish() == 0
    [saved] = (each for each in waiting.trace.iterdir() if each.is_dir())
    staged.Copy(saved, tmp_path / "copy").finish()
    assert polls_in(tmp_path / "copy") == polls_in(waiting.trace) == 1500
