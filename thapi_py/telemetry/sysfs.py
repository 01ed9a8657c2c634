"""Reads attributes in sysfs, any of which may be missing, forbidden or failing."""

from __future__ import annotations

from pathlib import Path


def text(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096).decode(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path | None) -> int | None:
    try:
        return int(text(path)) if path else None
    except ValueError:
        return None
