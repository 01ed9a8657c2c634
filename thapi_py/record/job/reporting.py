"""Decides which of a job's nodes prints the report: the lead, once all others are done or lost.

The lead does not wait long for programs that still run. A launcher may act on a rank's end only once all of
its node's output is closed, and those programs may be stuck until then. So it passes the lead to such a node.
Each lead reads the states in the order of their names, which are hashes, and stops at the first that runs. So
the leads together read each state only a few times, however far apart the nodes end.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Protocol

from thapi_py.base.errors import ThapiError
from thapi_py.record.job.peers import Answer
from thapi_py.record.job.presence import Liveness, Presence
from thapi_py.record.job.rendezvous import Rendezvous
from thapi_py.store import job_outcome
from thapi_py.store.job_state import Lead
from thapi_py.store.manifest import FILE_NAME, Manifest


class Waiting(Protocol):
    """What the wait for the report needs of the node's supervisor."""

    def pause(self, awaits_ranks: bool) -> None:
        """Serves the node's ranks for a moment."""

    def patience(self) -> float:
        """Returns the seconds to wait for other nodes' programs."""

    def exit_is_dangerous(self) -> bool:
        """Returns whether the launcher may end the job once this node's ranks have exited."""

    def job_is_ending(self) -> bool: ...


class Reporting:
    def __init__(self, presence: Presence, rendezvous: Rendezvous, waiting: Waiting) -> None:
        self.is_reported = False
        self._own, self._rendezvous, self._waiting = presence, rendezvous, waiting
        self._liveness = Liveness(presence)
        self._shared, self._began = presence.shared, time.monotonic()

    def await_turn(self) -> bool:
        """Posts that this node is done. Returns True when it is to report, or False when it may leave."""
        own, shared = self._own, self._shared
        was_left_out = bool(shared.lead().step)  # it came late, or seemed dead
        self._post_done()
        polls = own.backoff()
        while True:
            if not polls.is_due():
                self._waiting.pause(awaits_ranks=False)
                continue
            lead = shared.lead()
            if lead.number < 0 or (lead.step == "reported" and not was_left_out):
                self.is_reported = True
                return False
            if lead.node == own.name:
                if (successor := self._await_others()) is None:
                    if shared.pass_lead(lead, own.name, "reporting"):
                        return True
                elif self._pass_on(lead, successor) and not self._waiting.exit_is_dangerous():
                    return False
            elif (answer := self._ask_lead(lead)) is Answer.DEAD:
                was_left_out &= not shared.pass_lead(lead, own.name)
            elif answer is Answer.ALIVE and not (was_left_out and lead.step) and not self._stays_for(lead):
                return False

    def _post_done(self) -> None:
        """A node that cannot must leave, or all would wait for it to end, and hold a failure meanwhile."""
        self._own.state.stage = "done"
        self._own.post()
        while (error := self._own.post_error) and self._shared.exists():
            if time.monotonic() - self._began > self._own.doubt:
                raise ThapiError(
                    f"could not write the job's state into {self._shared.root} ({error.strerror}); "
                    "`iprof -r` reports what was recorded"
                )
            self._waiting.pause(awaits_ranks=False)

    def _ask_lead(self, lead: Lead) -> Answer:
        """Returns ALIVE if the lead can be trusted to report, DEAD if it cannot, or SILENT if in doubt."""
        state = self._shared.state(lead.node)
        if lead.step:  # a second report would be worse than a long wait
            is_lost = lead.step == "reported" or self._liveness.is_lost(lead.node, state)
            return Answer.DEAD if is_lost else Answer.ALIVE
        answer = self._liveness.ask(lead.node, state)
        runs_unreached = state and state.stage == "running" and not self._own.datagrams_pass
        is_trusted = self._liveness.has_written(lead.node) or runs_unreached
        return Answer.ALIVE if answer is Answer.SILENT and is_trusted else answer

    def _is_out_of_patience(self) -> bool:
        return time.monotonic() - self._began > self._waiting.patience()

    def _stays_for(self, lead: Lead) -> bool:
        if not self._waiting.exit_is_dangerous():
            return False
        state = self._shared.state(lead.node)
        if state and state.stage != "running" and self._rendezvous.nobody_is_awaited():
            return not self._liveness.is_lost(lead.node, state)
        return not self._is_out_of_patience()

    def _pass_on(self, lead: Lead, successor: str) -> bool:
        """Takes the lead back if the successor has meanwhile ended, trusting this node to report."""
        if not self._shared.pass_lead(lead, successor):
            return False
        state = self._shared.state(successor)
        has_left = state is not None and state.stage == "done"
        return not (has_left and self._shared.pass_lead(Lead(lead.number + 1, successor), self._own.name))

    def _await_others(self) -> str | None:
        """Returns None once all other nodes are done or lost, or else one whose programs run on."""
        while not self._rendezvous.nobody_is_awaited():
            self._waiting.pause(awaits_ranks=True)
        unread, pending, polls = self._shared.nodes(), list[str](), self._own.backoff()
        while True:
            if polls.is_due():
                pending, running = self._read(pending, unread)
                if not pending:
                    return None
                if running and self._is_out_of_patience():
                    return running
            self._waiting.pause(awaits_ranks=False)

    def _read(self, pending: list[str], unread: Iterator[str]) -> tuple[list[str], str | None]:
        """Returns the nodes that are still to wait for, up to the first that runs its programs, and that."""
        own, found, earlier = self._own, list[str](), iter(pending)
        for nodes in (earlier, unread):
            for node in nodes:
                state = self._shared.state(node)
                if state and state.stage == "done":
                    continue
                if state and state.stage == "running":
                    answer = self._liveness.ask(node, state)
                    # It may be out of reach and well, unless the job is being ended.
                    is_unreached = not (own.datagrams_pass or self._waiting.job_is_ending())
                    if answer is Answer.ALIVE or (is_unreached and own.ask(state) is Answer.SILENT):
                        return [*found, node, *earlier], node
                    found += [node] if answer is Answer.SILENT else []
                elif not self._liveness.is_lost(node, state):
                    found.append(node)
        return found, None

    @contextlib.contextmanager
    def concluding(self) -> Iterator[None]:
        """Completes the manifest. The report is to be printed within the block."""
        manifest, shared = self._rendezvous.manifest, self._shared
        self._rendezvous.close()
        with contextlib.suppress(OSError, ThapiError):  # the job keeps the id that its first node gave it
            manifest.id = Manifest.load(shared.root / FILE_NAME).id
        manifest = job_outcome.completed(manifest, shared.states())
        is_saved = False
        with contextlib.suppress(OSError):  # readers then complete it from the state
            manifest.save(shared.root)
            is_saved = True
        yield
        self.is_reported = True
        # A node that is unfinished, or that comes late to a job of unknown size, still needs the state.
        if manifest.is_unfinished or not (manifest.ranks and is_saved):
            shared.pass_lead(shared.lead(), self._own.name, "reported")
        else:
            shared.remove()
