"""Starts the program with the same signal state and path lookup that a shell would give it."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import signal
import time
from collections.abc import Iterable, Sequence
from typing import NoReturn

from thapi_py.base import interrupts
from thapi_py.base.errors import ThapiError
from thapi_py.record import linux

NOT_EXECUTABLE = 126
NOT_FOUND = 127


def locate(name: str) -> str:
    if found := shutil.which(name):
        return found
    folders = [""] if os.sep in name else os.get_exec_path()
    for path in (os.path.join(folder, name) for folder in folders if name):
        if os.path.isfile(path):
            raise ThapiError(f"{path} is not executable; run `chmod +x` on it", NOT_EXECUTABLE)
        if os.path.isdir(path) and os.sep in name:
            raise ThapiError(f"{path} is a folder; to replay a trace, use `iprof -r {path}`", NOT_EXECUTABLE)
    if os.sep in name:
        raise ThapiError(f"{name}: no such file; check the path", NOT_FOUND)
    if os.path.isdir(name):
        raise ThapiError(f"{name} is a folder; to replay a trace, use `iprof -r {name}`", NOT_FOUND)
    cure = f"write ./{name} for the one in this folder" if os.path.isfile(name) else "check the name and PATH"
    raise ThapiError(f"{name}: command not found; {cure}", NOT_FOUND)


def run_untraced(command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    """Replaces iprof with the program, which runs untraced."""
    replace_with(locate(command[0]), command, environment)


def replace_with(path: str, command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    try:
        _become(path, command, environment, signal.pthread_sigmask(signal.SIG_BLOCK, []))
    except OSError as error:
        raise _cannot_run(path, error.errno or 0) from None


def _cannot_run(path: str, number: int) -> ThapiError:
    if number == errno.ENOENT:
        return ThapiError(f"{path}: its interpreter is missing; check its first line", NOT_FOUND)
    reason = "not a program for this machine" if number == errno.ENOEXEC else os.strerror(number)
    return ThapiError(f"cannot run {path}: {reason}; check that it runs without iprof", NOT_EXECUTABLE)


class Program:
    """The program's process. It is forked at once, while iprof has one thread, and waits for ``start``.

    It dies with iprof: SIGKILL cannot be forwarded, and whoever sends it to iprof means to kill the program.
    """

    def __init__(self, path: str, command: Sequence[str], signal_mask: Iterable[int]) -> None:
        self._path = path
        self.usage: dict[str, int] = {}  # once it has ended: the arguments of ``supervisor.usage.Usage.add``
        hear_go, self._go = os.pipe()
        self._failure, tell_failure = os.pipe()
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._go)
                linux.signal_on_parent_death(signal.SIGKILL)
                with open(hear_go, "rb") as pipe:
                    environment = pipe.read()
                if environment and os.getppid() == parent:
                    _become(path, command, json.loads(environment), signal_mask)
            except OSError as error:
                os.write(tell_failure, str(error.errno).encode())
            finally:
                os._exit(NOT_FOUND)
        os.close(hear_go)
        os.close(tell_failure)

    def start(self, environment: dict[str, str]) -> None:
        self._started = time.monotonic_ns()
        with contextlib.suppress(BrokenPipeError), open(self._go, "w") as pipe:
            json.dump(environment, pipe)
        with open(self._failure, "rb") as pipe:  # exec closes it
            failure = pipe.read()
        if not failure:
            return
        os.waitpid(self.pid, 0)
        raise _cannot_run(self._path, int(failure))

    def cancel(self) -> None:
        os.close(self._go)
        os.close(self._failure)
        os.waitpid(self.pid, 0)

    def poll(self) -> int | None:
        """Returns the exit status, negative for a signal, or None while the program runs."""
        pid, status, used = os.wait4(self.pid, os.WNOHANG)
        if not pid:
            return None
        cpu_time = round((used.ru_utime + used.ru_stime) * 1e9)
        self.usage = {"started": self._started, "ended": time.monotonic_ns(), "cpu_time": cpu_time}
        return os.waitstatus_to_exitcode(status)


def _become(
    path: str, command: Sequence[str], environment: dict[str, str], signal_mask: Iterable[int]
) -> NoReturn:
    # Undo the signal handling that Python set up for itself.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    interrupts.restore_defaults()
    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    try:
        os.execve(path, list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        with open(path, "rb") as file:
            if b"\0" in file.read(128):
                raise
    os.execve("/bin/sh", ["sh", path, *command[1:]], environment)  # a script with no #! line
