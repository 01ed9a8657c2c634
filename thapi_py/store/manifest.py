"""The manifest: a JSON file that says how a trace was made. A trace can be read without it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.store import endings, problems, ranks
from thapi_py.store.problems import Code, Problem

FILE_NAME = "thapi_manifest.json"
FORMAT = 2


@dataclass
class Manifest:
    format: int = FORMAT
    version: str = ""
    id: str = ""  # random, and so the same only in copies of the recording. Format 1 has none
    command: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    mode: str = "default"
    profile: bool = True
    device_timer: str = "auto"  # what was asked for; the trace says what each process used
    started: str = ""
    exit_status: int | None = None  # None while the program runs, and if iprof was killed
    labels: list[str] = field(default_factory=list)  # the user's labels, which --metadata shows
    problems: list[Problem] = field(default_factory=list)  # what the recording lost, and why
    start_paused: bool = False
    ranks: int | None = None  # the size of a multi-rank job, if its launcher gives it
    traced_ranks: str = "-1"
    stacks: bool = False
    cpu_samples: bool = False
    # In nanoseconds. Older traces have neither, and a killed program may leave no CPU time.
    elapsed: int | None = None  # of a job: from a node's first start to its last end, on the slowest node
    cpu_time: int | None = None  # of all ranks

    @property
    def is_unfinished(self) -> bool:
        return any(problem.code == Code.UNFINISHED for problem in self.problems)

    @property
    def is_incomplete(self) -> bool:
        return any(problem.code.is_incomplete for problem in self.problems)

    @property
    def endings(self) -> list[str]:
        told = [problem.text for problem in self.problems if problem.code.is_incomplete]
        return told or ([f"the program ended with status {self.exit_status}"] if self.exit_status else [])

    def save(self, root: Path) -> None:
        members = asdict(self) | problems.to_json(self.problems)
        atomic_write.write(root / FILE_NAME, (json.dumps(members, indent=2) + "\n").encode())

    @classmethod
    def load(cls, path: Path) -> Manifest:
        try:
            data = json.loads(path.read_bytes())
            _refuse_newer(path.parent, data["format"])
            manifest = cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})
            manifest.problems = problems.from_json(data)
            manifest._check()
        except (ValueError, KeyError, TypeError) as error:
            raise ThapiError(
                f"{path} is damaged ({error!r}); remove it to read the trace without it"
            ) from None
        # The status is all that tells of a script whose command was killed, or of any kill in an older trace.
        if manifest.command and not manifest.is_incomplete:
            manifest.problems[:0] = endings.of_status(manifest.command[0], manifest.exit_status)
        return manifest

    def _check(self) -> None:
        ranks.parse(str(self.traced_ranks))
        if not isinstance(self.ranks, int | None):
            raise ValueError(f"{self.ranks!r} is not a number of ranks")
        if not isinstance(self.exit_status, int | None):
            raise ValueError(f"{self.exit_status!r} is not an exit status")
        for time in (self.elapsed, self.cpu_time):
            if time is not None and not (isinstance(time, int) and 0 <= time < 2**100):
                raise ValueError(f"{time!r} is not a time")
        if not isinstance(self.id, str):
            raise ValueError(f"{self.id!r} is not an id")
        for texts in (self.command, self.hosts, self.backends, self.labels):
            if not isinstance(texts, list) or not all(isinstance(each, str) for each in texts):
                raise ValueError(f"{texts!r} is not a list of strings")


def refuse_part_of_newer(folder: Path) -> None:
    """Raises if ``folder`` lies inside a trace of a newer format. A host's folder has no manifest itself."""
    for root in Path(os.path.abspath(folder)).parents:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            _refuse_newer(root, json.loads((root / FILE_NAME).read_bytes())["format"])
            break


def _refuse_newer(root: Path, version: int) -> None:
    if version > FORMAT:
        raise ThapiError(
            f"{root} is in trace format {version} and this release reads up to {FORMAT}; upgrade thapi-py"
        )
