"""A supervisor's part in tracing the processes that MPI_Comm_spawn starts.

It tells the tracer which command to put ahead of theirs, and leaves ``starter.py`` the settings with which
they join this node's recording. The tracers log who was spawned and who came (tracepoints/mpi/spawns.c).
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import sys
from collections import Counter
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.record import launchers
from thapi_py.record.config import RecordingConfig

SETTINGS_PREFIX = "spawn-"

# On a node where our Python does not run, the shell starts the program itself. There is no "=" in this,
# since Hydra 4.0 would cut the word there.
_SCRIPT = (
    'set -- "$("$0" -Pm thapi_py.record.starter 2>&-)" "$@";'
    '[ "$1" ]&&exec "$0" -Pm thapi_py.record.starter {token} "$@";'
    'shift;command -v "$1">/dev/null&&exec "$@";exec ./"$@"'
)


class Spawns:
    def __init__(self, config: RecordingConfig, home: Path) -> None:
        self._config, self._home = config, home
        self._log = home / "spawns"
        self._log.touch()
        self._settings: Path | None = None

    def invite(self, root: Path) -> None:
        """Lets the processes that any node of the trace ``root`` spawns here join the recording."""
        if not launchers.started_by_mpi(os.environ):
            return
        from thapi_py.record.job.rendezvous import digest  # which a run without MPI does not need

        config, token = self._config, digest(root)[:12]
        settings = {
            "backends": [backend.name for backend in config.backends],
            "profile": config.profile,
            "start_paused": config.start_paused,
            "device_timer": config.device_timer,
            "stacks": config.stacks,
            "cpu_samples": config.cpu_samples,
        }
        self._settings = self._home / f"{SETTINGS_PREFIX}{token}"
        atomic_write.write(self._settings, json.dumps(settings).encode())
        words = ("/bin/sh", "-c", _SCRIPT.format(token=token), sys.executable)
        (self._home / "starter").write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))

    def are_awaited(self) -> bool:
        """Returns whether spawned processes still run here, and can be trusted to end.

        If a rank has left without MPI_Finalize, they may be stuck until the launcher sees its iprof exit.
        """
        with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return not self._counts()["unfinalized"]
        return False

    def close(self) -> int:
        """Admits no more. Returns how many this node spawned, less how many from any node it traced."""
        if self._settings:
            self._settings.unlink(missing_ok=True)
        counts = self._counts()
        return counts["started"] - counts["arrived"]

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        with contextlib.suppress(FileNotFoundError, ValueError):  # a full disk may have cut the last line
            for what, count in map(str.split, self._log.read_text().splitlines()):
                counts[what] += int(count)
        return counts
