"""The bar's delay is set by each test, so that none depends on the machine's speed."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest
from support import TIMEOUT
from support.ctf_writer import TraceWriter

_IPROF = """
import sys
from thapi_py.cli import iprof, progress
progress._QUIET_SECONDS = float(sys.argv.pop(1))
iprof.main()
"""
HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"


@pytest.fixture
def stderr_of(tmp_path):
    """Gives what went to stderr, and checks that the report is whole."""
    trace = TraceWriter()
    trace.event("lttng_ust_opencl:clFinish_entry")
    trace.event("lttng_ust_opencl:clFinish_exit", errcode_ret_val=0)
    folder = trace.save(tmp_path / "trace")

    def run(delay, *options, on_terminal=True):
        ours, theirs = pty.openpty() if on_terminal else os.pipe()
        command = [sys.executable, "-c", _IPROF, str(delay), *options, "-r", folder]
        env = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}
        with open(ours, "rb", buffering=0) as screen:
            with open(theirs, "wb") as errors:
                done = subprocess.run(
                    command, stdout=subprocess.PIPE, stderr=errors, env=env, timeout=TIMEOUT
                )
            shown = b""
            with contextlib.suppress(OSError):  # how a terminal ends
                while chunk := screen.read(4096):
                    shown += chunk
        assert done.returncode == 0, shown
        assert b"clFinish" in done.stdout and b"\x1b" not in done.stdout
        return shown.decode()

    return run


@pytest.mark.parametrize(("reader", "knows_how_far"), [("direct", True), ("babeltrace2", False)])
def test_slow_reading_shows_a_bar_and_clears_it(stderr_of, reader, knows_how_far):
    shown = stderr_of(0, "--reader", reader)
    assert shown.index(HIDE_CURSOR) < shown.rindex("Reading the trace") < shown.index(SHOW_CURSOR)
    assert shown.endswith(ERASE_LINE)
    assert ("100%" in shown) == knows_how_far


@pytest.mark.parametrize(("delay", "on_terminal"), [(1e9, True), (0, False)], ids=["quick", "not a terminal"])
def test_otherwise_there_is_none(stderr_of, delay, on_terminal):
    [line] = stderr_of(delay, on_terminal=on_terminal).splitlines()
    assert line.startswith("THAPI: Trace location: ") and "\x1b" not in line
