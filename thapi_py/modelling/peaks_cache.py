"""Caches measured peaks. Nodes of a cluster share a home folder, so each machine has its own files."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.modelling.peaks import Peak, Peaks, processor

log = logging.getLogger("thapi_py")

_VERSION = 1


def load(cpus: Collection[int]) -> Peaks | None:
    try:
        saved = json.loads(_path(cpus).read_bytes())
        peaks = Peaks(**saved | {key: Peak(**saved[key]) for key in ("double", "single", "memory")})
        is_sound = (
            (peaks.processor, peaks.cpus) == (processor(), len(cpus))
            and isinstance(peaks.doubts, list)
            and all(
                0 < each.rate < math.inf and each.size > 0 and isinstance(each.benchmark, str)
                for each in (peaks.double, peaks.single, peaks.memory)
            )
        )
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    return peaks if is_sound else None


def save(cpus: Collection[int], peaks: Peaks) -> None:
    path = _path(cpus)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic_write.write(path, json.dumps(asdict(peaks), indent=2).encode())
    except OSError as error:
        log.warning("cannot keep the peaks in %s: %s; set XDG_CACHE_HOME", path.parent, error.strerror)


def _path(cpus: Collection[int]) -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache"))
    # Two threads of one core, two cores, and two sockets have different peaks.
    spread = [_distinct(cpus, each) for each in ("thread_siblings_list", "physical_package_id")]
    machine = hashlib.sha256(ascii((_VERSION, os.uname().nodename, processor(), spread)).encode())
    return folder / "thapi" / "peaks" / f"{machine.hexdigest()[:16]}-{len(cpus)}.json"


def _distinct(cpus: Collection[int], name: str) -> int:
    try:
        return len({Path(f"/sys/devices/system/cpu/cpu{each}/topology/{name}").read_text() for each in cpus})
    except OSError:
        return 0
