"""Finds the CTF traces and manifests under the folders that the user names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from thapi_py.errors import ThapiError
from thapi_py.reader.metadata import Metadata, is_metadata
from thapi_py.store import manifest
from thapi_py.store.manifest import Manifest


@dataclass(frozen=True)
class Source:
    """One CTF trace. It has several folders if LTTng rotated it into chunks."""

    folders: list[Path]
    metadata: Metadata


@dataclass(frozen=True)
class Contents:
    sources: list[Source] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)


def discover(paths: Sequence[Path]) -> Contents:
    """A folder that is reached twice, by two paths or through a link, is read once."""
    files: dict[Path, None] = {}
    try:
        for path in paths:
            found = list(_marker_files(path, set()))
            if not found:
                raise ThapiError(f"{path} holds no trace; name a folder that iprof wrote")
            files.update(dict.fromkeys(found))
        # A newer format is refused before any of it is read.
        manifests = [Manifest.load(file) for file in files if file.name == manifest.FILE_NAME]
        return Contents(_group([file for file in files if file.name == "metadata"]), manifests)
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename}: {error.strerror}; {_cure(error)}") from None


def _cure(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "ask its owner for access"
    return "name a folder that iprof wrote"


def _marker_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    names = sorted(os.listdir(folder))
    folder = folder.resolve()
    if folder in seen:
        return
    seen.add(folder)
    for path in (folder / name for name in names):
        if path.is_dir():
            # A trace that is being saved is still whole behind its link.
            if not path.name.endswith(".saving"):
                yield from _marker_files(path, seen)
        elif path.name in (manifest.FILE_NAME, "thapi_metadata.yaml") or (
            path.name == "metadata" and path.is_file() and is_metadata(path)
        ):
            yield path


def _group(files: list[Path]) -> list[Source]:
    groups: dict[object, list[tuple[Path, Metadata]]] = {}
    for file in files:
        metadata = Metadata.load(file)
        groups.setdefault((metadata.uuid or file, metadata.hostname), []).append((file.parent, metadata))
    # Metadata only grows, so the longest covers all chunks.
    return [
        Source([folder for folder, _ in parts], max((each for _, each in parts), key=lambda m: len(m.text)))
        for parts in groups.values()
    ]
