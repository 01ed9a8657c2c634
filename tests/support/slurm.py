"""A client of the private Slurm of fixtures/slurm/cluster."""

import contextlib
import os
import subprocess
import sys

import pytest

from support import FIXTURES, REPOSITORY, TIMEOUT

PACKAGES = REPOSITORY / ".venv" / "slurm"
SETTINGS = {
    "SLURM_CONF": "/run/slurm/slurm.conf",
    "TMPDIR": "/run/local",  # each node has its own
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Cluster:
    def __init__(self, pids):
        self._pids = dict(zip(("login", "n1", "n2"), pids, strict=True))

    def start(self, *command, on="login"):
        enter = ["nsenter", f"--target={self._pids[on]}", "--mount", "--net", "--uts", "--pid"]
        return subprocess.Popen([*enter, *map(str, command)], env=os.environ | SETTINGS, **PIPES)

    def run(self, *command, on="login"):
        return finished(self.start(*command, on=on))

    def type_into(self, line, *shell):
        """Runs a command that gives a shell, on a terminal. All output comes as stdout."""
        process = self.start(sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *shell)
        process.stdin.write(f"{line}; exit\n")
        process.stdin.flush()
        return finished(process)

    def signal_steps(self, name):
        """Unlike for a job, scancel sends just that signal."""
        if steps := self.run("squeue", "--steps", "--noheader", "--format=%i").stdout.split():
            self.run("scancel", f"--signal={name}", *steps)

    def left_on_nodes(self):
        find = ["find", "/dev/shm", "/run/local", "-name", "thapi-*"]
        return [path for node in ("n1", "n2") for path in self.run(*find, on=node).stdout.split()]


def finished(process):
    output, errors = process.communicate(timeout=TIMEOUT)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


@contextlib.contextmanager
def running(logs):
    if os.geteuid():
        pytest.skip("a private Slurm needs root")
    if not (PACKAGES / "environment").exists():
        pytest.skip("Slurm is not in .venv/slurm; scripts/setup --dev unpacks Debian's there")
    with subprocess.Popen([FIXTURES / "slurm" / "cluster", PACKAGES, logs], **PIPES) as process:
        if not (pids := process.stdout.readline().split()):
            pytest.skip(f"a private Slurm cannot start here: {process.stderr.read().strip()[-500:]}")
        yield Cluster(pids)
