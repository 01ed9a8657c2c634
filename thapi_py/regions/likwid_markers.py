"""Calls LIKWID's marker API from inside the measured program."""

from __future__ import annotations

import atexit
import ctypes
import hashlib
import os
import threading

LIBRARY = "liblikwid.so.5"
CLAIM = "markers"  # a lock file beside the regions' totals; holds the error if the library did not load


def tag_of(name: str) -> str:
    """Returns a region's LIKWID tag. It is a hash, as tags must be short and free of spaces and commas."""
    return "thapi_" + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]


class Markers:
    def __init__(self) -> None:
        self._library = ctypes.PyDLL(LIBRARY)
        self._pid = os.getpid()
        self._thread = threading.local()
        self._tags: dict[str, bytes] = {}
        self._library.likwid_markerInit()
        atexit.register(self._close)

    @classmethod
    def claim(cls, folder: str) -> Markers | None:
        """Returns markers to the first process only, since each would overwrite LIKWID's one result file."""
        if not all(f"LIKWID_{name}" in os.environ for name in ("FILEPATH", "MODE", "EVENTS", "THREADS")):
            return None
        try:
            with open(f"{folder}/{CLAIM}", "x") as file:
                try:
                    return cls()
                except (OSError, AttributeError) as error:
                    file.write(str(error))
        except OSError:
            pass
        return None

    def cpu(self) -> int | None:
        """Returns the CPU that the calling thread is pinned to.

        Returns None if the thread may migrate: LIKWID would subtract one CPU's count from another's.
        """
        if not hasattr(self._thread, "cpu"):
            self._library.likwid_markerThreadInit()
            allowed = os.sched_getaffinity(0)
            self._thread.cpu = min(allowed) if len(allowed) == 1 else None
        cpu: int | None = self._thread.cpu
        return cpu

    def start(self, name: str) -> bool:
        if name not in self._tags:
            self._tags[name] = tag_of(name).encode()
        return bool(self._library.likwid_markerStartRegion(self._tags[name]) == 0)

    def stop(self, name: str) -> None:
        self._library.likwid_markerStopRegion(self._tags[name])

    def _close(self) -> None:
        if os.getpid() == self._pid:
            self._library.likwid_markerClose()
