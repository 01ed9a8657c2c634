import os
import signal
import struct
import sys

import pytest
from support import messages, wait_until

import thapi_py

COUNTER = """
import signal, sys
awaited = [signal.Signals(int(sys.argv[1]))]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
for _ in range(2):
    print("waiting", flush=True)
    signal.sigwait(awaited)
    print("again" if signal.sigtimedwait(awaited, 0.3) else "once", flush=True)
"""


def assert_names_the_wait(run):
    assert "1 call never returned: clWaitForEvents" in messages(run.errors)
    host, device = run.output.split("Device profiling")
    assert "clCreateUserEvent" in host
    [markers] = [line for line in device.splitlines() if "clEnqueueMarkerWithWaitList" in line]
    assert markers.split("|")[3].strip() == "3"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_tally_prints_after_a_signal(launch, stuck, number, send):
    run = launch(stuck)
    run.line()
    send(run.process.pid, number)
    assert run.finish() == 128 + number
    assert_names_the_wait(run)
    assert not run.leftovers()


def test_tally_prints_after_a_crash(launch, stuck):
    run = launch(stuck, "crash")
    assert run.finish() == 128 + signal.SIGSEGV
    assert f"{stuck} was killed by signal 11 (Segmentation fault)" in messages(run.errors)
    assert_names_the_wait(run)
    unfinished = thapi_py.open(run.trace).calls.filter(name="clWaitForEvents")
    assert unfinished["duration"].to_list() == [None]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
@pytest.mark.parametrize("senders", [(os.kill, os.killpg), (os.killpg, os.kill)])
def test_each_signal_arrives_exactly_once(launch, number, senders):
    run = launch(sys.executable, "-c", COUNTER, str(int(number)))
    for send in senders:
        assert run.line() == "waiting"
        send(run.process.pid, number)
        assert run.line() == "once"
    assert run.finish() == 0


@pytest.mark.parametrize("attempt", range(4))
def test_no_finished_call_is_lost_when_killed_in_a_tracepoint(launch, stuck, tmp_path, attempt):
    """Over half of this program's time is spent writing events, so most attempts die inside one."""
    counter = tmp_path / "count"
    run = launch("--no-analysis", stuck, "spin", counter)
    pid = int(run.line())

    def finished():
        return struct.unpack("Q", counter.read_bytes())[0]

    wait_until(lambda: finished() > 20_000, "the program is under way")
    os.kill(pid, signal.SIGKILL)
    assert run.finish() == 128 + signal.SIGKILL
    calls = thapi_py.open(run.trace).calls.filter(name="clGetDeviceInfo").drop_nulls("duration")
    assert calls.height - finished() in (0, 1)
