"""Decides whether the summary that a running host has published stands in for its trace.

After a failure the trace folder also has a copy of that trace, which is updated only for a while. Whichever
of the two is made from more packets is read, or else the one whose last packets are fuller.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.store import folders, recovery, staged
from thapi_py.store.condensed import cuts, pieces
from thapi_py.store.ring_files import RingFiles

_AMOUNT_NAME = "packets"


@contextlib.contextmanager
def publishing(origin: Path, folder: Path) -> Iterator[None]:
    """The block writes the summary of the staged trace ``origin``. The amount never overstates it."""
    amount = _amount(origin, recovery.rings_of(origin))
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)
    yield
    atomic_write.write(folder / _AMOUNT_NAME, b"%d %d\n" % amount)


def summary_for(host: Path) -> Path | None:
    """Returns the published summary, if this machine can see nothing fuller of the host."""
    folder = folders.so_far(host)
    summary = folder / folders.SUMMARY_NAME
    if not summary.exists():
        return None
    if not host.exists():
        return summary
    origin = staged.origin(host)
    with contextlib.suppress(OSError, ValueError):
        is_only_copy = origin and not host.is_symlink() and staged.fullest(host) == host
        if is_only_copy and tuple(map(int, (folder / _AMOUNT_NAME).read_bytes().split())) > _amount(host):
            return None if (host / folders.SUMMARY_NAME).exists() else summary
    return None


def _amount(host: Path, rings: RingFiles | None = None) -> tuple[int, int]:
    amounts = []
    for folder in pieces.ctf_folders(host):
        readable = rings.readable(folder.relative_to(host)) if rings else ()
        unsaved = (packet for packets, _ in readable for packet in packets)
        amounts.append(pieces.Streams(folder, cuts.load(folder)).amount(unsaved))
    return sum(packets for packets, _ in amounts), sum(bits for _, bits in amounts)
