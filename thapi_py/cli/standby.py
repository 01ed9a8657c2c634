"""Gets the analysis ready while the traced program runs.

That is done in a child process. In a thread, loading Polars would hold the interpreter's lock, and so delay
a signal for the program, and the reading of the clock at its end.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterator

from thapi_py.base import interrupts
from thapi_py.cli import guard
from thapi_py.record import linux

# Signals to the process group, or to all of a job, are meant for the program.
_BLOCKED = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 500  # in milliseconds, while no core is free


class Standby:
    """Has ``prepare`` and then ``work`` called in a child. Without one, ``work`` is done in this process."""

    def __init__(self, prepare: Callable[[], object], work: Callable[..., None]) -> None:
        self._prepare, self._work = prepare, work
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        self._link: tuple[guard.Child[None], socket.socket] | None = None

    def start(self) -> None:
        """Forks the child, if there is room for one. It begins to prepare at once."""
        importlib.import_module("multiprocessing.connection")  # for both processes
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
            )
            others = list(_own_descriptors())
            ends = guard.moved_up(*(each.detach() for each in socket.socketpair()))
            ours, theirs = (socket.socket(fileno=each) for each in ends)
            with theirs:
                self._link = guard.Child(lambda: self._serve(theirs, [*others, ours.fileno()])), ours

    def _serve(self, parent: socket.socket, unwanted: list[int]) -> None:
        for each in unwanted:  # the program and the supervisor wait for some of them to close
            os.close(each)
        linux.set_name("thapi-analyse")
        with contextlib.suppress(Exception):  # the work will meet the same error, and report it
            _on_free_core(self._prepare, parent)
        parent.recv(1)
        while signal.sigtimedwait(_BLOCKED, 0):
            pass
        parent.send(b".")
        with parent.makefile() as told:
            arguments = json.load(told)
        interrupts.listen()  # in place of Polars' handler
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        self._work(*arguments)

    def run(self, *arguments: object) -> None:
        """Has the work done with these arguments, which JSON must hold."""
        if not self._link or not _is_listening(*self._link):
            self.close()
            return self._work(*arguments)
        child, connection = self._link

        def begin() -> None:
            with contextlib.suppress(ConnectionError), connection:
                connection.sendall(json.dumps(arguments).encode())

        return child.result(begin)

    def close(self) -> None:
        if self._link:
            child, connection = self._link
            child.end()
            connection.close()


def _is_listening(child: guard.Child[None], connection: socket.socket) -> bool:
    """Waits until the child is ready, and has dropped the program's signals. Returns False if it has died."""
    child.send(signal.SIGCONT)  # it may have been stopped with the others, and not continued with them
    with contextlib.suppress(ConnectionError):
        connection.send(b".")
        return bool(connection.recv(1))
    return False


def _own_descriptors() -> Iterator[int]:
    """Yields those that this process has opened, and none that it was given."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if not os.get_inheritable(descriptor):
                yield descriptor


def _on_free_core(prepare: Callable[[], object], hurry: socket.socket) -> None:
    """Waits before each import until the program leaves a core free, or until ``hurry`` can be read."""
    cores, poll = len(os.sched_getaffinity(0)), select.poll()
    poll.register(hurry, select.POLLIN)

    class Waiting:
        @staticmethod
        def find_spec(*_: object) -> None:
            pause = _FIRST_PAUSE
            while linux.runnable_tasks() > cores and not poll.poll(pause):
                pause = min(2 * pause, _LONGEST_PAUSE)

    sys.meta_path.insert(0, Waiting)
    try:
        prepare()
    finally:
        sys.meta_path.remove(Waiting)
