"""The program finds everything as it would without iprof."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest
from support import IPROF, TIMEOUT, messages

SURROUNDINGS = r"""
grep -E '^Sig(Blk|Ign)' /proc/self/status
ls /proc/self/fd; umask; pwd; ulimit -n
env | grep -vE '^(LD_PRELOAD|(THAPI_)?LTTNG_|THAPI_WARNINGS|[AT]SAN_OPTIONS|OMP_TOOL_LIBRARIES|_=)' |
    grep -vE '^THAPI_(AHEAD|BEHIND|DEFAULT)_' |
    grep -vE '^(NVTX_INJECTION64_PATH|INTEL_LIBITTNOTIFY64|THAPI_DEVICE_TIMER|THAPI_CUPTI_PATH)=' | sort
"""


@pytest.mark.quick
def test_streams_and_status_pass_through(iprof):
    done = iprof("sh", "-c", "cat; echo trouble >&2; exit 55", input="fed\n", status=55)
    assert done.stdout == "fed\n"
    location, trouble, *rest = done.stderr.splitlines()
    assert location.startswith("THAPI: Trace location: ") and trouble == "trouble" and location not in rest


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LANG": "C.UTF-8"}])
def test_signals_descriptors_and_environment_are_unchanged(tmp_path, locale):
    environment = {"PATH": os.environ["PATH"], "THAPI_HOME": str(tmp_path), "ODD": "a b\udcff", **locale}
    with open(os.devnull) as extra:

        def surroundings(*prefix):
            command = ["nohup", *prefix, "sh", "-c", SURROUNDINGS]
            return subprocess.run(
                command, env=environment, pass_fds=[extra.fileno()], capture_output=True, check=True
            ).stdout

        assert surroundings(IPROF) == surroundings()


def test_own_preload_stays_after_ours(iprof):
    done = iprof("printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert done.stdout.endswith("libthapi_preload.so:libm.so.6\n")


def test_terminal_is_the_programs_and_ctrl_c_reaches_it_once():
    script = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("terminal", all(map(os.isatty, (0, 1, 2))), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
signal.sigwait([signal.SIGINT])
print("again" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once", flush=True)
sys.exit(3)
"""
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(IPROF, [IPROF, sys.executable, "-c", script])
    with open(terminal, "rb", buffering=0) as screen:
        assert screen.readline().startswith(b"THAPI: Trace location")
        assert screen.readline() == b"terminal True True\r\n"
        os.write(terminal, b"\x03")
        assert screen.readline().endswith(b"once\r\n")
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3


def test_options_end_at_the_programs_name(iprof):
    done = iprof("-e", "echo", "-j", "--help", "-r", "--", "--bogus")
    assert done.stdout == "-j --help -r -- --bogus\n"


def test_script_without_a_first_line_runs_in_the_shell(iprof, tmp_path):
    script = tmp_path / "script"
    script.write_text('echo "got $1"\n')
    script.chmod(0o755)
    assert iprof(script, "this").stdout == "got this\n"


def test_program_with_no_traced_call_is_no_error(iprof):
    done = iprof("true")
    assert done.stdout == ""
    [message] = messages(done.stderr)
    assert message.startswith("no traced call was recorded; likely reasons:")
    assert "changes user" in message
    assert "THAPI: Elapsed: " in done.stderr
    assert set(json.loads(iprof("-j", "true").stdout)) == {"run", "units"}


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_full_pipe_that_the_program_left_non_blocking(queries, stream):
    descriptor, expected = (1, b"clGetPlatformInfo") if stream == "stdout" else (2, b"cut short")
    script = f"""
import os, subprocess
subprocess.run([{queries!r}, "1"], input=b"", capture_output=True)
os.set_blocking({descriptor}, False)
try:
    while True:
        os.write({descriptor}, b".")
except BlockingIOError:
    os.write({3 - descriptor}, b"full\\n")
os._exit(130)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([IPROF, sys.executable, "-c", script], bufsize=0, **pipes) as run:
        assert run.stderr.readline().startswith(b"THAPI: Trace location")
        assert (run.stderr if descriptor == 1 else run.stdout).readline() == b"full\n"
        # Nothing is read until an iprof that drops its output would have ended.
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(4)
        assert expected in run.communicate(timeout=TIMEOUT)[descriptor - 1]
    assert run.returncode == 130


def test_closed_pipe_on_stdout_is_quiet(queries):
    pipeline = f"'{IPROF}' -e '{queries}' 1 </dev/null | head -n 1"
    done = subprocess.run(["sh", "-c", pipeline], capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.stdout, messages(done.stderr)) == ("ready\n", [])
