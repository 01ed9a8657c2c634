"""Room set aside on a disk, so that a recording can be ended in order after something else has filled it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

_SIZE = 8 << 20


class Reserve:
    """Its file has no name, so that it goes with this process. Where it cannot be had, there is none."""

    def __init__(self, folder: Path) -> None:
        self._file: int | None = None
        with contextlib.suppress(OSError):
            self._file, name = tempfile.mkstemp(dir=folder)
            os.unlink(name)
            os.posix_fallocate(self._file, 0, _SIZE)

    def release_half(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(self._file, os.fstat(self._file).st_size // 2)

    def release(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.close(self._file)
            self._file = None
