"""Sizes LTTng's per-CPU ring buffers, and finds the processes that write to them."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from thapi_py.base import limits
from thapi_py.record import linux

SUBBUFFERS = 8
_LARGEST_SUBBUFFER = 1 << 20
_SMALLEST_SUBBUFFER = 1 << 16  # an event must fit in one
_BUDGET = 256 << 20
_HEADER_ROOM = 1 << 14  # what a ring's file holds beside its sub-buffers


def subbuffer_size(
    folder: Path, cpus: int, file_limit: int | None = None, trace_room: int | None = None
) -> int:
    """Returns the largest size that keeps all rings within the budget and half the room in ``folder``."""
    budget = min(_BUDGET, shutil.disk_usage(folder).free // 2)
    if memory := limits.memory():  # the consumer and each traced process map them all
        budget = min(budget, memory // 16)
    if file_limit is not None:
        budget = min(budget, (file_limit - _HEADER_ROOM) * cpus)
    if trace_room is not None:  # a trace is condensed in whole packets, and what the rings hold must fit too
        budget = min(budget, max(trace_room, _LARGEST_SUBBUFFER // 4 * (SUBBUFFERS + 1) * cpus))
    size = _LARGEST_SUBBUFFER
    while size > _SMALLEST_SUBBUFFER and size * (SUBBUFFERS + 1) * cpus > budget:
        size //= 2
    return size


def writers(folder: Path) -> set[str]:
    """Returns the pids of the live processes that map the rings in ``folder``, other than LTTng's daemons."""
    if not folder.exists():
        return set()
    own = linux.Process.read("self")
    # The path up to the private folder's name could be spelt otherwise, or escaped.
    wanted = os.fsencode(f"/{folder.parent.name}/{folder.name}/")
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            other = linux.Process.read(pid)
            candidate = other.started > own.started and other.session != own.session and not other.dying
            if candidate and wanted in Path(f"/proc/{pid}/maps").read_bytes():
                found.add(pid)
    return found
