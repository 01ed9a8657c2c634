"""SIGINT, SIGTERM and SIGHUP. Each command is held for ever, so it ends only if it hears the signal."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from signal import SIGHUP, SIGINT, SIGTERM

import pytest
from support import THAPI, TIMEOUT, processes_with, wait_until

# Replaces one function with C code that never returns and, like Polars, lets Python handle no signal.
HELD = """
import ctypes, importlib, pkgutil, sys

def hold(*_):
    print("held", flush=True)
    mutex = ctypes.create_string_buffer(64)
    while True:
        ctypes.CDLL(None).pthread_mutex_lock(mutex)

owner, _, name = sys.argv.pop(1).rpartition(".")
setattr(pkgutil.resolve_name(f"thapi_py.{owner}"), name, hold)
importlib.import_module(f"thapi_py.cli.{sys.argv.pop(1)}").main()
"""
READING = "base.parallel.Budget.claim"
LIMITED = ["prlimit", f"--as={4 << 30}"]


@pytest.fixture
def start(tmp_path):
    """Starts a command whose working and temporary folder is ``tmp_path / "out"``. PATH has ``tmp_path``."""
    folder = tmp_path / "out"
    folder.mkdir()
    (tmp_path / "likwid-perfctr").symlink_to("/bin/false")  # the real one takes a second to find no counters
    path = f"{tmp_path}:{os.environ['PATH']}"

    def run(*command, **keywords):
        env = os.environ | {"TMPDIR": str(folder), "TEST_MARK": str(tmp_path), "PATH": path}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes, **keywords)
        stack.enter_context(process)
        stack.callback(end_all)
        return process

    def end_all():
        for pid in processes_with("TEST_MARK", tmp_path):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    with contextlib.ExitStack() as stack:
        yield run


def assert_ends_cleanly(process, number, tmp_path):
    process.send_signal(number)
    assert process.wait(TIMEOUT) == -number
    assert os.listdir(tmp_path / "out") == []
    wait_until(lambda: not processes_with("TEST_MARK", tmp_path), "all that it started has ended")
    assert "Traceback" not in process.stderr.read()


@pytest.mark.parametrize(
    ("number", "prefix", "where", "command", "drafts"),
    [
        (SIGTERM, [], READING, "iprof -r ../trace -l run.pftrace", 1),
        (SIGHUP, [], READING, "thapi report ../trace", 1),
        (SIGTERM, LIMITED, READING, "thapi export ../trace -o new/er", 1),
        (SIGINT, [], "analysis.advice.device_use.measured", "thapi advise ../trace", 0),
        (SIGINT, [], "analysis.sql.run", "thapi query ../trace SELECT(1)", 0),
    ],
    ids=["timeline", "report", "export under ulimit -v", "advise", "query"],
)
def test_a_signal_ends_the_analysis(start, three_calls, tmp_path, number, prefix, where, command, drafts):
    process = start(*prefix, sys.executable, "-c", HELD, where, *command.split())
    assert process.stdout.readline() == "held\n"
    assert len(list((tmp_path / "out").rglob(".thapi-*"))) == drafts
    assert_ends_cleanly(process, number, tmp_path)


@pytest.mark.parametrize(("number", "prefix"), [(SIGTERM, []), (SIGHUP, LIMITED)], ids=["plain", "ulimit -v"])
def test_a_signal_ends_a_measured_program_and_its_children(start, tmp_path, number, prefix):
    process = start(*prefix, THAPI, "metrics", "--cpu", "sh", "-c", "sleep 999 & echo held; wait")
    assert process.stdout.readline() == "held\n"
    assert_ends_cleanly(process, number, tmp_path)


# Counts the signals that it gets, and saves only when the test lets it.
SAVES = """
import os, pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[1])
numbers = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
(folder / "ready").touch()
got = [signal.sigwait(numbers)]
(folder / "told").touch()
while not (folder / "go").exists():
    if again := signal.sigtimedwait(numbers, 0.01):
        got.append(again.si_signo)
(folder / "saved").write_text(" ".join(signal.Signals(each).name for each in got))
"""
WRAPPER = ["sh", "-c", '"$@"; exit', "-"]


@pytest.mark.parametrize(
    ("number", "send", "command"),
    [
        (SIGTERM, os.kill, [THAPI, "metrics", "--cpu", "--"]),
        (SIGHUP, os.killpg, [*LIMITED, THAPI, "metrics", "--cpu", "--"]),
        (SIGINT, os.killpg, [THAPI, "metrics", "--cpu", "--timeout=999", "--"]),
        (SIGTERM, os.kill, [THAPI, "metrics", "--cpu", "--", *WRAPPER]),
        (SIGHUP, os.kill, [THAPI, "metrics", "--time-only", "--"]),
        (signal.SIGUSR1, os.kill, [THAPI, "metrics", "--cpu", "--timeout=999", "--"]),
        (signal.SIGUSR1, os.kill, [*LIMITED, THAPI, "metrics", "--cpu", "--"]),
        (signal.SIGUSR1, os.killpg, [*LIMITED, THAPI, "metrics", "--time-only", "--"]),
    ],
    ids=[
        *("alone", "group under ulimit -v", "own session", "behind a wrapper", "time only"),
        *("a batch warning", "a batch warning under ulimit -v", "one to the group under ulimit -v"),
    ],
)
def test_a_measured_program_gets_the_signal_once_and_is_awaited(start, tmp_path, number, send, command):
    process = start(*command, sys.executable, "-c", SAVES, tmp_path, start_new_session=True)
    wait_until((tmp_path / "ready").exists, "the program runs")
    send(process.pid, number)
    wait_until(lambda: (tmp_path / "told").exists() or process.poll() is not None, "the program is told")
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.5)  # room for a second signal, or for an early end
    (tmp_path / "go").touch()
    assert process.wait(TIMEOUT) == -number
    assert (tmp_path / "saved").read_text() == number.name
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("number", "send", "script"),
    [
        (SIGINT, os.killpg, "sleep 999 & echo held; wait"),
        (SIGTERM, os.kill, "(setsid sleep 999 &); echo held; sleep 999"),
    ],
    ids=["ignores Ctrl-C", "daemon"],
)
def test_a_signal_ends_orphans_and_spares_strangers(start, tmp_path, number, send, script):
    # The shell leaves thapi a child that it did not start, and that child leaves an orphan later.
    later = f"(until [ -e {tmp_path}/go ]; do sleep 0.01; done; (sleep 998 &); touch {tmp_path}/left)"
    shell = f'TEST_MARK={tmp_path}/other setsid sh -c "{later}; sleep 997" >&- 2>&- & exec "$@"'
    command = ["sh", "-c", shell, "-", THAPI, "metrics", "--cpu", "sh", "-c", script]
    process = start(*command, start_new_session=True)
    try:
        assert process.stdout.readline() == "held\n"
        (tmp_path / "go").touch()
        wait_until((tmp_path / "left").exists, "the stranger has left an orphan")
        send(process.pid, number)
        assert process.wait(TIMEOUT) == -number
        wait_until(lambda: not processes_with("TEST_MARK", tmp_path), "all that it started has ended")
        for words in ("sleep 997", "sleep 998"):
            wait_until(
                lambda words=words: any(
                    each.startswith(words)
                    for each in processes_with("TEST_MARK", tmp_path / "other").values()
                ),
                "the stranger is seen alive",
            )
    finally:
        for pid in processes_with("TEST_MARK", tmp_path / "other"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_an_orphan_that_ends_is_reaped_at_once(start):
    script = "pid=$(sleep 0.01 >&- & echo $!); while kill -0 $pid 2>&-; do sleep 0.01; done"
    assert start(THAPI, "metrics", "--cpu", "sh", "-c", script).wait(TIMEOUT) == 0


# The time-out comes once the program runs, and the grace is short.
HASTY = """
import os, subprocess, sys, time
from thapi_py.cli.thapi import main
from thapi_py.counters import program

def wait(self, timeout):
    while not os.path.exists("../home"):
        time.sleep(0.01)
    raise subprocess.TimeoutExpired("", timeout)

program._Run.wait, program._GRACE_SECONDS = wait, 0.1
main()
"""


def test_a_time_out_lets_the_recording_clean_up(start, tmp_path):
    script = "trap '' TERM; echo $THAPI_LTTNG_HOME > ../new; mv ../new ../home; sleep 999"
    process = start(sys.executable, "-c", HASTY, "metrics", "--time-only", "--timeout=9", "sh", "-c", script)
    assert process.wait(TIMEOUT) == 1
    assert "more than 9 s" in process.stderr.read()
    assert not os.path.exists((tmp_path / "home").read_text().strip())
    assert os.listdir(tmp_path / "out") == []
    wait_until(lambda: not processes_with("TEST_MARK", tmp_path), "all that it started has ended")


PROFILES = "import sys, thapi_py; thapi_py.counters.profile(sys.argv[1:], arch='gfx942')"


@pytest.mark.parametrize(
    "command",
    [
        [THAPI, "metrics", "--time-only"],
        [THAPI, "metrics", "--arch=gfx942"],
        [sys.executable, "-c", PROFILES],
    ],
    ids=["time only", "rocprofv3", "library"],
)
def test_a_measured_program_inherits_what_it_would_alone(start, tmp_path, command):
    probe = "(grep SigIgn /proc/self/status | tail -c 2; env | grep _RJEM; cat <&7) > ../seen"
    (tmp_path / "given").write_text("descriptor 7\n")
    shell = ["sh", "-c", "unset _RJEM_MALLOC_CONF; trap '' INT; exec \"$@\" 7< ../given", "-"]
    (tmp_path / "rocprofv3").write_text('#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done; shift; exec "$@"\n')
    (tmp_path / "rocprofv3").chmod(0o755)
    start(*shell, *command, "sh", "-c", probe).wait(TIMEOUT)
    last_digit, rest = (tmp_path / "seen").read_text().split("\n", 1)
    assert (int(last_digit, 16) & 1 << SIGINT - 1, rest) == (2, "descriptor 7\n")


def test_a_signal_ends_the_doctors_probes(start, tmp_path):
    (tmp_path / "lttng").write_text(f"#!/bin/sh\nsleep 999 &\ntouch {tmp_path}/held\nwait\n")
    (tmp_path / "lttng").chmod(0o755)
    process = start(THAPI, "doctor")
    wait_until((tmp_path / "held").exists, "the probe runs")
    assert_ends_cleanly(process, SIGTERM, tmp_path)


@pytest.mark.parametrize(
    ("command", "last_line"),
    [
        (["query", "../trace", "--csv", "SELECT count(*) FROM calls"], "3"),
        (["smi", "-c", "2", "-d", "0.1"], " "),
    ],
    ids=["query", "smi"],
)
def test_ignored_signals_stay_ignored(start, three_calls, command, last_line):
    numbers = (SIGINT, SIGTERM, SIGHUP)
    process = start(THAPI, *command, preexec_fn=lambda: [signal.signal(n, signal.SIG_IGN) for n in numbers])
    while process.poll() is None:
        for number in numbers:
            process.send_signal(number)
        time.sleep(0.001)
    assert process.returncode == 0
    assert process.stdout.readlines()[-1].startswith(last_line)


# Python drops an exception that is raised in a finaliser.
IN_A_FINALISER = """
import signal, time
from thapi_py.cli import console

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def command(_):
    Finalised()
    time.sleep(999)

console.run("thapi", "__main__:command")
"""


def test_a_signal_is_not_lost_in_a_finaliser(start):
    process = start(sys.executable, "-c", IN_A_FINALISER)
    assert (process.wait(TIMEOUT), process.stderr.read()) == (-SIGTERM, "")


def test_the_library_handles_no_signal():
    code = "import signal, thapi_py; thapi_py.Trace, thapi_py.Sampler, thapi_py.counters\n"
    code += "assert signal.getsignal(signal.SIGTERM) == signal.getsignal(signal.SIGHUP) == signal.SIG_DFL"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=TIMEOUT)


@pytest.mark.parametrize("number", [SIGTERM, signal.SIGUSR1])
def test_a_roofline_that_is_stopped_draws_nothing(start, tmp_path, number):
    source = (
        "import os, time, thapi_py\nwith thapi_py.region('r', flops=8, bytes=8): pass\n"
        f"os.kill(os.getppid(), {number}); time.sleep(600)"
    )
    peaks = ["--peak-gflops", "1", "--peak-bandwidth", "1"]
    process = start(THAPI, "roofline", "--no-counters", *peaks, "--", sys.executable, "-c", source)
    assert process.wait(TIMEOUT) == -number
    assert os.listdir(tmp_path / "out") == []


INTERRUPTED_WAITS = """
import contextlib, os, random, signal
from thapi_py.base import children

def stop(*_):
    raise InterruptedError

random.seed(1)
signal.signal(signal.SIGALRM, stop)
with children.started(["sleep", "600"]) as process:
    for _ in range(3000):
        with contextlib.suppress(InterruptedError):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-5))
            process.wait(60)
    os.kill(process.pid, signal.SIGKILL)
    print(process.wait(60), flush=True)
"""


def test_the_end_of_a_child_is_seen_after_signals_at_any_moment(start):
    assert start(sys.executable, "-c", INTERRUPTED_WAITS).communicate(timeout=TIMEOUT) == ("-9\n", "")
