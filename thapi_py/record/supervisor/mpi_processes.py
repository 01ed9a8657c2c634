"""Follows a node's MPI processes, and keeps their failures from the launcher until the trace is safe.

tracepoints/mpi/failures.c sends a message after MPI_Init, with the process's PMIx connection if it has one;
another after MPI_Finalize; and one before an abort, which waits until its connection is closed.
"""

from __future__ import annotations

import os
import socket
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from thapi_py.record import launchers, linux
from thapi_py.record.supervisor import ipc
from thapi_py.record.supervisor.ipc import Connection


@dataclass(eq=False)
class Failure:
    """An abort, or a death between MPI_Init and MPI_Finalize. The launcher learns of it at ``release``."""

    descriptors: list[int]
    rank: int | None = None  # None in another MPI world than the job's, as in a task farm
    abort: str = ""  # what the process did, if it aborts
    is_of_all: bool = False  # it asks the launcher to end the job, and not only some processes
    at: float = field(default_factory=time.monotonic)

    def release(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class MpiProcesses:
    def __init__(self, home: Path | None) -> None:
        """Without ``home`` it follows nothing, as suits a run that no launcher would kill."""
        self.world_size: int | None = None
        self._servers: set[object] = set()
        self._unread: dict[socket.socket, Connection] = {}
        self._running: dict[int, Failure] = {}  # by pid: what its death would be
        self._listener: socket.socket | None = None
        if home:
            self._listener = socket.socket(socket.AF_UNIX, ipc.KIND)
            self._listener.bind(str(home / "mpi"))
            self._listener.listen(socket.SOMAXCONN)

    def add_rank(self, pid: int) -> None:
        """Takes a process to be of the job's world if it has the same launcher as this iprof."""
        self._servers |= {launchers.server_of(pid)} - {None}

    def sockets(self) -> list[socket.socket]:
        """Returns those that turn readable when there is a message."""
        return [*filter(None, [self._listener]), *self._unread]

    def poll(self) -> list[Failure]:
        """Returns the failures since the last call."""
        ended = list(filter(linux.has_ended, self._running))  # first, so that its last message is not missed
        failures: list[Failure] = []
        while ready := ipc.readable(self.sockets(), 0):
            for each in ready:
                if each is self._listener:
                    connection = Connection(each.accept()[0])
                    self._unread[connection.socket] = connection
                else:
                    with each:
                        failures += self._read(self._unread.pop(each))
        deaths = (self._running.pop(pid) for pid in ended if pid in self._running)
        return failures + [replace(each, at=time.monotonic()) for each in deaths]

    def _read(self, connection: Connection) -> list[Failure]:
        message, pid = connection.receive(), connection.peer().pid
        known = self._running.get(pid, Failure([]))
        if "abort" in message:
            held = [connection.socket.detach(), *known.descriptors]
            known.descriptors = []
            return [Failure(held, known.rank, _words(message["abort"]), message["is_of_all"])]
        if message:
            self._running.pop(pid, known).release()
        if "size" in message:
            is_jobs = message["size"] > 1 and launchers.server_of(pid) in self._servers
            self._running[pid] = Failure(connection.descriptors, message["rank"] if is_jobs else None)
            self.world_size = message["size"] if is_jobs else self.world_size
        return []

    def close(self) -> None:
        for each in self.sockets():
            each.close()
        self._listener, self._unread = None, {}


def _words(code: int | None) -> str:
    return "met an error on which MPI aborts" if code is None else f"called MPI_Abort with code {code}"
