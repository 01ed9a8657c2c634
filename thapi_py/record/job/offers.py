"""The hidden files beside a trace through which a job's nodes find it. Removes those of killed jobs.

A file's first line names the running kernel of its author, who locks it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import time
from pathlib import Path

from thapi_py.record import linux
from thapi_py.store import folders

PREFIX = ".thapi-job-"
_STALE_SECONDS = 3600  # far more than the clocks of a cluster differ


def folder(output: Path | None) -> Path:
    return output.parent if output else folders.trace_home()


def _kernel() -> bytes:
    """Returns a line that no other machine has. Another machine might not see our locks."""
    return f"{linux.boot_id()}\n".encode()


class JobFile:
    """Creates the file, or raises FileExistsError."""

    def __init__(self, path: Path, text: str = "") -> None:
        self._path = path
        self._file = path.open("xb", buffering=0)
        try:
            with contextlib.suppress(OSError):  # some shared file systems have no locks
                fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(_kernel() + text.encode())
            os.fsync(self._file.fileno())  # or NFS would show it to other nodes only once it is closed
        except OSError:
            self.remove()
            raise

    def outlast_author(self) -> None:
        """Spoils the first line, so that ``sweep`` cannot tell when the author dies. The mtime stays."""
        with contextlib.suppress(OSError):
            status = self._path.stat()
            os.pwrite(self._file.fileno(), b"-", 0)
            os.utime(self._path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def remove(self) -> None:
        with contextlib.suppress(OSError), self._file:
            self._path.unlink()


def text_of(path: Path) -> bytes:
    return path.read_bytes().partition(b"\n")[2]


def sweep(output: Path | None) -> None:
    """Removes this user's files whose author has died on this machine, or that are an hour old."""
    with contextlib.suppress(OSError):
        for path in folder(output).glob(f"{PREFIX}*"):
            with contextlib.suppress(OSError):
                _remove_if_stale(path)


def _remove_if_stale(path: Path) -> None:
    status = path.lstat()
    if status.st_uid != os.geteuid():
        return
    if time.time() - status.st_ctime > _STALE_SECONDS:
        (path.rmdir if stat.S_ISDIR(status.st_mode) else path.unlink)()
    elif stat.S_ISREG(status.st_mode):
        with path.open("r+b") as file:
            if file.readline(64) == _kernel():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
