"""Finds the CTF traces and manifests under the folders that the user names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from thapi_py.errors import ThapiError
from thapi_py.reader.metadata import Metadata, is_metadata
from thapi_py.store import folders, manifest
from thapi_py.store.manifest import Manifest

_ROOT_FILES = (manifest.FILE_NAME, "thapi_metadata.yaml")
_PACKET_MAGIC = (bytes.fromhex("c11ffcc1"), bytes.fromhex("c1fc1fc1"))


@dataclass(frozen=True)
class Source:
    """One CTF trace. It has several folders if LTTng rotated it into chunks."""

    folders: list[Path]
    metadata: Metadata


@dataclass(frozen=True)
class Contents:
    sources: list[Source] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # a sentence for each part that is gone

    @property
    def problems(self) -> list[str]:
        return [*(problem for each in self.manifests for problem in each.problems), *self.missing]


def discover(paths: Sequence[Path]) -> Contents:
    """A folder that is reached twice, by two paths or through a link, is read once."""
    files: dict[Path, None] = {}
    try:
        for path in paths:
            folders.absolute(path)
            found = list(_marker_files(path, set()))
            if not found:
                raise ThapiError(f"{path} holds no trace; name a folder that iprof wrote")
            files.update(dict.fromkeys(found))
        # A newer format is refused before any of it is read.
        manifests = {file.parent: Manifest.load(file) for file in files if file.name == manifest.FILE_NAME}
        traces = [file.parent for file in files if file.name == "metadata"]
        gaps: dict[Path, str] = {}
        for root in dict.fromkeys(file.parent for file in files if file.name in _ROOT_FILES):
            gaps.update(_gaps(root, manifests.get(root), set(traces)))
        contents = Contents(
            _group([folder / "metadata" for folder in traces if folder not in gaps]),
            list(manifests.values()),
            [
                f"trace data is missing: {path} {fault}; restore it, or record again"
                for path, fault in gaps.items()
            ],
        )
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename}: {error.strerror}; {_cure(error)}") from None
    if contents.missing and not contents.sources:
        raise ThapiError(contents.missing[0])
    return contents


def _gaps(root: Path, described: Manifest | None, traces: set[Path]) -> Iterator[tuple[Path, str]]:
    """What is gone from one recording. An empty host folder is whole: its program made no call."""
    # A recording that failed may never have had streams, and says so itself.
    had_streams = described is not None and not described.problems
    for host in (root / name for name in (described.hosts if described else sorted(os.listdir(root)))):
        if host.is_dir():
            if not host.name.endswith(".saving"):
                yield from _gaps_of_host(host.resolve(), traces, had_streams)
        elif host.is_symlink() and not host.exists():
            yield host, f"is a link to {os.readlink(host)}, which does not exist on this machine"
        elif described:
            yield host, "is not there"


def _gaps_of_host(host: Path, traces: set[Path], had_streams: bool) -> Iterator[tuple[Path, str]]:
    for name, _, names in os.walk(host):
        folder = Path(name)
        if folder not in traces:
            if any(_is_stream(folder / each) for each in names):
                yield folder, "has no metadata file"
        elif had_streams and names == ["metadata"]:
            yield folder, "has no stream files"


def _is_stream(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) in _PACKET_MAGIC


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
        elif path.name in _ROOT_FILES or (path.name == "metadata" and path.is_file() and is_metadata(path)):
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
