"""The file of ``-l``: which word names it, and how it is replaced without harm to anything else."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.store import folders

_SUFFIXES = (".pftrace", ".perfetto-trace", ".perfetto", ".pb")
# A trace starts with a packet, and a timeline soon describes a track (field 60) that begins with its uuid.
# Those bytes are not UTF-8, so no text matches.
_TIMELINE = re.compile(rb"\n.{1,256}?\xe2\x03[\x80-\xff]?[\x00-\x7f]\x08", re.DOTALL)


def is_named_by(words: Sequence[str], replays: bool) -> bool:
    """Whether the first of the words after ``-l`` is its file, and not a program or a trace."""
    if not words or words[0].startswith("-"):
        return False
    word, *rest = words
    if replays:
        return not os.path.isdir(word)
    if shutil.which(word) and not _is_timeline(Path(word)):
        # `-l test -- ./app` and `-l time -r DIR` do not mean those commands.
        is_before_program = len(rest) > 1 and rest[0] == "--" and shutil.which(rest[1])
        is_before_replay = rest[:1] in (["-r"], ["--replay"]) and rest[1:] and _is_trace(rest[1])
        return os.sep not in word and bool(is_before_program or is_before_replay)
    return word.endswith(_SUFFIXES) or bool(rest and (rest[0].startswith("-") or shutil.which(rest[0])))


def _is_trace(word: str) -> bool:
    return os.path.isfile(os.path.join(word, folders.MARK_NAME))


def _is_timeline(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_TIMELINE.match(file.read(512)))


def check(path: Path) -> Path:
    """Returns the file to write, with links resolved, or raises ThapiError. It changes nothing on disk."""
    target = Path(os.path.realpath(folders.absolute(path)))
    if os.path.isdir(target):
        raise ThapiError(f"-l: {path} is a folder; name a file, or write `iprof -r -l {path}` to replay it")
    if os.path.lexists(target) and not _is_timeline(target):
        raise ThapiError(f"-l: {path} exists and is not a timeline; name another file, as in --timeline=FILE")
    is_writable = os.path.isdir(target.parent) and os.access(target.parent, os.W_OK | os.X_OK)
    if not is_writable or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise ThapiError(f"-l: cannot write {path}; name a file in a writable folder")
    if len(os.fsencode(target.name)) > os.pathconf(target.parent, "PC_NAME_MAX"):
        raise ThapiError(f"-l: the name of {path} is too long; choose a shorter one")
    return target


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """``path`` changes only if the block ends well and has written something."""
    try:
        with atomic_write.replacing(lambda: check(path)) as output:
            yield output
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; replay with `iprof -r -l FILE`") from None
