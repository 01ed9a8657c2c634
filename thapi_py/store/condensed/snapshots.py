"""Settles what a reader is to read of a CTF trace that has been cut, or that is still being recorded."""

from __future__ import annotations

import contextlib
import fcntl
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.reader.direct import Extent, stream_files
from thapi_py.reader.metadata import Metadata, written_so_far
from thapi_py.store import packet_headers, polls, recovery
from thapi_py.store.condensed import cuts, pieces
from thapi_py.store.condensed.cuts import Cut
from thapi_py.store.ring_files import RingFiles
from thapi_py.store.sources import Source

_PREEMPTED, _DEAD = 100_000_000, 5_000_000_000  # nanoseconds for which a writer may be, and after which it is


@dataclass(frozen=True)
class Snapshot:
    metadata: Metadata
    cut: Cut | None = None
    extent: Extent | None = None  # None for all of the files


@contextlib.contextmanager
def opened(source: Source) -> Iterator[Snapshot]:
    """A running trace's files stay while the block runs, if that takes only seconds. Otherwise it raises."""
    folder = source.folders[0]
    with pieces.locked(folder, fcntl.LOCK_SH) if source.unfinished else contextlib.nullcontext():
        rings = (
            recovery.rings_of(folder.parents[3]) if source.unfinished and len(folder.parents) > 3 else None
        )
        snapshot = running(folder, rings) if rings else None
        snapshot = _with_held_polls(snapshot, folder, rings) if snapshot and rings else saved(source)
        yield snapshot
        if source.unfinished and _has_moved_on(snapshot, folder):
            raise ThapiError(
                f"{folder} is still being recorded, and has moved on while it was read; try again"
            )


def _has_moved_on(snapshot: Snapshot, folder: Path) -> bool:
    if snapshot.extent:
        return any(
            pieces.STREAM_FILE.fullmatch(each.name) and not each.exists() for each in snapshot.extent.files
        )
    return cuts.exists(folder)


def _with_held_polls(snapshot: Snapshot, folder: Path, rings: RingFiles) -> Snapshot:
    """A thread that has gone idle holds its last polls back. A cut leaves them, for it to write later."""
    runs = [each for each in polls.held(rings.folder.parent) if not each.written_at]
    if not runs or not snapshot.extent:
        return snapshot
    unsaved = [*snapshot.extent.unsaved, polls.Trace(folder, snapshot.metadata).stream(runs)]
    return replace(snapshot, extent=replace(snapshot.extent, unsaved=unsaved))


def saved(source: Source) -> Snapshot:
    folder, *others = source.folders
    with contextlib.suppress(OSError):  # the reader will report the error
        if cuts.exists(folder) or (not others and pieces.may_repeat(folder)):
            return Snapshot(source.metadata, *_listed(folder))
    return Snapshot(source.metadata, cuts.load(folder))


def running(folder: Path, rings: RingFiles, latest: int | None = None) -> Snapshot | None:
    """Has the events that are still in the rings too, and ends at a time up to which it lacks none.

    Without those, a thread that had moved between CPUs would have gaps. It is None before the first event.
    ``latest`` is a time on CLOCK_MONOTONIC at which it ends anyway.
    """
    now, within = time.monotonic_ns(), Path(*folder.parts[-4:])
    until, unsaved = min(now, latest or now), []
    for packets, has_hole in rings.readable(within):
        unsaved += packets
        if has_hole and now - (begin := _begin(packets[-1]) if packets else now - _PREEMPTED) < _DEAD:
            until = min(until, begin)
    # The files are listed after the rings are read, so that no packet falls between them.
    cut, extent = _listed(folder)
    if latest:  # each stream is a start of the whole, since a reader that came to a gap would pass it
        extent = replace(extent, files=pieces.Streams(folder, cut).files_until(until))
        unsaved = [each for each in unsaved if _begin(each) <= until]
    with contextlib.suppress(FileNotFoundError, StopIteration):
        if metadata := written_so_far(next(rings.folder.glob(f"*/{within}/metadata"))):
            return Snapshot(
                metadata, cut, replace(extent, unsaved=unsaved, until=until + metadata.clock_offset)
            )
    return None


def _begin(packet: bytes) -> int:
    return header.begin if (header := packet_headers.parsed(packet)) else 0


def _listed(folder: Path) -> tuple[Cut | None, Extent]:
    """The cut is loaded last, so that it has the events of any piece that has just been removed."""
    files = stream_files([folder])
    cut = cuts.load(folder)
    return cut, Extent(files, cut.positions, cut.carried, cut.coverage) if cut else Extent(files)
