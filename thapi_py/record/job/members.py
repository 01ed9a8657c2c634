"""The connections between a node's ranks and its supervisor, which the first of them starts."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from thapi_py.record import linux
from thapi_py.record.config import RecordingConfig
from thapi_py.record.job.rendezvous import digest
from thapi_py.record.launchers import RankInfo
from thapi_py.record.supervisor import ipc, process
from thapi_py.record.supervisor.ipc import Connection

_EXIT_SECONDS = 5.0


def supervisors(
    config: RecordingConfig, rank_info: RankInfo, supervise: Callable[[socket.socket], object]
) -> Iterator[Connection]:
    """Yields connections to try until one is accepted. A supervisor refuses a rank of another run."""
    run = rank_info.job, rank_info.launch, config.output, str(config.traced_ranks)
    name = digest(os.geteuid(), socket.gethostname(), rank_info.node, run)
    for attempt in itertools.count():
        address = f"\0thapi-{name}-{attempt}"  # an abstract socket, which is never left stale
        while not (connection := _connect(address)):
            listener = socket.socket(socket.AF_UNIX, ipc.KIND)
            try:
                listener.bind(address)
            except OSError as error:
                listener.close()
                if error.errno != errno.EADDRINUSE:
                    raise
                time.sleep(0.005)
            else:
                listener.listen(socket.SOMAXCONN)
                process.fork(supervise, listener)
        if connection.is_own():
            connection.send([each for each in (1, 2) if _is_open(each)], rank=rank_info.rank)
            yield connection
        connection.socket.close()


def await_exit(supervisor: Connection) -> None:
    """Waits for a supervisor that has released all ranks. It outlives its connection, on a busy node by much.

    Slurm sleeps a second if a node's tasks leave a process behind. In that time, its PMIx server would kill
    the job for a rank that has ended without MPI_Finalize.
    """
    deadline = time.monotonic() + _EXIT_SECONDS
    supervisor.wait(_EXIT_SECONDS)
    for folder in supervisor.descriptors:
        with contextlib.suppress(OSError):
            while not linux.has_ended(f"self/fd/{folder}") and time.monotonic() < deadline:
                time.sleep(0.001)


def _connect(address: str) -> Connection | None:
    connection = socket.socket(socket.AF_UNIX, ipc.KIND)
    if connection.connect_ex(address):
        connection.close()
        return None
    return Connection(connection)


def _is_open(descriptor: int) -> bool:
    return os.path.exists(f"/proc/self/fd/{descriptor}")


@dataclass
class Member:
    connection: Connection
    rank: int = -1  # until it has said
    admitted: bool = False
    ended_at: float | None = None
    failed: bool = False


class Members:
    """The ranks that are connected. The supervisor prints to the stdout and stderr of the lowest."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener: socket.socket | None = listener
        self._members: dict[socket.socket, Member] = {}
        self._printer: Member | None = None

    def __iter__(self) -> Iterator[Member]:
        return iter(sorted(self._members.values(), key=lambda member: member.rank))

    def __len__(self) -> int:
        return len(self._members)

    def first_waiting(self) -> Member | None:
        return next((each for each in self if each.rank >= 0 and not each.admitted), None)

    def admit(self, member: Member) -> None:
        member.admitted = True
        if not self._printer or member.rank < self._printer.rank:
            self._print_through(member)

    def _print_through(self, member: Member) -> None:
        self._printer = member
        for standard, descriptor in enumerate(member.connection.descriptors, 1):
            os.dup2(descriptor, standard)

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def messages(
        self, seconds: float, others: list[socket.socket]
    ) -> Iterator[tuple[Member, dict[str, Any]]]:
        """Waits up to ``seconds`` for a message, or for ``others`` to turn readable. Yields all that came."""
        ipc.readable([*self._sockets(), *others], seconds)
        while ready := ipc.readable(self._sockets(), 0):
            for each in ready:
                if each is not self._listener:
                    yield self._members[each], self._members[each].connection.receive()
                elif (connection := Connection(each.accept()[0])).is_own():
                    self._members[connection.socket] = Member(connection)

    def _sockets(self) -> list[socket.socket]:
        return [*filter(None, [self._listener]), *self._members]

    def dismiss(self, member: Member, **message: object) -> None:
        if message:
            member.connection.send(**message)
        del self._members[member.connection.socket]
        # Hydra may not notice a rank's death while its stdout is open.
        other = next((each for each in self if each.admitted), None)
        if member is self._printer and (member.failed or member.ended_at is None) and other:
            self._print_through(other)
        while member.connection.descriptors:
            os.close(member.connection.descriptors.pop())
        member.connection.socket.close()

    def release_all(self, outcome: dict[str, object]) -> None:
        """Lets every rank go once this process has ended, which they learn with ``await_exit``.

        An error is sent to the lowest rank, and to all that have not started.
        """
        members = list(self)
        if "error" in outcome and (not members or (members[0].admitted and not members[0].ended_at)):
            os.write(2, f"iprof: {outcome['error']}\n".encode(errors="backslashreplace"))
        folder = []  # not a pid, since each rank may be in a container
        with contextlib.suppress(OSError):
            folder.append(os.open("/proc/self", os.O_RDONLY))
        for member in members:
            own = outcome if member is members[0] or not member.admitted else {}
            member.connection.send(folder, **own, done=True, is_exiting=True)
            member.connection.socket.detach()
