"""Starts and stops the process that collects stacks and CPU samples (record/stacks/collector.py)."""

from __future__ import annotations

import contextlib
import json
import socket
import subprocess
from pathlib import Path

from thapi_py.record.config import RecordingConfig
from thapi_py.record.supervisor import helpers, ipc
from thapi_py.store import problems
from thapi_py.store.problems import Problem

_START_SECONDS = 60
_HASTY_SECONDS, _PATIENT_SECONDS = 5, 900  # for symbols. Gigabytes of DWARF take minutes


class Collection:
    def __init__(self, config: RecordingConfig, staged: Path, home: Path) -> None:
        options = {"of_calls": config.stacks, "of_samples": config.cpu_samples}
        self._process, self._socket = helpers.start(
            "thapi_py.record.stacks.collector",
            *(staged, home, json.dumps(options | {"start_paused": config.start_paused})),
        )
        self._is_busy = True

    def await_start(self) -> None:
        self._await_answer(_START_SECONDS)

    def resolve(self, waits: bool) -> None:
        """Asks for the symbols of the stacks so far, since the job may be killed before it is saved."""
        self._await_answer(0)
        if not self._is_busy:
            with contextlib.suppress(OSError):
                self._socket.send(b".")
                self._is_busy = True
        self._await_answer(_HASTY_SECONDS if waits else 0)

    def _await_answer(self, seconds: float) -> None:
        if self._is_busy and ipc.readable([self._socket], seconds):
            self._is_busy = False
            with contextlib.suppress(OSError):
                self._socket.recv(1)

    def begin_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def stop(self, in_haste: bool) -> list[Problem]:
        try:
            status = self._process.wait(_HASTY_SECONDS if in_haste else _PATIENT_SECONDS)
            fate = helpers.fate(status) if status else None
        except subprocess.TimeoutExpired:
            self.kill()
            fate = "ran out of time"
        said = f"{problems.OF_STACKS}some are missing, or lack symbols: the process that collects them {fate}"
        return problems.other([said] if fate else [])

    def kill(self) -> None:
        helpers.kill(self._process)
