"""Has a program record its stacks, and be sampled, by the collector of the recording at ``home``."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import socket
from pathlib import Path

from thapi_py.record.stacks.identities import own_namespace
from thapi_py.record.supervisor import ipc

SPOOL_NAME, SLOTS_NAME, SOCKET_NAME = "stacks", "cpu-samples", "collector"
SETTINGS = ("THAPI_STACKS", "THAPI_CPU_SAMPLES", "THAPI_CPU_EVENTS")
_ANSWER_SECONDS = 60


def what_is_missing() -> str | None:
    """Returns how to get what this installation lacks for stacks, if anything."""
    if not importlib.util.find_spec(f"{__package__}._unwind"):
        return "install libunwind-dev, then reinstall thapi-py with pip's --force-reinstall --no-cache-dir"
    return None if importlib.util.find_spec("drgn") else "run `pip install drgn`"


def settings(home: Path, pid: int, rank: int | None, program: str) -> dict[str, str]:
    """Returns the variables for the process ``pid``. Its samples begin when it executes ``program``."""
    found = {"THAPI_STACKS": str(home / SPOOL_NAME)} if (home / SPOOL_NAME).exists() else {}
    if (home / SLOTS_NAME).exists():
        found["THAPI_CPU_SAMPLES"] = str(home / SLOTS_NAME)
        # Python samples itself in any case, and would pay for both ways.
        samples = not re.fullmatch(r"python[\d.]*", os.path.basename(program))
        found |= {"THAPI_CPU_EVENTS": str(pid if samples else 0)} if _attach(home, pid, rank, samples) else {}
    return found


def _attach(home: Path, pid: int, rank: int | None, samples: bool) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, ipc.KIND) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(str(home / SOCKET_NAME))
        collector = ipc.Connection(connection)
        collector.send(namespace=own_namespace(), inner_pid=pid, rank=rank, samples=samples)
        return bool(collector.receive().get("is_attached"))
    return False
