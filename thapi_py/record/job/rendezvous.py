"""Lets the nodes of a job find their trace folder, and decide which of them (the lead) prints the report.

The node with the first traced rank creates the folder, and writes an offer: a file that names the folder, in
a place that the others watch. A node accepts an offer only after seeing its author's heartbeat, so it never
joins a dead run. It also needs its rank to be free there, so it never joins a live run that has the same job
id.

Clocks of different nodes are never compared. A node counts as dead when its state has not changed for the
whole timeout.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.record.job import offers
from thapi_py.record.job.offers import JobFile
from thapi_py.record.launchers import RankInfo
from thapi_py.store import folders, job_state
from thapi_py.store.job_state import JobState, NodeState
from thapi_py.store.manifest import FILE_NAME, Manifest
from thapi_py.store.ranks import Ranks

# How long a rank waits for other ranks that it has not seen yet, but that may be about to start.
SETTLE_SECONDS = 2.0
_UNEXPLAINED_SECONDS = 10.0


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class _Heartbeats:
    """Tells live nodes from dead ones by whether their heartbeat changes between two readings."""

    def __init__(self) -> None:
        self._seen: dict[object, tuple[int | None, float, bool]] = {}

    def take(self, key: object, state: NodeState | None) -> tuple[bool, float]:
        """Notes a reading. Returns whether the heartbeat ever changed, and the seconds since it last did."""
        beat, now = state.beat if state else None, time.monotonic()
        last, since, has_beaten = self._seen.get(key, (beat, now, False))
        if beat != last and beat is not None:
            since, has_beaten = now, True
        self._seen[key] = beat, since, has_beaten
        return has_beaten, now - since


class Rendezvous:
    """One node's side of the rendezvous. Call ``post`` after changing ``state``."""

    shared: JobState

    def __init__(self, rank_info: RankInfo, output: Path | None, manifest: Manifest) -> None:
        self.state = NodeState()
        self.name = uuid.uuid4().hex[:12]
        self._rank_info, self._output, self._manifest = rank_info, output, manifest
        self._offers = offers.folder(output)
        self._offer_prefix = f"{offers.PREFIX}{digest(rank_info.job, output and output.name)}-"
        self._files: list[JobFile] = []
        self._timeout = self._patience = job_state.timeout()
        self._began = time.monotonic()
        self._heartbeats = _Heartbeats()
        self._lock = threading.Lock()
        self._posted = 0.0
        self._leads = self._all_joined = self._has_explained = False

    # ---- Finding the folder

    def try_to_join(self, rank: int) -> bool:
        """Returns True once this node has joined. Then ``shared`` is set, and ``rank`` is claimed in it."""
        if rank == job_state.expected(self._manifest, [rank]).first:
            self._offer_folder(rank)
            return True
        if self._accept_offer(rank):
            return True
        if self._waited() < self._timeout:
            return False
        # The first rank is not coming. Of the nodes that give up on it, one creates the folder in its place.
        if not self._output:
            folders.require_home()
        try:
            self._offers.mkdir(parents=True, exist_ok=True)
            self._files.append(JobFile(self._offers / f"{self._offer_prefix}stand-in"))
        except FileExistsError:
            if self._waited() < 2 * self._timeout:
                return False
        self._offer_folder(rank)
        return True

    def _waited(self) -> float:
        return time.monotonic() - self._began

    def _offer_folder(self, rank: int) -> None:
        self.shared = JobState(folders.claim(self._output))
        self._manifest.save(self.shared.root)
        self.shared.create()
        self.shared.claim(rank, self.name)
        self._leads = self.shared.take_lead(-1, self.name)
        self.post()
        offers.sweep(self._output)
        offer = json.dumps([self.shared.root.name, self._rank_info.launch])
        self._files.append(JobFile(self._offers / f"{self._offer_prefix}{self.name}", offer))

    def _accept_offer(self, rank: int) -> bool:
        found = [
            (offered, launch, *self._heartbeats.take(offered.root, offered.state(offered.lead()[1])))
            for _, offered, launch in sorted(self._open_offers(), key=lambda offer: offer[0])
        ]
        for offered, launch, is_alive, silence in found:
            # In a script, the first rank may already be in its second run. Wait for the older offer's
            # heartbeat, since that run comes first.
            if not is_alive and silence < SETTLE_SECONDS and launch == self._rank_info.launch:
                return False
            # Prefer our own launch, since two launches at once can have the same THAPI_JOBID.
            suits = launch == self._rank_info.launch or self._waited() > SETTLE_SECONDS
            if is_alive and suits and not offered.is_closed() and self._join(offered, rank):
                return True
        return False

    def _join(self, shared: JobState, rank: int) -> bool:
        self.shared = shared
        self.post()  # before claiming, or the lead might see all ranks joined and no node at work
        if shared.claim(rank, self.name):
            return True
        shared.retract(self.name)
        return False

    def _open_offers(self) -> Iterator[tuple[int, JobState, str]]:
        for offer in self._offers.glob(f"{self._offer_prefix}*"):
            with contextlib.suppress(OSError, ValueError, TypeError):
                name, launch = json.loads(offers.text_of(offer))
                status = offer.stat()
                if status.st_uid == os.geteuid():
                    yield status.st_mtime_ns, JobState(self._offers / name), launch

    def withdraw_offer(self) -> None:
        while self._files:
            self._files.pop().remove()

    def withdraw_offer_if_taken(self) -> None:
        """Withdraws the offer once every rank has joined, so that not even a SIGKILL leaves it behind."""
        if self._files and self._manifest.ranks and self._everyone_joined():
            self.withdraw_offer()

    def stop_awaiting(self) -> None:
        """Gives the ranks that have not joined only a moment more, since the job is being ended."""
        self._patience = min(self._patience, self._waited() + SETTLE_SECONDS)

    def nobody_is_awaited(self) -> bool:
        """Returns whether every traced rank has joined, or the time to do so has run out."""
        return self._everyone_joined() or self._waited() > self._patience

    def _everyone_joined(self) -> bool:
        if not self._all_joined and (self._manifest.ranks or self._waited() > SETTLE_SECONDS):
            joined = self.shared.joined()
            self._all_joined = not job_state.expected(self._manifest, joined).without(joined)
        return self._all_joined

    def why_waiting(self, present: Iterable[int]) -> str | None:
        """Returns a message that explains a long wait, once and on one node only, or else None.

        That node is the lead or, until there is one, the node of the last rank.
        """
        here = set(present)
        if self._has_explained or not here or not _UNEXPLAINED_SECONDS < self._waited() < self._timeout:
            return None
        self._has_explained = True
        expected = job_state.expected(self._manifest, here)
        if self._leads:
            absent = expected.without(self.shared.joined())
        else:
            absent = Ranks.of([expected.first] if not self.state.endings and expected.last in here else [])
        if not absent:
            return None
        return (
            f"waiting up to {self._timeout:g} s for {absent.named()} to start under iprof; "
            "if only some ranks run under it, name them with --traced-ranks"
        )

    # ---- Heartbeats

    def post(self) -> None:
        """Publishes ``state``. Errors are ignored: they may pass, and otherwise this node counts as dead."""
        with self._lock, contextlib.suppress(OSError):
            self.state.beat += 1
            self._posted = time.monotonic()
            self.shared.post(self.name, self.state)
            for file in self._files:
                file.refresh()

    def beat(self) -> None:
        """Posts a heartbeat if one is due.

        The lead beats fast, since nodes wait for its next beat, mostly at the start. The others beat just
        often enough not to seem dead.
        """
        period = job_state.LONGEST_BEAT_SECONDS if not self._leads else 1 if self._waited() > 30 else 0.05
        if time.monotonic() - self._posted >= min(period, self._timeout / 6):
            self.post()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        """Keeps the heartbeat going in a thread, while the supervisor is busy."""
        done = threading.Event()

        def keep_beating() -> None:
            while not done.wait(0.05):
                self.beat()

        thread = threading.Thread(target=keep_beating)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    # ---- Choosing the node that reports

    def await_turn_to_report(self, pause: Callable[[], object]) -> bool:
        """Returns True when this node is to print the report, or False as soon as another is sure to.

        A node does not wait long for programs that still run: a launcher may act on a rank's end only once
        all of its node's output is closed, and those programs may be stuck until then.
        """
        done: set[str] = set()
        began = time.monotonic()
        while not self.shared.is_closed():
            number, lead = self.shared.lead()
            if lead != self.name:
                if self._leads or self._is_sure_to_report(number, lead):
                    return False
            else:
                awaited = not self.nobody_is_awaited()
                unfinished = self._unfinished(done)
                if not unfinished and not awaited:
                    return self.shared.close(self.name)
                if time.monotonic() - began > SETTLE_SECONDS and not awaited and self._one_runs(unfinished):
                    self.state.has_resigned = True
                    self.post()
                    return False
            pause()
            self.beat()
        return False

    def _is_sure_to_report(self, number: int, lead: str) -> bool:
        """Returns whether the lead is alive and will report. If it resigned or died, tries to take over."""
        state = self.shared.state(lead)
        is_alive, silence = self._heartbeats.take(number, state)
        if (state and state.has_resigned) or silence > self._timeout:
            self._leads = self.shared.take_lead(number, self.name)
            return False
        return is_alive

    def _one_runs(self, nodes: dict[str, NodeState | None]) -> bool:
        """Returns whether a node is still running its program, as shown by a beat since the first call."""
        running = {node: state for node, state in nodes.items() if state and state.stage == "running"}
        return any(self._heartbeats.take(("late", node), state)[0] for node, state in running.items())

    def _unfinished(self, done: set[str]) -> dict[str, NodeState | None]:
        """Returns the nodes that are neither done nor dead, and adds the finished ones to ``done``."""
        found = {}
        for node in set(self.shared.nodes()) - done:
            state = self.shared.state(node)
            if state and state.stage == "done":
                done.add(node)
            elif self._heartbeats.take(node, state)[1] < self._timeout:
                found[node] = state
        return found

    def write_manifest(self) -> None:
        with contextlib.suppress(OSError, ThapiError):  # the job keeps the id that its first node gave it
            self._manifest.id = Manifest.load(self.shared.root / FILE_NAME).id
        manifest, all_done = self.shared.completed(self._manifest)
        manifest.save(self.shared.root)
        if all_done:
            self.shared.remove()
