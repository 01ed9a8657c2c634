"""Matches a process as the collector sees it with the same process in its pid namespace, and in the trace."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from thapi_py.record import linux

PID_STEP = 10_000_000  # between the numbers that a process tries to claim


@functools.cache
def own_namespace() -> int:
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return 0


def inner_id(task: int | str) -> int | None:
    """Returns the id that a process or a thread sees as its own, or None if it has gone."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"^NSpid:.*\s(\d+)$", Path(f"/proc/{task}/status").read_bytes(), re.M):
            return int(found[1])
    return None


def outer_pid(namespace: int, pid: int) -> int | None:
    """Returns our number for the process that has ``pid`` in that namespace, or None if we see none."""
    if namespace in (0, own_namespace()):
        return pid
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{name}/ns/pid").st_ino == namespace and inner_id(name) == pid:
                return int(name)
    return None


class Identity(NamedTuple):
    """What tracepoints/runtime/pids.c knows a process by."""

    namespace: int
    inner_pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> Identity | None:
        with contextlib.suppress(OSError, ValueError, IndexError):
            namespace = os.stat(f"/proc/{pid}/ns/pid").st_ino
            return cls(namespace, inner_id(pid) or pid, linux.Process.read(str(pid)).started)
        return None

    @property
    def is_in_our_namespace(self) -> bool:
        return self.namespace == own_namespace()

    def claimed_pid(self, home: Path) -> int | None:
        """Returns the pid that the process has in the trace, or None if it has loaded no tracer."""
        with contextlib.suppress(OSError):
            for attempt in itertools.count(not self.is_in_our_namespace):
                number = attempt * PID_STEP + self.inner_pid
                if os.readlink(home / "pids" / str(number)) == "pid:[{}] {} {}".format(*self):
                    return number
        return None
