"""Finds the files of a trace that could be read only in part."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from thapi_py.base.extensions import DamagedFile, FileState


class Damage(NamedTuple):
    file: Path
    state: str
    lost_bytes: int


_STATES = {
    FileState.CUT: "cut short",
    FileState.CORRUPT: "corrupt",
    FileState.UNDECLARED: "corrupt, or its metadata is cut short",
    FileState.UNREADABLE: "unreadable",
}
_LARGEST_FILE = 1 << 50


def described(file: DamagedFile) -> Damage:
    return Damage(Path(os.fsdecode(file["path"])), _STATES[FileState(file["state"])], file["lost_bytes"])


def found(folders: Sequence[Path], reported: list[DamagedFile]) -> list[Damage]:
    """Returns the damage that the decoder reported, and any more that LTTng's index files show."""
    files = {each.file: (each.state, each.lost_bytes) for each in map(described, reported)}
    for index in (each for folder in folders for each in folder.glob("index/*.idx")):
        file = index.parent.parent / index.stem
        exists = file.exists()
        if (missing := _size_by_index(index) - (file.stat().st_size if exists else 0)) > 0:
            state, lost = files.get(file, ("cut short" if exists else "missing", 0))
            files[file] = state, lost + missing
    return [Damage(file, *files[file]) for file in sorted(files)]


def _size_by_index(path: Path) -> int:
    """Returns a stream file's size according to its index, or 0. Only that shows a cut between packets."""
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
