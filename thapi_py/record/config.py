"""The configuration of a recording, and the hooks through which it calls the analysis."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from thapi_py.base.version import __version__
from thapi_py.record.launchers import RankInfo
from thapi_py.registry import Backend
from thapi_py.store.manifest import Manifest
from thapi_py.store.ranks import Ranks


@dataclass(frozen=True)
class RecordingConfig:
    command: Sequence[str]
    backends: Sequence[Backend]
    mode: str = "default"
    profile: bool = True
    output: Path | None = None
    rank_info: RankInfo | None = None  # if this is one rank of several
    traced_ranks: Ranks | None = None
    start_paused: bool = False
    device_timer: str = "auto"
    samples: bool = False
    stacks: bool = False
    cpu_samples: bool = False
    keeps_raw: bool = True
    max_size: int | None = None  # of each host's raw trace, in bytes
    summarises: bool = False  # write a summary of each host's trace when it is saved

    def manifest(self) -> Manifest:
        label = os.environ.get("LTTNG_UST_THAPI_METADATA")
        return Manifest(
            version=__version__,
            id=os.urandom(16).hex(),
            command=list(self.command),
            backends=[backend.name for backend in self.backends],
            mode=self.mode,
            profile=self.profile,
            device_timer=self.device_timer,
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
            labels=[label] if label else [],
            start_paused=self.start_paused,
            stacks=self.stacks,
            cpu_samples=self.cpu_samples,
            ranks=self.rank_info.size if self.rank_info else None,
            traced_ranks="-1" if self.traced_ranks is None else str(self.traced_ranks),
        )


class Hooks(Protocol):
    """These are callbacks because the supervisor must print the report after a launcher has killed iprof."""

    def prepare(self) -> None:
        """Starts to get the analysis ready. A single run calls it while its daemon starts."""

    def announce(self, root: Path) -> None:
        """Prints where the trace will be. One rank of a job calls it, before its program starts."""

    def fit(self, host: Path, size: int, cause: str) -> None:
        """Condenses the start of one host's raw trace, until the rest has at most that size."""

    def summarise(self, host: Path) -> None:
        """Writes the summary of one host's folder into it."""

    def report(self, root: Path) -> None:
        """Prints the report of a job with several ranks."""
