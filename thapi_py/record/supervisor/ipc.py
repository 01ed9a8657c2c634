"""Messages between iprof and its supervisor: JSON over a Unix socket of packets."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

KIND = socket.SOCK_SEQPACKET
_LARGEST = 1 << 16


class Peer(NamedTuple):
    pid: int
    uid: int


class Connection:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptors: list[int] = []  # file descriptors received with messages

    def send(self, descriptors: Sequence[int] = (), /, **message: object) -> None:
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self.socket, [json.dumps(message).encode()], descriptors)

    def wait(self, seconds: float) -> bool:
        return bool(readable([self.socket], seconds))

    def receive(self) -> dict[str, Any]:
        """Returns the next message, or an empty one if the other end has gone."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, _LARGEST, 2)
        except ConnectionError:
            return {}
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.descriptors += descriptors
        return dict(json.loads(data or "{}"))

    def peer(self) -> Peer:
        credentials = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3I"))
        return Peer(*struct.unpack("3I", credentials)[:2])

    def is_own(self) -> bool:
        """Returns whether the process at the other end belongs to this user."""
        return self.peer().uid == os.geteuid()


def readable(sockets: Sequence[socket.socket], seconds: float) -> list[socket.socket]:
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(seconds * 1000)}
    return [each for each in sockets if each.fileno() in ready]
