import os
import signal
import struct
import sys

import pytest
from support import messages, wait_until

import thapi_py

COUNTER = """
import signal, sys
awaited = [int(sys.argv[1])]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
for _ in range(2):
    print("waiting", flush=True)
    signal.sigwait(awaited)
    print("again" if signal.sigtimedwait(awaited, 0.3) else "once", flush=True)
"""

ECHO = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("waiting", flush=True)
number = 0
while number != signal.SIGRTMAX:
    number = signal.sigwait(signal.valid_signals())
    print(int(number), flush=True)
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
    assert run.finish() == (-number if number == signal.SIGINT else 128 + number)
    assert_names_the_wait(run)
    assert not run.leftovers()


@pytest.mark.quick
def test_tally_prints_after_a_crash(launch, stuck):
    run = launch(stuck, "crash")
    assert run.finish() == 128 + signal.SIGSEGV
    said = f"the run was cut short: {stuck} was killed by signal 11 (Segmentation fault)"
    assert said in messages(run.errors)
    assert_names_the_wait(run)
    unfinished = thapi_py.open(run.trace).calls.filter(name="clWaitForEvents")
    assert unfinished["duration"].to_list() == [None]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN + 1])
@pytest.mark.parametrize("senders", [(os.kill, os.killpg), (os.killpg, os.kill)])
def test_each_signal_arrives_exactly_once(launch, number, senders):
    run = launch(sys.executable, "-c", COUNTER, str(int(number)))
    for send in senders:
        assert run.line() == "waiting"
        send(run.process.pid, number)
        assert run.line() == "once"
    assert run.finish() == 0


def test_every_fatal_signal_is_forwarded(launch):
    names = "HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 ALRM TERM STKFLT XCPU VTALRM PROF IO PWR SYS"
    numbers = [*(signal.Signals[f"SIG{name}"] for name in names.split()), signal.SIGRTMIN, signal.SIGRTMAX]
    run = launch(sys.executable, "-c", ECHO)
    assert run.line() == "waiting"
    for number in numbers:
        run.process.send_signal(number)
        assert int(run.line()) == number
    assert run.finish() == 0


def test_real_time_signals_do_not_merge(launch):
    run = launch(sys.executable, "-c", ECHO)
    run.line()
    burst = [signal.SIGRTMIN] * 5 + [signal.SIGRTMAX]
    for number in burst:
        run.process.send_signal(number)
    assert [int(run.line()) for _ in burst] == burst
    assert run.finish() == 0


def test_ctrl_c_stops_a_shell_loop(launch, stuck):
    loop = ["bash", "-c", 'for i in 1 2; do "$@"; echo went on; done', "bash"]
    run = launch(stuck, prefix=loop)
    run.line()
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.finish() == -signal.SIGINT
    assert "went on" not in run.output
    assert_names_the_wait(run)


def test_status_130_is_not_an_interruption(iprof):
    iprof("sh", "-c", "exit 130", status=130)


def test_ctrl_c_while_the_trace_is_saved_is_not_forgotten(launch, held_lttng, queries, tmp_path):
    stopping, gate = tmp_path / "waiting", tmp_path / "gate"
    run = launch("sh", "-c", '"$0" 1 </dev/null', queries, env=held_lttng("stop"))
    wait_until(stopping.exists, "the recording stops")
    os.killpg(run.process.pid, signal.SIGINT)
    gate.touch()
    assert run.finish() == -signal.SIGINT
    run.wait_until_clean()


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
