"""Follows a node's MPI processes, and keeps their failures from the launcher until the trace is safe.

tracepoints/mpi/failures.c sends a message after MPI_Init, with the process's PMIx connection if it has one;
another after MPI_Finalize; and one before an abort, which waits until its connection is closed.
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from thapi_py.record import launchers, linux
from thapi_py.record.supervisor import ipc
from thapi_py.record.supervisor.ipc import Connection
from thapi_py.store.problems import Code, Problem


@dataclass
class Failure:
    """An abort, or a death between MPI_Init and MPI_Finalize. The launcher learns of it at ``release``."""

    descriptors: list[int]
    is_fatal: bool  # the launcher will then kill the job
    problem: Problem | None = None  # of an abort
    at: float = field(default_factory=time.monotonic)

    def release(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class MpiProcesses:
    def __init__(self, home: Path | None) -> None:
        """Without ``home`` it follows nothing, as suits a run that no launcher would kill."""
        self.world_size: int | None = None
        self._unread: dict[socket.socket, Connection] = {}
        self._running: dict[int, list[int]] = {}  # by pid: the PMIx connection, if any
        self._listener: socket.socket | None = None
        if home:
            self._listener = socket.socket(socket.AF_UNIX, ipc.KIND)
            self._listener.bind(str(home / "mpi"))
            self._listener.listen(socket.SOMAXCONN)

    def sockets(self) -> list[socket.socket]:
        """Returns those that turn readable when there is a message."""
        return [*filter(None, [self._listener]), *self._unread]

    def poll(self) -> list[Failure]:
        """Returns the failures since the last call."""
        ended = list(filter(_has_ended, self._running))  # first, so that its last message is not missed
        failures: list[Failure] = []
        while ready := ipc.readable(self.sockets(), 0):
            for each in ready:
                if each is self._listener:
                    connection = Connection(each.accept()[0])
                    self._unread[connection.socket] = connection
                else:
                    with each:
                        failures += self._read(self._unread.pop(each))
        for held in (self._running.pop(pid) for pid in ended if pid in self._running):
            failures.append(Failure(held, bool(held) and launchers.kills_for_lost_connection(os.environ)))
        return failures

    def _read(self, connection: Connection) -> list[Failure]:
        message, pid = connection.receive(), connection.peer().pid
        if "abort" in message:
            return [Failure([connection.socket.detach()], True, _aborted(message["rank"], message["abort"]))]
        if message:
            Failure(self._running.pop(pid, []), False).release()
        if "size" in message:
            self._running[pid] = connection.descriptors
            self.world_size = message["size"] if message["size"] > 1 else self.world_size
        return []

    def close(self) -> None:
        for each in self.sockets():
            each.close()
        self._listener, self._unread = None, {}


def _has_ended(pid: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
        return linux.Process.read(str(pid)).has_ended
    return True


def _aborted(rank: int, code: int | None) -> Problem:
    who = f"rank {rank}" if rank >= 0 else "a process"
    how = (
        f"MPI aborted in {who}, as on an error"
        if code is None
        else f"{who} called MPI_Abort with code {code}"
    )
    return Problem(Code.CUT_SHORT, f"the run was cut short: {how}")
