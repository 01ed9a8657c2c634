"""Saves a roofline, over nothing but an earlier one."""

from __future__ import annotations

from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError

SIGNATURE = "drawn by thapi roofline"
SUFFIXES = (".svg", ".png", ".html")


def check(path: Path) -> None:
    """Fails if the picture could not be saved, so that the program need not run first."""
    if path.suffix.lower() not in SUFFIXES:
        raise ThapiError(f"cannot tell the format of {path}; end its name in one of {', '.join(SUFFIXES)}")
    save(path, b"")  # an empty draft replaces nothing


def save(path: Path, picture: bytes) -> None:
    with atomic_write.signed(path, SIGNATURE, "roofline") as output:
        output.write(picture)
