"""Starts and stops the process that condenses a staged trace, once that may be needed.

It is separate because it runs Polars, which may abort, and because its cuts must not hold up the supervisor.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import time
from dataclasses import asdict
from pathlib import Path

from thapi_py.record.supervisor import helpers
from thapi_py.record.supervisor.allowance import Allowance
from thapi_py.record.supervisor.bounds import Bounds
from thapi_py.store import folders
from thapi_py.store.condensed import cuts, pieces
from thapi_py.store.problems import Code, Problem

FAILURE_NAME = "condensing-failure"  # in the run's home
_LONG_SECONDS = 3.0  # after which even a small trace has the process, to publish its summary
_FIRST_BYTES = 1 << 18
_MARGIN = 2 << 30  # more than a node can write between two looks at its disk


class Condensing:
    def __init__(self, bounds: Bounds, staged: Path, home: Path) -> None:
        self._bounds, self._staged, self._home = bounds, staged, home
        self._allowance, self._began = Allowance(home), time.monotonic()
        self._allowance.set(max(bounds.allowance(0, bounds.first_free), 16 * _FIRST_BYTES))
        self._process: subprocess.Popen[bytes] | None = None
        self._so_far: Path | None = None
        self._problems: list[Problem] = []
        self._has_ended = False

    def attach(self, host: Path) -> None:
        self._so_far = folders.so_far(host)

    def watch(self, written: int) -> None:
        """``written`` is roughly the size of the trace so far."""
        if self._has_ended:
            return
        if self._process:
            if (status := self._process.poll()) is not None:
                self._fail(f"its process {helpers.fate(status)}")
            return
        try:
            free = shutil.disk_usage(self._staged).free
            is_large = written > _FIRST_BYTES and (
                self._bounds.is_chosen or free < self._bounds.wanted_free + _MARGIN
            )
            is_long = not self._bounds.keeps_raw and time.monotonic() - self._began > _LONG_SECONDS
            if is_large or (written and is_long):
                self._process, self._socket = helpers.start(
                    f"{__package__}.condensing_process",
                    *(self._staged, self._home, self._so_far, json.dumps(asdict(self._bounds))),
                )
            else:
                self._allowance.set(max(self._bounds.allowance(0, free), 16 * _FIRST_BYTES))
        except OSError as error:
            self._fail(f"its process did not start: {error.strerror}")

    def _fail(self, reason: str) -> None:
        self.stop()
        with contextlib.suppress(OSError):
            reason = (self._home / FAILURE_NAME).read_text(errors="replace") or reason
        if self._bounds.is_chosen:
            text = f"the trace could not be condensed while the program ran, and so grew on: {reason}"
            self._problems.append(Problem(Code.CONDENSED, text))

    def stop(self) -> list[Problem]:
        """A cut that is under way is given up, since it replaces its file in one step."""
        self._has_ended = True
        if self._process:
            helpers.kill(self._process)
            self._socket.close()
            self._process = None
            with contextlib.suppress(OSError):
                for folder in pieces.ctf_folders(self._staged):
                    cuts.discard_drafts(folder)
        self._allowance.lift()
        return self._problems
