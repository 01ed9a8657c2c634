"""Has a program record its stacks, and be sampled, by the collector of the recording at ``home``."""

from __future__ import annotations

import contextlib
import socket
from pathlib import Path

from thapi_py.record.stacks.identities import own_namespace
from thapi_py.record.supervisor import ipc

SPOOL_NAME, SLOTS_NAME, SOCKET_NAME = "stacks", "cpu-samples", "collector"
SETTINGS = ("THAPI_STACKS", "THAPI_CPU_SAMPLES", "THAPI_CPU_EVENTS")
_ANSWER_SECONDS = 60


def settings(home: Path, pid: int, rank: int | None) -> dict[str, str]:
    """Returns the variables that the process ``pid`` needs. Its samples begin with its next exec."""
    found = {"THAPI_STACKS": str(home / SPOOL_NAME)} if (home / SPOOL_NAME).exists() else {}
    if (home / SLOTS_NAME).exists():
        found["THAPI_CPU_SAMPLES"] = str(home / SLOTS_NAME)
        found |= {"THAPI_CPU_EVENTS": "1"} if _attach(home, pid, rank) else {}
    return found


def _attach(home: Path, pid: int, rank: int | None) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, ipc.KIND) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(str(home / SOCKET_NAME))
        collector = ipc.Connection(connection)
        collector.send(namespace=own_namespace(), inner_pid=pid, rank=rank)
        return bool(collector.receive().get("is_attached"))
    return False
