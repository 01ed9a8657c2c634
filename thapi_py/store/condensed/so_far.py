"""Decides whether the summary that a running host has published stands in for its trace.

After a failure the trace folder also has a copy of that trace, which is updated only for a while. Whichever
of the two is made from more packets is read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.store import folders, staged
from thapi_py.store.condensed import cuts, pieces

_COUNT_NAME = "packets"


@contextlib.contextmanager
def publishing(origin: Path, folder: Path) -> Iterator[None]:
    """The block writes the summary of the staged trace ``origin``. The count never overstates it."""
    count = _packet_count(origin)
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)
    yield
    atomic_write.write(folder / _COUNT_NAME, b"%d\n" % count)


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
        if is_only_copy and int((folder / _COUNT_NAME).read_bytes()) > _packet_count(host):
            return None if (host / folders.SUMMARY_NAME).exists() else summary
    return None


def _packet_count(host: Path) -> int:
    return sum(pieces.Streams(each, cuts.load(each)).packet_count() for each in pieces.ctf_folders(host))
