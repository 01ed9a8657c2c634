"""The datagrams by which a job's supervisors reach each other, so that none has to watch the shared folder.

There is one message: a supervisor's random token, and the number of the latest alert or else 0. The answer
repeats the token if it is the receiver's own. A datagram commands nothing; it only makes its receiver read
the job's state. Where a firewall drops them, nodes are silent, and every wait for one has a limit.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import socket
import struct
import time
from collections.abc import Iterator

from thapi_py.record import linux
from thapi_py.record.supervisor import ipc

_MESSAGE = struct.Struct("!12sI")
_ANSWER_SECONDS = 0.25
_LOOPBACK = "127.0.0.1"


class Answer(enum.Enum):
    ALIVE = enum.auto()
    DEAD = enum.auto()  # its port is closed, or another's
    SILENT = enum.auto()


class Endpoint:
    """A supervisor's own port. ``alerts`` is the highest number that it has been sent."""

    def __init__(self, is_local: bool) -> None:
        self.alerts, self.address = 0, ""
        self.was_reached = False
        self._token = os.urandom(12)
        self._socket: socket.socket | None = None
        with contextlib.suppress(OSError):
            opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            opened.bind((_LOOPBACK if is_local else "", 0))
            self._socket = opened
            self.address = (
                f"{self._token.hex()} {opened.getsockname()[1]} {_network()} {socket.gethostname()}"
            )

    def answer(self, seconds: float) -> None:
        """Answers the next datagram, if one comes in that time."""
        if not self._socket:
            time.sleep(seconds)
        elif ipc.readable([self._socket], seconds):
            with contextlib.suppress(OSError, struct.error):
                data, sender = self._socket.recvfrom(_MESSAGE.size + 1)
                token, alerts = _MESSAGE.unpack(data)
                if token == self._token:
                    self.alerts, self.was_reached = max(self.alerts, alerts), True
                self._socket.sendto(token if token == self._token else b"?", sender)


def ask(address: str) -> Answer:
    try:
        with _sent(address, 0) as (connection, token):
            connection.settimeout(_ANSWER_SECONDS)
            return Answer.ALIVE if connection.recv(_MESSAGE.size) == token else Answer.DEAD
    except ConnectionRefusedError:
        return Answer.DEAD
    except (OSError, ValueError):
        return Answer.SILENT


def is_near(address: str) -> bool:
    """Returns whether a supervisor has our loopback device, so that no firewall is between us."""
    return _network() in address.split()


def notify(address: str, alerts: int) -> None:
    with contextlib.suppress(OSError, ValueError), _sent(address, alerts):
        pass


@contextlib.contextmanager
def _sent(address: str, alerts: int) -> Iterator[tuple[socket.socket, bytes]]:
    token, port, network, host = address.split(" ", 3)
    if not (target := _LOOPBACK if network == _network() else _resolved(host)):
        raise ValueError(f"{host} has no address")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.connect((target, int(port)))
        connection.send(_MESSAGE.pack(bytes.fromhex(token), alerts))
        yield connection, bytes.fromhex(token)


@functools.cache
def _resolved(host: str) -> str | None:
    """A loopback address would lead to this node's network, and the host is on another."""
    with contextlib.suppress(OSError):
        if not (address := socket.gethostbyname(host)).startswith("127.") and host != socket.gethostname():
            return address
    return None


@functools.cache
def _network() -> str:
    """Returns a word that only processes with the same loopback device share."""
    kernel = linux.boot_id()
    with contextlib.suppress(OSError):
        return f"{kernel}-{os.stat('/proc/self/ns/net').st_ino}"
    return kernel
