"""Finds and ends a child and all that it has started, and never any other process."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, TypeVar

from thapi_py.base import interrupts

if TYPE_CHECKING:
    from psutil import Process

Answer = TypeVar("Answer")

# A recording's supervisor ends by itself soon after its iprof. Killed, it would leave its folders behind.
SUPERVISOR = "thapi-supervise"
_SUPERVISOR_SECONDS = 30

# Whether this process is a subreaper whose descendants are all its own doing. Only a command sets it.
adopts = False


def has_strangers() -> bool:
    """Returns whether this process has or may get children that it did not start. Ask before it starts any.

    A shell that executes a command leaves it its children, and a container's first process gets every orphan.
    """
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return os.getpid() == 1
    return True


def reap_orphans(others: Collection[int]) -> None:
    """Reaps the adopted processes that have ended. ``others`` are children that their starters wait for."""
    with contextlib.suppress(ChildProcessError):
        while adopts and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid in others:
                return
            os.waitpid(ended.si_pid, 0)


class Family:
    """A child and its descendants. Create it before the child is reaped, which frees its pid for others."""

    def __init__(self, pid: int) -> None:
        import psutil

        self._known = set()
        self._session = None
        with contextlib.suppress(psutil.Error, OSError):
            self._known.add(psutil.Process(pid))
            self._session = pid if os.getsid(pid) == pid else None

    def members(self) -> set[Process]:
        """Returns those that still run. Unless we adopt, an orphan that has left the session goes unseen."""
        import psutil

        found = set(filter(_is_running, self._known))
        for ancestor in [psutil.Process()] if adopts else _eldest(found):
            found |= _descendants(ancestor)
        if self._session:
            in_session = {each for each in psutil.process_iter() if _session_of(each) == self._session}
            found |= in_session
            self._session = self._session if in_session else None  # its number is free once it is empty
        self._known = set(filter(_is_running, found))
        return self._known

    def eldest(self) -> set[Process]:
        """Returns the members whose parents are not members."""
        return _eldest(self.members())

    def end(self, grace: float = 0) -> None:
        """Sends SIGTERM if there is a ``grace``, and SIGKILL after that many seconds."""
        try:
            if grace:
                send(self._mortals(), signal.SIGTERM)
                _wait_while(self._mortals, grace)
        finally:
            killed: set[Process] = set()
            while alive := self._mortals() - killed:  # one may have forked meanwhile
                send(alive, signal.SIGKILL)
                killed |= alive
        _wait_while(lambda: self.members() - killed, _SUPERVISOR_SECONDS)

    def _mortals(self) -> set[Process]:
        members = self.members()
        supervisors = set(filter(_is_supervisor, members))
        return members.difference(supervisors, *map(_descendants, supervisors))


def send(processes: Iterable[Process], number: int) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # it checks that the pid has not been reused


def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(interrupts.POLL_SECONDS)


def _asked(question: Callable[[], Answer], if_gone: Answer) -> Answer:
    import psutil

    try:
        return question()
    except (psutil.Error, OSError):
        return if_gone


def _is_running(process: Process) -> bool:
    # A process whose main thread has exited shows as a zombie while its other threads run.
    return _asked(
        lambda: process.is_running() and (process.status() != "zombie" or process.num_threads() > 1), False
    )


def is_stopped(process: Process) -> bool:
    return _asked(process.status, "gone") == "stopped"


def _is_supervisor(process: Process) -> bool:
    return _asked(process.name, "") == SUPERVISOR


def _session_of(process: Process) -> int:
    return _asked(lambda: os.getsid(process.pid), 0)


def _descendants(process: Process) -> set[Process]:
    return _asked(lambda: set(process.children(recursive=True)), set["Process"]())


def _eldest(processes: set[Process]) -> set[Process]:
    pids = {each.pid for each in processes}
    return {each for each in processes if _asked(each.ppid, 0) not in pids}
