"""Starts and stops the telemetry subprocess. It is separate because vendor libraries can hang or crash."""

from __future__ import annotations

import contextlib
import subprocess
from pathlib import Path

from thapi_py.record.supervisor import helpers
from thapi_py.store.folders import SAMPLES_NAME
from thapi_py.store.problems import Code, Problem

INTERVAL = 0.1
_START_SECONDS = 20
_STOP_SECONDS = 3


class Sampling:
    """The telemetry subprocess. It starts at once, so that it looks for devices while LTTng starts."""

    def __init__(self, staged: Path, home: Path) -> None:
        self._notes = home / "telemetry-notes"
        self._notes.touch()
        self._has_begun = False
        self._troubles: list[str] = []
        self._process, self._socket = helpers.start(
            f"{__package__}.sampling_process", staged / SAMPLES_NAME, self._notes, INTERVAL
        )

    def begin(self) -> None:
        """Starts sampling, and returns once the first sample is written."""
        if self._has_begun:
            return
        self._has_begun = True
        self._socket.settimeout(_START_SECONDS)
        try:
            self._socket.send(b".")
            self._socket.recv(1)
        except TimeoutError:
            self._troubles.append(
                f"the program started unsampled, as no device answered in {_START_SECONDS} s"
            )
        except OSError:
            pass  # the process has died, which ``stop`` reports

    def stop(self) -> list[Problem]:
        """Stops sampling. Returns the process's warnings and failures as problems."""
        self._socket.close()
        try:
            if status := self._process.wait(_STOP_SECONDS):
                self._troubles.append(
                    f"the sampling process {helpers.fate(status)}, so later samples are missing"
                )
        except subprocess.TimeoutExpired:
            self._troubles.append("the sampling process hung, so later samples are missing")
            self.kill()
        notes = []
        with contextlib.suppress(OSError):
            notes = self._notes.read_text("utf-8", "replace").splitlines()
        return [Problem(Code.TELEMETRY, f"telemetry: {each}") for each in (*notes, *self._troubles)]

    def kill(self) -> None:
        helpers.kill(self._process)
