"""What is to be recorded, and which events that takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from thapi_py.base.version import __version__
from thapi_py.record.launchers import Place
from thapi_py.registry import Backend
from thapi_py.store import ranks
from thapi_py.store.manifest import Manifest


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    backends: Sequence[Backend]
    mode: str = "default"
    profile: bool = True
    output: Path | None = None
    place: Place | None = None  # if this is one rank of several
    traced_ranks: frozenset[int] | None = None
    start_paused: bool = False
    device_timer: str = "auto"
    samples: bool = False
    keeps_raw: bool = True
    prepare: Callable[[], object] = lambda: None  # loads the analysis, when there is time to spare
    # The keeper calls these: on each host's folder, and on the whole trace of a job with several ranks.
    summarise: Callable[[Path], object] | None = None
    report: Callable[[Path], object] = lambda _: None

    def manifest(self) -> Manifest:
        label = os.environ.get("LTTNG_UST_THAPI_METADATA")
        return Manifest(
            version=__version__,
            command=list(self.command),
            backends=[backend.name for backend in self.backends],
            mode=self.mode,
            profile=self.profile,
            device_timer=self.device_timer,
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
            labels=[label] if label else [],
            start_paused=self.start_paused,
            ranks=self.place.size if self.place else None,
            traced_ranks="-1" if self.traced_ranks is None else ranks.written(self.traced_ranks),
        )
