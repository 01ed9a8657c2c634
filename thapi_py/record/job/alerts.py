"""Spreads the news of a rank's failure, so that every node copies its trace before the launcher kills it.

The node of that rank raises an alert in the job's state, and sends each other node a datagram until that
node's state shows that it has acted. It then settles the alert, and the launcher may learn of the failure.
"""

from __future__ import annotations

import contextlib
import time

from thapi_py.record.job import peers
from thapi_py.record.job.peers import Answer
from thapi_py.record.job.presence import Liveness, Presence
from thapi_py.store.job_state import Alert


class Alerts:
    def __init__(self, presence: Presence) -> None:
        self.latest: Alert | None = None  # of those that this node knows
        self.fatal_since: float | None = None
        self._own = presence
        self._is_settled, self._taken_at = True, 0.0
        self._pending: set[str] | None = None  # if the alert is this node's own
        self._liveness = Liveness(presence)
        self._polls, self._notified = presence.backoff(), 0

    def raise_one(self, is_fatal: bool) -> None:
        """Raises an alert, unless one that says as much is under way, or the shared folder refuses it."""
        with contextlib.suppress(OSError):
            self._raise(is_fatal)

    def _raise(self, is_fatal: bool) -> None:
        shared = self._own.shared
        while self.fatal_since is None and shared.exists():
            latest = shared.alert()
            if latest and (latest.is_fatal or not (is_fatal or shared.is_settled(latest))):
                self._take(latest)
                return
            alert = Alert(latest.number + 1 if latest else 1, self._own.name, is_fatal)
            if shared.raise_alert(alert):
                self._take(alert)
                self._pending = set(shared.nodes()) - {self._own.name}
                self.is_settled()
                return
            if not (shared.alert() or latest):  # the link cannot be made
                return

    def _take(self, alert: Alert) -> None:
        if alert != self.latest:
            self.latest, self._is_settled, self._pending = alert, False, None
            self._taken_at = time.monotonic()
            self._polls, self._liveness = self._own.backoff(), Liveness(self._own)
        if alert.is_fatal and self.fatal_since is None:
            self.fatal_since = time.monotonic()

    def is_new(self) -> bool:
        """Returns whether there is an alert that this node's state does not acknowledge yet."""
        if (notified := self._own.endpoint.alerts) > self._notified:
            self._notified = notified
            if alert := self._own.shared.alert():
                self._take(alert)
        return self.latest is not None and self.latest.number > self._own.state.alerts

    def is_settled(self) -> bool:
        """Returns whether all nodes have acted on the latest alert, or are lost. Call it until they have."""
        if self.latest and not self._is_settled and self._polls.is_due():
            try:
                self._is_settled = (self._await if self._pending is None else self._urge)(self.latest)
            except OSError:
                self._is_settled = time.monotonic() - self._taken_at > self._own.timeout
        return self._is_settled

    def _await(self, alert: Alert) -> bool:
        shared = self._own.shared
        if shared.is_settled(alert):
            return True
        if (later := shared.alert()) and later != alert:
            self._take(later)
            return False
        is_overdue = time.monotonic() - self._taken_at > 2 * self._own.timeout
        return is_overdue or self._liveness.ask(alert.node, shared.state(alert.node)) is Answer.DEAD

    def _urge(self, alert: Alert) -> bool:
        assert self._pending is not None
        for node in list(self._pending):
            state = self._own.shared.state(node)
            has_acted = state and (state.stage == "done" or state.alerts >= alert.number)
            if has_acted or self._liveness.is_lost(node, state):
                self._pending.remove(node)
            elif state:
                peers.notify(state.address, alert.number)
        if not self._pending:
            self._own.shared.settle(alert)
        return not self._pending
