"""Jobs whose ranks are started by hand, with a launcher's variables."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import thapi_py
from support import IPROF, TIMEOUT, counts, messages, processes_with, wait_until

RANK = "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"


def patched(code):
    """The prefix of an iprof that first runs this Python."""
    return [
        sys.executable,
        "-c",
        f"{code}\nimport sys; from thapi_py.cli.iprof import main; del sys.argv[0]; main()",
    ]


def kill_at_once(pids):
    """Stops all first, so that none sees another die."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def _has_threads_alive(pid):
    try:
        tasks = [each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/stat")]
    except OSError:
        return os.path.exists(f"/proc/{pid}")
    return any(each.rpartition(")")[2].split()[0] not in "ZX" for each in tasks)


def kill_all_with(mark):
    """A dying process loses its environment before its files, and so its locks."""
    killed = set()

    def are_gone():
        kill_at_once(pids := processes_with("TEST_MARK", mark))  # again, since one may just have forked
        killed.update(pids)
        return not pids and not any(map(_has_threads_alive, killed))

    wait_until(are_gone, "the processes have gone")


def calls_by_rank(trace):
    calls = thapi_py.open(trace).calls.filter(name="clGetPlatformInfo")
    return dict(calls["rank"].value_counts().iter_rows())


def the_report(output):
    [line] = [line for line in output.splitlines() if line.startswith("{")]
    return counts(json.loads(line)["host"]["1"])


class Ranks:
    """Started by hand, two to a node, so that nothing kills the others when one dies.

    The job's id is the test's mark, since tests that run at once would otherwise form one job.
    """

    def __init__(self, program, size=4):
        self.program, self.size, self.processes = program, size, {}

    def prefix(self, rank):
        return []

    def variables(self, rank):
        own = {"PALS_RANKID": rank, "PMI_RANK": rank, "PALS_NODEID": rank // 2}
        return own | {"PMI_SIZE": self.size, "PALS_LOCAL_SIZE": 2, "PALS_APID": os.environ["TEST_MARK"]}

    def start(self, ranks, *options, **variables):
        for rank in ranks:
            rank_info = self.variables(rank) | variables
            self.processes[rank] = subprocess.Popen(
                [*self.prefix(rank), IPROF, "-j", *options, *self.program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | {name: str(value) for name, value in rank_info.items() if value is not None},
            )
        return self

    def await_programs(self):
        for each in self.processes.values():
            assert each.stdout.readline() == "ready\n"

    def finish(self):
        """By rank: status, stdout and stderr."""
        for each in self.processes.values():
            each.stdin.close()
            each.stdin = None
        said = {rank: each.communicate(timeout=TIMEOUT) for rank, each in self.processes.items()}
        return {rank: (each.returncode, *said[rank]) for rank, each in self.processes.items()}


def only_report(results):
    [(rank, output, errors)] = [(rank, out, err) for rank, (_, out, err) in results.items() if "{" in out]
    return rank, the_report(output)["clGetPlatformInfo"], messages(errors)
