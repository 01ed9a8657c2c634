"""Reserves disk space, so that a recording can end cleanly after something else has filled the disk."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from thapi_py.base.errors import NO_ROOM
from thapi_py.record import linux

_SIZE, _FOR_METADATA, _MARGIN = 8 << 20, 3 << 20, 1 << 18


class Reserve:
    """Holds space in an unlinked file, which goes with this process. On failure, nothing is reserved."""

    def __init__(self, folder: Path) -> None:
        self._file: int | None = None
        with contextlib.suppress(OSError):
            self._file, name = tempfile.mkstemp(dir=folder)
            os.unlink(name)
            os.posix_fallocate(self._file, 0, _SIZE)

    def make_room(self, path: Path, size: int) -> bool:
        """Allocates ``size`` bytes at the end of ``path``, shrinking the reserve if the disk is full.

        Returns False if the disk is still full. Space is allocated rather than just freed, since the program
        might take free space. If the file system cannot allocate ahead, the space is just freed.
        """
        while True:
            try:
                with path.open("r+b") as file:
                    linux.allocate_past_end(file.fileno(), size)
                return True
            except OSError as error:
                is_full = error.errno in NO_ROOM
            if not self._shrink(size + _MARGIN) or not is_full:
                return not is_full

    def _shrink(self, size: int) -> bool:
        """Frees up to ``size`` bytes, but keeps enough for the metadata. Returns whether it freed any."""
        if self._file is not None:
            with contextlib.suppress(OSError):
                if (left := os.fstat(self._file).st_size) > _FOR_METADATA:
                    os.ftruncate(self._file, max(left - size, _FOR_METADATA))
                    return True
        return False

    def release(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.close(self._file)
            self._file = None
