"""Lets the nodes of a job find their trace folder, and learn when all ranks have joined it.

The node with the first traced rank creates the folder, becomes the lead, and writes an offer: a file that
names the folder, in a place that the others watch. A node asks whether that lead is alive, and waits for a
better offer if it does not answer. The node's place there must be free too, so it does not join another live
run that has the same job id.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import math
import os
import socket
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from thapi_py.record.job import offers, peers
from thapi_py.record.job.offers import JobFile
from thapi_py.record.job.peers import Answer
from thapi_py.record.job.presence import SETTLE_SECONDS, Presence
from thapi_py.record.launchers import RankInfo
from thapi_py.store import folders, job_outcome, job_state
from thapi_py.store.job_state import JobState, Lead, NodeState
from thapi_py.store.manifest import Manifest
from thapi_py.store.ranks import Ranks

_ALL_JOINED, _REPORTED = "joined", "reported"
_MOST_REOPENED = 20  # how many of the newest traces a late node looks into


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class _Offer(NamedTuple):
    written: int
    file: Path
    root: Path
    launch: str


class Rendezvous:
    """One node's side of the rendezvous."""

    def __init__(
        self, presence: Presence, rank_info: RankInfo, output: Path | None, manifest: Manifest
    ) -> None:
        self.manifest = manifest
        self.has_created = False  # this node has made the folder
        self.taken: set[int] = set()  # the ranks that earlier supervisors of this node have in the trace
        self._own, self._rank_info, self._output = presence, rank_info, output
        self._offers = offers.folder(output)
        # A rank that one run of a script leaves out is in the next while that one still runs.
        self._offer_prefix = (
            f"{offers.PREFIX}{digest(rank_info.job, output and output.name, manifest.traced_ranks)}-"
        )
        self._launch_fact = f"launch-{digest(rank_info.launch, rank_info.job, manifest.traced_ranks)}"
        self._files: list[JobFile] = []
        self._accepted: Path | None = None
        self._last_poll: tuple[list[_Offer], float] | None = None
        self._first_seen: dict[Path, float] = {}
        self._patience = presence.timeout
        self._began = time.monotonic()
        self._polls = presence.backoff()
        self._census: dict[str, NodeState] = {}
        # Without a size, nobody can tell that the last node has come.
        self._may_reopen = rank_info.is_unique and not rank_info.size
        self._settled_at = presence.doubt
        self._all_joined = self._has_explained = self._is_ending = False

    # ---- Finding the folder

    def try_to_join(self, rank: int) -> bool:
        """Returns True once this node has joined with ``rank``."""
        if rank == job_outcome.expected(self.manifest, [rank]).first:
            self._offer_folder(rank)
            return True
        # A trace counts as reported before its offer goes. So in this order, one of the two is seen.
        offered = sorted(self._open_offers())
        timeouts = self._waited() // self._own.timeout
        # A whole run may pass between two polls, but looking into the traces at each would cost too much.
        is_due, self._last_poll = (offered, timeouts) != self._last_poll, (offered, timeouts)
        if (is_due and self._join_reported(rank)) or self._accept_offer(offered, rank):
            return True
        if not timeouts:
            return False
        # The first rank is not coming. Of the nodes that give up on it, one creates the folder in its place.
        if not self._output:
            folders.require_home()
        try:
            self._offers.mkdir(parents=True, exist_ok=True)
            self._files.append(JobFile(self._offers / f"{self._offer_prefix}stand-in"))
        except FileExistsError:
            if timeouts < 2:
                return False
        self._offer_folder(rank)
        return True

    def _waited(self) -> float:
        return time.monotonic() - self._began

    def _offer_folder(self, rank: int) -> None:
        shared = JobState(folders.claim(self._output))
        self.manifest.save(shared.root)
        shared.create()
        if self._may_reopen:
            shared.declare(self._launch_fact)
        self.has_created = self._join(shared, rank)
        self._own.post()
        shared.pass_lead(Lead(-1, ""), self._own.name)
        offers.sweep(self._output)
        offer = json.dumps([shared.root.name, self._rank_info.launch])
        self._files.append(JobFile(self._offers / f"{self._offer_prefix}{uuid.uuid4().hex[:12]}", offer))

    def _accept_offer(self, offered: list[_Offer], rank: int) -> bool:
        """Tries the oldest offer first, since in a script the first rank may already be in its second run."""
        found = []
        for offer in offered:
            shared = JobState(offer.root)
            lead = shared.lead()
            if lead.number >= 0 and (self._may_reopen or not (lead.step or _ALL_JOINED in shared.facts())):
                found.append((offer, shared, self._delay(offer, shared.state(lead.node))))
        is_one_sure, now = any(delay == 0 for *_, delay in found), self._waited()
        for offer, shared, delay in found:
            is_own = offer.launch == self._rank_info.launch
            seen = now - self._first_seen.setdefault(offer.file, now)
            if is_own and seen < delay <= SETTLE_SECONDS:
                return False
            suits = delay == 0 or (seen >= delay and not (is_own and is_one_sure))
            if suits and (is_own or not self._has_rank(shared, rank)) and self._join(shared, rank):
                self._accepted = offer.file
                return True
        return False

    def _delay(self, offer: _Offer, lead: NodeState | None) -> float:
        """Returns how long to wait for a better offer. Two launches at once can have the same THAPI_JOBID."""
        is_own = offer.launch == self._rank_info.launch
        is_this_run = is_own and self._rank_info.is_unique
        if is_this_run and lead and (lead.stage != "running" or lead.is_copied):
            return 0  # its ranks have failed, and the launcher may have ended its supervisor
        answer = self._own.ask(lead)
        if answer is Answer.ALIVE or (answer is Answer.SILENT and is_this_run):
            return 0 if is_own else SETTLE_SECONDS
        # A port that seems closed may be a firewall's doing.
        if answer is Answer.SILENT and is_own and not (lead and peers.ask(lead.address) is Answer.DEAD):
            return SETTLE_SECONDS
        return self._own.doubt if is_this_run or answer is Answer.SILENT else math.inf

    @staticmethod
    def _has_rank(shared: JobState, rank: int) -> bool:
        return any(str(rank) in state.endings for state in shared.states())

    def _join_reported(self, rank: int) -> bool:
        """Joins a trace of this launch that has stopped waiting for this node. Its offer may be gone."""
        if not self._may_reopen:
            return False
        newest = [self._output] if self._output else sorted(self._offers.glob("thapi--*"))[-_MOST_REOPENED:]
        for shared in map(JobState, newest):
            with contextlib.suppress(OSError):
                facts = shared.facts()
                is_ours = self._launch_fact in facts and shared.root.stat().st_uid == os.geteuid()
                if is_ours and facts & {_ALL_JOINED, _REPORTED} and self._join(shared, rank):
                    self._settled_at = 0
                    return True
        return False

    def close(self) -> None:
        """Call it before the report. A late node can then find the trace only by its launch."""
        if self._may_reopen:
            self._own.shared.declare(_REPORTED)
        self.withdraw_offer(also_accepted=True)

    def _join(self, shared: JobState, rank: int) -> bool:
        """Claims this node's place. A rank that comes after its node's supervisor has ended gets another."""
        self.taken = set()
        for attempt in itertools.count():
            name = job_state.node_name(digest(self._rank_info.node or socket.gethostname(), attempt))
            if shared.claim(name):
                break
            state = shared.state(name)
            if not state or str(rank) in state.endings:
                return False
            self.taken.update(map(int, state.endings))
        self._own.shared, self._own.name = shared, name
        self._own.state.endings[str(rank)] = None
        self._polls = self._own.backoff()
        return True

    def _open_offers(self) -> Iterator[_Offer]:
        for file in self._offers.glob(f"{self._offer_prefix}*"):
            with contextlib.suppress(OSError, ValueError, TypeError):
                name, launch = json.loads(offers.text_of(file))
                status = file.stat()
                if status.st_uid == os.geteuid():
                    yield _Offer(status.st_mtime_ns, file, self._offers / name, launch)

    def withdraw_offer(self, also_accepted: bool = False) -> None:
        """The offer that this node accepted is still there if its author was killed."""
        while self._files:
            self._files.pop().remove()
        if also_accepted and self._accepted:
            with contextlib.suppress(OSError):
                self._accepted.unlink()
            self._accepted = None

    def bequeath_offer(self) -> None:
        """Keeps the offer for late nodes, even if the launcher kills this supervisor when its ranks exit."""
        if self._rank_info.is_unique and not self._is_ending:
            for file in self._files:
                file.outlast_author()

    # ---- Waiting for all ranks

    def watch(self) -> None:
        """Has the first node count the ranks as they start, so that no SIGKILL leaves its offer behind."""
        if self.has_created and (self.manifest.ranks or self._own.state.size):
            self.nobody_is_awaited()

    def stop_awaiting(self) -> None:
        """Gives the ranks that have not joined only a moment more, since the job is being ended."""
        self._patience = min(self._patience, self._waited() + SETTLE_SECONDS)
        self._is_ending = True

    def nobody_is_awaited(self) -> bool:
        """Returns whether every traced rank has joined, or the time to do so has run out."""
        if self._all_joined or self._waited() > self._patience:
            return True
        if self._polls.is_due():
            with contextlib.suppress(OSError):
                self._all_joined = self._count() if self._leads() else _ALL_JOINED in self._own.shared.facts()
        return self._all_joined

    def _leads(self) -> bool:
        """Returns whether this node is the lead. It takes the place of one that has died."""
        shared = self._own.shared
        lead = shared.lead()
        if lead.node == self._own.name or lead.step or lead.number < 0:
            return lead.node == self._own.name or lead.step == "reported"
        is_dead = self._own.ask(shared.state(lead.node)) is Answer.DEAD
        return is_dead and shared.pass_lead(lead, self._own.name)

    def _count(self) -> bool:
        """Reads the states of new nodes, or else of those that may have got more ranks."""
        shared = self._own.shared
        unread = [node for node in shared.nodes() if node not in self._census]
        if unread and not self._is_ending:  # a large job may take longer to start, as long as it progresses
            self._patience = self._waited() + self._own.timeout
        unsure = (
            node for node, state in self._census.items() if not state.is_full and state.stage == "running"
        )
        for node in unread or list(unsure):
            self._census[node] = shared.state(node) or NodeState()
        self._census[self._own.name] = self._own.state
        self.manifest.ranks = (
            self.manifest.ranks or max(each.size or 0 for each in self._census.values()) or None
        )
        if self._absent() or not (self.manifest.ranks or self._waited() > self._settled_at):
            return False
        shared.declare(_ALL_JOINED)
        if self.manifest.ranks:
            self.withdraw_offer(also_accepted=True)
        return True

    def _absent(self) -> Ranks:
        joined = [int(rank) for state in self._census.values() for rank in state.endings]
        return job_outcome.expected(self.manifest, joined).without(joined)

    def why_waiting(self, present: Iterable[int]) -> str | None:
        """Returns a message that explains a long wait, once and on one node only, or else None.

        That node is the lead or, until there is one, the node of the last rank.
        """
        here = set(present)
        if self._has_explained or not here or not self._own.doubt < self._waited() < self._own.timeout:
            return None
        self._has_explained = True
        expected = job_outcome.expected(self.manifest, here)
        if self._census:
            absent = Ranks([]) if self._all_joined else self._absent()
        else:
            absent = Ranks.of(
                [expected.first] if not self._own.state.endings and expected.last in here else []
            )
        if not absent:
            return None
        return (
            f"waiting up to {self._own.timeout:g} s for {absent.named()} to start under iprof; "
            "if only some ranks run under it, name them with --traced-ranks"
        )
