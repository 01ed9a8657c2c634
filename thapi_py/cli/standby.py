"""Gets the analysis ready while the traced program runs.

That is done in a child process. In a thread, loading Polars would hold the interpreter's lock, and so delay
a signal for the program, and the reading of the clock at its end.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from thapi_py.base import family, interrupts
from thapi_py.cli import guard
from thapi_py.record import linux

_BLOCKED = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_PAUSE_SECONDS = 0.002, 0.5  # the first and the longest, while no core is free


class Standby:
    """Forks a process that calls ``prepare`` at once, and ``work`` when it is told to. Call ``close``."""

    def __init__(self, prepare: Callable[[], object], work: Callable[..., None]) -> None:
        self._work = work
        ours, theirs = socket.socketpair()
        with ours, theirs:  # they may have the numbers of a closed stdin or stdout
            self._socket, its = (socket.socket(fileno=guard.copy_of(each.fileno())) for each in (ours, theirs))
        # Signals to the process group are meant for the program.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)

        def serve() -> None:
            self._socket.close()
            linux.set_name(family.STANDBY)
            _prepare_on_free_core(prepare, its)
            its.recv(1)
            while signal.sigtimedwait(_BLOCKED, 0):
                pass
            its.send(b".")
            with its.makefile() as told:
                arguments = json.load(told)
            interrupts.listen()  # in place of Polars' handler
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            work(*arguments)

        try:
            with its:
                self._child = guard.Child(serve)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def run(self, *arguments: Any) -> None:
        """Has ``work`` done with these arguments, which JSON must hold. If the child has died, does it here."""
        is_listening = False
        with contextlib.suppress(ConnectionError):
            self._socket.send(b".")
            is_listening = bool(self._socket.recv(1))
        if not is_listening:
            self.close()
            self._work(*arguments)
            return

        def begin() -> None:
            with contextlib.suppress(ConnectionError), self._socket:
                self._socket.sendall(json.dumps(arguments).encode())

        self._child.result(begin)

    def close(self) -> None:
        self._socket.close()
        self._child.end()


def _prepare_on_free_core(prepare: Callable[[], object], hurry: socket.socket) -> None:
    """Waits before each import until the program leaves a core free, or until ``hurry`` can be read."""
    cores, poll = len(os.sched_getaffinity(0)), select.poll()
    poll.register(hurry, select.POLLIN)

    class Waiting:
        @staticmethod
        def find_spec(*_: object) -> None:
            pause, longest = _PAUSE_SECONDS
            while linux.runnable_tasks() > cores and not poll.poll(pause * 1000):
                pause = min(2 * pause, longest)

    sys.meta_path.insert(0, Waiting)
    try:
        prepare()
    finally:
        sys.meta_path.remove(Waiting)
