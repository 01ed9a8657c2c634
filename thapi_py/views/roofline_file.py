"""Saves a roofline, over nothing but an earlier one."""

from __future__ import annotations

import os
from pathlib import Path

from thapi_py.errors import ThapiError
from thapi_py.views import drafts

SIGNATURE = "drawn by thapi roofline"
SUFFIXES = (".svg", ".png", ".html")


def check(path: Path) -> None:
    """Fails if the picture could not be saved, so that the program need not run first."""
    if path.suffix.lower() not in SUFFIXES:
        raise ThapiError(f"cannot tell the format of {path}; end its name in one of {', '.join(SUFFIXES)}")
    save(path, b"")  # an empty draft replaces nothing


def save(path: Path, picture: bytes) -> None:
    try:
        with drafts.replacing(lambda: _checked(path)) as output:
            output.write(picture)
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file with -o") from None


def _checked(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if not (path.exists() or os.path.lexists(target)):
        return target
    if target.is_file():
        with target.open("rb") as file:
            if SIGNATURE.encode() in file.read(2048):
                return target
    raise ThapiError(f"{path} exists and is not an earlier roofline; name a new file with -o")
