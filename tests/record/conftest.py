import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from support import INCLUDE, IPROF, TIMEOUT, processes_with, wait_until
from support.jobs import RANK


class Launch:
    """An iprof that is still running, in a process group of its own, with a mark on all that it starts."""

    def __init__(self, folder, arguments, env, prefix):
        self.mark = uuid.uuid4().hex
        self.trace = folder / "trace"
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self._homes = set()
        self.process = subprocess.Popen(
            [*prefix, IPROF, "--trace-output", self.trace, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TEST_MARK": self.mark, "TMPDIR": str(self.temporary)} | env,
            start_new_session=True,
        )

    def line(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.processes()
        return line.strip()

    def finish(self):
        self.output, self.errors = self.process.communicate(timeout=TIMEOUT)
        return self.process.returncode

    def make_calls(self, count, waits=True):
        """For the program ``counted``."""
        print(count, file=self.process.stdin, flush=True)
        assert not waits or self.line() == "done"

    def cut(self):
        return next(self.temporary.glob("*/trace/ust/uid/*/*/condensed/cut.zip"), None)

    def processes(self, containing=""):
        found = processes_with("TEST_MARK", self.mark)
        for pid in found:
            try:
                settings = Path(f"/proc/{pid}/environ").read_text().split("\0")
            except OSError:
                continue
            self._homes.update(each[17:] for each in settings if each.startswith("THAPI_LTTNG_HOME=/dev/shm"))
        return [pid for pid, command in found.items() if containing in command]

    def leftovers(self):
        folders = [home for home in self._homes if os.path.exists(home)]
        return [*self.processes(), *folders, *self.temporary.iterdir()]

    def wait_until_clean(self):
        wait_until(lambda: not self.leftovers(), "the run has left nothing behind")


@pytest.fixture
def launch(tmp_path):
    launches = []

    def start(*arguments, env=None, prefix=(), folder=None):
        launches.append(Launch(folder or tmp_path / f"run{len(launches)}", arguments, env or {}, prefix))
        return launches[-1]

    yield start
    for each in launches:
        if not each.process.stdout.closed:
            each.process.kill()
            each.finish()


@pytest.fixture
def stuck(build):
    return build("launcher/stuck.c", "-lOpenCL")


@pytest.fixture
def queries(build):
    return build("launcher/queries.c", "-lOpenCL")


@pytest.fixture
def counted(build, tmp_path):
    return [build("launcher/counted.c", "-lOpenCL", "-ldl", INCLUDE), tmp_path / "count"]


@pytest.fixture
def program(queries):
    """Rank N calls clGetPlatformInfo 10 + N times."""
    return ["sh", "-c", f'exec "$0" $((10 + {RANK}))', queries]


@pytest.fixture
def mark(monkeypatch, tmp_path):
    """Afterwards, nothing of the job is left."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("TEST_MARK", mark)
    monkeypatch.setenv("THAPI_TMPDIR", str(tmp_path / "stage"))
    yield mark
    wait_until(lambda: not processes_with("TEST_MARK", mark), "the job's processes have gone")


@pytest.fixture
def held_lttng(tmp_path):
    """Gives the environment for an lttng that waits at one subcommand until the file ``gate`` exists.

    It creates the file ``waiting`` meanwhile. Both are in ``tmp_path``.
    """

    def environment(subcommand):
        script = tmp_path / "bin" / "lttng"
        script.parent.mkdir()
        script.write_text(
            f'#!/bin/sh\nwhile [ "$2" = {subcommand} ] && [ ! -e {tmp_path}/gate ]; do\n'
            f"  : >{tmp_path}/waiting; sleep 0.01\ndone\n"
            f'exec {shutil.which("lttng")} "$@"\n'
        )
        script.chmod(0o755)
        return {"PATH": f"{script.parent}:{os.environ['PATH']}"}

    return environment
