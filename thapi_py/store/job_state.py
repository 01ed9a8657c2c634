"""The state that a job's nodes share, as a folder in its trace: see docs/internals/trace-format.md.

Decisions are links, because making one is atomic on every shared file system. The folder is removed when the
job ends cleanly. While it exists, it overrides the manifest on what became of each node.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal, NamedTuple

from thapi_py.base import atomic_write
from thapi_py.base.errors import NO_ROOM, ThapiError
from thapi_py.store import problems
from thapi_py.store.problems import Problem

FOLDER_NAME = "thapi_job"
SHORTEST_BEAT_SECONDS = 3.0
_GROUP_LENGTH = 2  # nodes are spread over 256 subfolders, by the start of their names


def timeout() -> float:
    """Returns the seconds to wait for another process of a job, when recording or reading (THAPI_TIMEOUT)."""
    text = os.environ.get("THAPI_TIMEOUT") or "60"
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ThapiError(f"THAPI_TIMEOUT={text!r} is not a number of seconds; correct it, or unset it for 60")


@dataclass
class NodeState:
    host: str = ""  # the name of the node's folder in the trace
    stage: Literal["running", "saving", "done"] = "running"
    # By rank: the program's exit status, negative for a signal. None while it runs, or if its iprof died.
    endings: dict[str, int | None] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    causes: dict[str, str] = field(default_factory=dict)  # by rank: what it did that ended the job
    spawn_balance: int = 0  # the processes that this node spawned, less the spawned ones that it traced
    size: int | None = None  # of the job, as MPI gave it
    is_full: bool = False  # all of the node's ranks have come
    address: str = ""  # where its supervisor answers
    alerts: int = 0  # how many alerts it has acted on
    was_stopped: bool = False  # its recording was ended for a fatal failure, while programs still ran
    is_copied: bool = False  # the trace folder has its calls up to a failure
    is_recovered: bool = False  # its rings were recovered after it was killed
    elapsed: int | None = None  # these two are as in the manifest
    cpu_time: int | None = None
    beat: int = 0
    beat_seconds: float = SHORTEST_BEAT_SECONDS  # while it saves


class Lead(NamedTuple):
    """The node that is to print the report. ``number`` is -1 if there is none yet, or the folder is gone."""

    number: int
    node: str
    step: str = ""  # then "reporting", and then "reported"


class Alert(NamedTuple):
    """One node's request that all copy their traces, since a rank has failed."""

    number: int
    node: str
    is_fatal: bool  # the launcher is certain to kill the job


class JobState:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = root / FOLDER_NAME

    def create(self) -> None:
        for name in ("nodes", "leads", "alerts"):
            (self._folder / name).mkdir(parents=True)

    def exists(self) -> bool:
        return self._folder.is_dir()

    def remove(self) -> None:
        gone = self._folder.with_suffix(".saving")  # readers skip names with this suffix
        self._folder.rename(gone)
        shutil.rmtree(gone, ignore_errors=True)

    def _list(self, name: str) -> list[str]:
        """Lists a subfolder. NFS may answer a lookup from its cache of absent names, but never a listing."""
        try:
            return sorted(each for each in os.listdir(self._folder / name) if not each.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _link(self, name: str, *words: str) -> bool:
        link, target = self._folder / name, "." + " ".join(filter(None, words)).replace("/", ":")
        try:
            link.symlink_to(target)
        except (FileExistsError, FileNotFoundError):
            return False
        with contextlib.suppress(OSError):  # `scp -r` and `cp -rL` fail on a link that leads nowhere
            link.with_name(target).open("xb").close()
        return True

    def _latest(self, name: str) -> tuple[int, list[str]]:
        number = max((int(each) for each in self._list(name) if each.isdecimal()), default=-1)
        with contextlib.suppress(OSError):
            return number, os.readlink(self._folder / name / str(number))[1:].replace(":", "/").split()
        return -1, [""]

    # ---- Nodes

    def claim(self, node: str) -> bool:
        """Registers a node, whose state is unreadable until it is posted. Returns False if it is taken."""
        path = self._folder / "nodes" / node
        try:
            path.parent.mkdir(exist_ok=True)
            path.open("xb").close()
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def nodes(self) -> Iterator[str]:
        """Yields the nodes' names, in order. Release 0.1.0 had no subfolders."""
        for name in self._list("nodes"):
            if len(name) == _GROUP_LENGTH:
                yield from (f"{name}/{each}" for each in self._list(f"nodes/{name}"))
            else:
                yield name

    def post(self, node: str, state: NodeState) -> None:
        members = asdict(state) | problems.to_json(state.problems)
        path, data = self._folder / "nodes" / node, json.dumps(members).encode()
        try:
            atomic_write.write(path, data)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            with path.open("r+b") as file:  # it has a block already. A reader ignores a torn state
                file.write(data.ljust(path.stat().st_size))

    def state(self, node: str) -> NodeState | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            members = {**json.loads((self._folder / "nodes" / node).read_bytes())}
            members["problems"] = problems.from_json(members)
            known = (each.name for each in fields(NodeState))
            return NodeState(**{name: members[name] for name in known if name in members})
        return None

    def states(self) -> list[NodeState]:
        return [state for node in self.nodes() if (state := self.state(node))]

    def await_saving(self) -> None:
        """Waits for nodes that are still saving their traces, as after a launcher has killed its ranks."""
        nodes, since, period = list(self.nodes()), time.monotonic(), 0.0
        last: dict[str, int] = {}
        while nodes and time.monotonic() - since < period + 1:
            states = ((node, self.state(node)) for node in nodes)
            saving = {node: each for node, each in states if each and each.stage == "saving"}
            beats = {node: each.beat for node, each in saving.items() if not each.is_recovered}
            if beats != last:
                last, since = beats, time.monotonic()
                period = max((each.beat_seconds for each in saving.values()), default=0)
            if nodes := list(beats):
                time.sleep(0.1)

    # ---- Decisions

    def declare(self, fact: str) -> None:
        """Errors are ignored, since whoever waits for a fact does so for a limited time."""
        with contextlib.suppress(OSError):
            self._link(fact, "true")

    def facts(self) -> set[str]:
        return set(self._list(""))

    def lead(self) -> Lead:
        number, words = self._latest("leads")
        return Lead(number, *words[:2])

    def pass_lead(self, after: Lead, node: str, step: str = "") -> bool:
        """Returns False if another node has changed the lead first."""
        return self._link(f"leads/{after.number + 1}", node, step)

    def alert(self) -> Alert | None:
        number, words = self._latest("alerts")
        return Alert(number, words[0], "fatal" in words) if number > 0 else None

    def raise_alert(self, alert: Alert) -> bool:
        """Returns False if another node has taken the number."""
        return self._link(f"alerts/{alert.number}", alert.node, "fatal" if alert.is_fatal else "")

    def settle(self, alert: Alert) -> None:
        """Says that every node which can has acted on the alert."""
        self.declare(f"alerts/{alert.number}.settled")

    def is_settled(self, alert: Alert) -> bool:
        names = self._list("alerts")
        return f"{alert.number}.settled" in names or not names


def node_name(digest: str) -> str:
    return f"{digest[:_GROUP_LENGTH]}/{digest[_GROUP_LENGTH:]}"
