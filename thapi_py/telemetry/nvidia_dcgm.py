"""Reads SM activity from ``dcgmi dmon``. A thread follows its output, so that a read never blocks."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from thapi_py.telemetry.source import Values

# By metric: DCGM's field id, and the factor that converts to our unit.
_FIELDS = {
    "smact": (1002, 100),
    "smocc": (1003, 100),
    "tensor": (1004, 100),
    "dram": (1005, 100),
    "txpci": (1009, 1),
    "rxpci": (1010, 1),
    "wrrdma": (1011, 1),
    "rdrdma": (1012, 1),
}
_PERIOD_MS = 100
_STALE_AFTER = 0.5  # seconds
_LISTED = re.compile(r"^\| (\d+) +\|[^+]*?Device UUID: (\S+)", re.MULTILINE)


class _Rows:
    """One GPU's rows since it was last read."""

    def __init__(self) -> None:
        self.unread: defaultdict[str, list[float]] = defaultdict(list)
        self.latest: dict[str, float] = {}
        self.at: float | None = None

    def add(self, cells: list[str]) -> None:
        is_first, self.at = self.at is None, time.monotonic()
        self.latest = {}
        if is_first:  # the first row covers no interval
            return
        for cell, (name, (_, factor)) in zip(cells, _FIELDS.items(), strict=True):
            if re.fullmatch(r"\d+(\.\d+)?", cell):
                self.latest[name] = float(cell) * factor
                self.unread[name].append(self.latest[name])

    def take(self) -> Values:
        means = {name: sum(values) / len(values) for name, values in self.unread.items()}
        self.unread.clear()
        is_fresh = self.at is not None and time.monotonic() - self.at < _STALE_AFTER
        return means or (self.latest if is_fresh else {})


class Dcgm:
    def __init__(self) -> None:
        self._rows: dict[str, _Rows] = {}  # by UUID, since DCGM's numbers need not be NVML's
        self._troubles: dict[str, str] = {}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._released: set[str] = set()
        self._closed = False

    def watch(self, uuid: str) -> None:
        self._rows[uuid] = _Rows()

    def start(self) -> None:
        if os.environ.get("THAPI_DCGM") == "0":
            self._fail("THAPI_DCGM is 0")
        elif not shutil.which("dcgmi"):
            self._fail("no dcgmi")
        elif self._rows:
            threading.Thread(target=self._follow, name="thapi-dcgm", daemon=True).start()

    def read(self, uuid: str) -> Values:
        with self._lock:
            return self._rows[uuid].take()

    def trouble(self, uuid: str) -> str:
        return self._troubles.get(uuid, "")

    def release(self, uuid: str) -> None:
        """Stops ``dcgmi`` once every watched GPU has been released."""
        with self._lock:
            self._released.add(uuid)
            if self._rows.keys() - self._released:
                return
            self._closed = True
        if self._process:
            self._process.terminate()  # so that it can remove its watches
            try:
                self._process.wait(1)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def _fail(self, reason: str) -> None:
        if not self._closed:
            self._troubles = dict.fromkeys(self._rows, reason) | self._troubles

    def _lines(self, *arguments: str) -> Iterator[str]:
        unbuffered = ["stdbuf", "-oL"] if shutil.which("stdbuf") else []
        with self._lock:
            if self._closed:
                return
            self._process = process = subprocess.Popen(
                [*unbuffered, "dcgmi", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,  # sampling may outlive a Ctrl-C
            )
        with process:
            yield from process.stdout or ()

    def _follow(self) -> None:
        reason = "dcgmi ended"
        with contextlib.suppress(OSError):
            listing = "".join(self._lines("discovery", "-l"))
            numbers = {uuid: number for number, uuid in _LISTED.findall(listing)}
            error = re.search(r"Error.*", listing)
            unlisted = self._rows.keys() - numbers.keys()
            self._troubles = dict.fromkeys(unlisted, error[0] if error else "the GPU is not listed")
            gpus = {numbers[uuid]: uuid for uuid in self._rows if uuid in numbers}
            if not gpus:
                return
            fields = ",".join(str(number) for number, _ in _FIELDS.values())
            for line in self._lines("dmon", "-e", fields, "-i", ",".join(gpus), "-d", str(_PERIOD_MS)):
                cells = line.split()
                is_whole = len(cells) == 2 + len(_FIELDS) and line.endswith("\n")
                if is_whole and cells[0] == "GPU" and cells[1] in gpus:
                    with self._lock:
                        if gpus[cells[1]] not in self._released:  # nobody would take its rows
                            self._rows[gpus[cells[1]]].add(cells[2:])
                elif "Error" in line:
                    reason = line.strip()
        self._fail(reason)
