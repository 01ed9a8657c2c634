"""The process that keeps a staged trace within its bounds, and publishes its summary so far.

It runs until it is killed, or its supervisor dies. Polars is loaded at the first cut.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

from thapi_py.base import limits
from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.supervisor import ipc
from thapi_py.record.supervisor.allowance import Allowance
from thapi_py.record.supervisor.bounds import Bounds
from thapi_py.record.supervisor.condensing import FAILURE_NAME
from thapi_py.store import ring_files
from thapi_py.store.condensed import cuts, pieces
from thapi_py.store.ring_files import RingFiles

_NAP_SECONDS, _PUBLISHING_SECONDS = 0.05, 10.0
_READER_SECONDS = 5.0  # for which the pieces stay for a reader of the running trace
_LEAST_ALLOWANCE = 8 << 20  # while nothing can be condensed, so that the program never waits in vain
_MOST_THREADS = 4


class _Condenser:
    def __init__(self, staged: Path, home: Path, so_far: Path, bounds: Bounds) -> None:
        self._staged, self._so_far, self._bounds = staged, so_far, bounds
        self._allowance, self._rings = Allowance(home), RingFiles(home / ring_files.FOLDER_NAME)
        self._cuts: dict[Path, cuts.Cut] = {}
        self._blocked_since: float | None = None
        self._began, self._next_publishing, self._published = time.monotonic(), 0.0, 0

    def step(self) -> bool:
        """Returns whether it has made a cut."""
        bounds, free = self._bounds, shutil.disk_usage(self._staged).free
        if not bounds.is_chosen and free > 2 * bounds.wanted_free:
            self._allowance.set(bounds.allowance(0, free))
            return False
        streams = {
            each: pieces.Streams(each, self._cuts.get(each)) for each in pieces.ctf_folders(self._staged)
        }
        self._remove_condensed(streams, is_urgent=free < bounds.wanted_free)
        size = sum(each.size() for each in streams.values())
        free = shutil.disk_usage(self._staged).free
        allowance = bounds.allowance(size, free)
        if excess := bounds.excess(size, free):
            self._allowance.set(allowance)
            if self._cut(
                streams, excess if excess < size else None, bounds.cause(size, self._staged.parents[1])
            ):
                return True
        self._allowance.set(max(allowance, _LEAST_ALLOWANCE))
        return False

    def _cut(self, streams: dict[Path, pieces.Streams], size: int | None, cause: str) -> bool:
        from thapi_py.ingest.condensed import cutting

        until = None if size is None else pieces.time_after(streams.values(), size)
        made = {each: cutting.cut_running(each, self._rings, until, cause) for each in streams}
        self._cuts |= {folder: cut for folder, cut in made.items() if cut}
        return any(made.values())

    def _remove_condensed(self, streams: dict[Path, pieces.Streams], is_urgent: bool) -> None:
        is_due = is_urgent or time.monotonic() - (self._blocked_since or float("inf")) > _READER_SECONDS
        was_blocked = False
        for folder in self._cuts.keys() & streams.keys():
            with pieces.locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
                if is_free or is_due:
                    streams[folder].remove_condensed()
                was_blocked |= not is_free
        self._blocked_since = (
            (self._blocked_since or time.monotonic()) if was_blocked and not is_due else None
        )

    def publish_if_due(self) -> None:
        """Other machines cannot see the staged trace. The longer a job has run, the less often it writes."""
        began = time.monotonic()
        # A short run is spared loading Polars.
        is_short = not self._cuts and began - self._began < _PUBLISHING_SECONDS
        if self._bounds.keeps_raw or is_short or began < self._next_publishing:
            return
        if (written := sum(each.written for each in self._rings.positions().values())) != self._published:
            from thapi_py.ingest.condensed import cutting

            with contextlib.suppress(OSError, ThapiError):  # the shared folder may be full, or away
                cutting.publish(self._staged, self._so_far)
                self._published = written
        pause = min(60.0, max(_PUBLISHING_SECONDS, (began - self._began) / 20))
        self._next_publishing = began + max(pause, 20 * (time.monotonic() - began))


def main(staged: str, home: str, so_far: str, bounds: str) -> None:
    linux.signal_on_parent_death(signal.SIGKILL)
    # The disk of the trace may be full, and what waits in files during a cut is no larger than that cut.
    os.environ["THAPI_TMPDIR"] = home
    os.environ["POLARS_MAX_THREADS"] = str(min(limits.cores(), _MOST_THREADS))
    limits.fit_threads()
    if limits.are_tight():
        limits.fit_libraries()
    condenser = _Condenser(Path(staged), Path(home), Path(so_far), Bounds(**json.loads(bounds)))
    supervisor = socket.socket(fileno=0)
    try:
        while not ipc.readable([supervisor], 0 if condenser.step() else _NAP_SECONDS):
            condenser.publish_if_due()
    except Exception as error:
        (Path(home) / FAILURE_NAME).write_text(str(error) if isinstance(error, ThapiError) else repr(error))
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
