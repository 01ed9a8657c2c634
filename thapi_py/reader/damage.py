"""The files of a trace that could be read only in part."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Damage(NamedTuple):
    file: Path
    state: str
    lost_bytes: int


# As in native/direct.h. An event that is not declared could be the fault of either file.
STATES = ("whole", "cut short", "corrupt", "corrupt, or its metadata is cut short", "unreadable")
_LARGEST_FILE = 1 << 50


def found(folders: Sequence[Path], reported: list[tuple[bytes, int, int]]) -> list[Damage]:
    """What the decoder reported, and what the indexes show besides."""
    files = {Path(os.fsdecode(path)): (STATES[state], lost) for path, state, lost in reported}
    for index in (each for folder in folders for each in folder.glob("index/*.idx")):
        file = index.parent.parent / index.stem
        exists = file.exists()
        if (missing := _size_by_index(index) - (file.stat().st_size if exists else 0)) > 0:
            state, lost = files.get(file, ("cut short" if exists else "missing", 0))
            files[file] = state, lost + missing
    return [Damage(file, *files[file]) for file in sorted(files)]


def _size_by_index(path: Path) -> int:
    """A file that is cut between two packets looks whole, except beside LTTng's index of it."""
    try:
        with path.open("rb") as index:
            magic, _, _, entry_size = struct.unpack(">4I", index.read(16))
            entries = (index.seek(0, os.SEEK_END) - 16) // max(entry_size, 1)
            if magic != 0xC1F1DCC1 or not entries:
                return 0
            index.seek(16 + (entries - 1) * entry_size)
            offset, bits = struct.unpack(">2Q", index.read(16))
        return int(size) if (size := offset + bits // 8) < _LARGEST_FILE else 0
    except (OSError, struct.error):
        return 0
