"""Room set aside on a disk, so that a recording can be ended in order after something else has filled it."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from pathlib import Path

from thapi_py.record import linux

_SIZE, _FOR_METADATA, _MARGIN = 8 << 20, 3 << 20, 1 << 18


class Reserve:
    """Its file has no name, so that it goes with this process. Where it cannot be had, there is none."""

    def __init__(self, folder: Path) -> None:
        self._file: int | None = None
        with contextlib.suppress(OSError):
            self._file, name = tempfile.mkstemp(dir=folder)
            os.unlink(name)
            os.posix_fallocate(self._file, 0, _SIZE)

    def make_room(self, path: Path, size: int) -> bool:
        """For that much more at the end of a file. Room that was only set free, the program might take.

        False if the disk is full all the same. Where room cannot be booked, it is set free.
        """
        while True:
            try:
                with path.open("r+b") as file:
                    linux.allocate_past_end(file.fileno(), size)
                return True
            except OSError as error:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not self._shrink(size + _MARGIN) or not is_full:
                return not is_full

    def _shrink(self, size: int) -> bool:
        """The last of it is kept for the metadata."""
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
