"""Writes a roofline's file. It replaces only an earlier roofline."""

from __future__ import annotations

from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError

SIGNATURE = "drawn by thapi roofline"
SUFFIXES = (".svg", ".png", ".html")


def check(path: Path) -> None:
    """Raises ThapiError if the picture cannot be written. Call it before running the program."""
    if path.suffix.lower() not in SUFFIXES:
        raise ThapiError(f"cannot tell the format of {path}; end its name in one of {', '.join(SUFFIXES)}")
    save(path, b"")  # writing no bytes leaves the file as it is


def save(path: Path, picture: bytes) -> None:
    with atomic_write.signed(path, SIGNATURE, "roofline") as output:
        output.write(picture)
