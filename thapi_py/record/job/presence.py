"""Makes a node's state known to the others, and tells whether another node is still there.

A node writes its state when that changes. It rewrites it as a heartbeat only once its programs have ended,
and while it copies its trace.
Clocks of different nodes are never compared.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from thapi_py.record.job import peers
from thapi_py.record.job.peers import Answer, Endpoint
from thapi_py.record.launchers import RankInfo
from thapi_py.store import job_state
from thapi_py.store.job_state import JobState, NodeState

# How long a node waits for others that are not there yet, or not done yet, but may be about to.
SETTLE_SECONDS = 2.0
# How long it waits where that may well be in vain.
DOUBT_SECONDS = 10.0


class Backoff:
    """Spaces the polls of one wait, so that their number grows only with the logarithm of its length."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest, self._next = shortest, longest, 0.0
        self._began: float | None = None

    def is_due(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._began = self._began or now
        self._next = now + max(self._shortest, min(self._longest, (now - self._began) / 5))
        return True


class Presence:
    """Call ``post`` after changing ``state``. ``shared`` and ``name`` are set once the node has joined."""

    shared: JobState
    name: str

    def __init__(self, rank_info: RankInfo) -> None:
        self.timeout = job_state.timeout()
        self.doubt = min(DOUBT_SECONDS, self.timeout)
        self.endpoint = Endpoint(is_local=rank_info.local_size == (rank_info.size or 0))
        # A larger job beats and polls more slowly, to spare the file system.
        size = rank_info.size or 0
        period = min(max(job_state.SHORTEST_BEAT_SECONDS, size / 10_000), self.timeout / 6)
        self._shortest_poll = 0.02 + min(size / 100_000, 1)
        self.state = NodeState(address=self.endpoint.address, beat_seconds=period)
        self.post_error: OSError | None = None  # of the last attempt
        self._lock = threading.RLock()
        self._posted, self._busy = 0.0, 0
        self._post_at = math.inf
        self._has_reached_one = False

    def backoff(self, longest: float = math.inf) -> Backoff:
        return Backoff(self._shortest_poll, longest)

    def start_answering(self) -> None:
        """Starts the thread that answers datagrams and beats, whatever the supervisor is busy with."""

        def answer() -> None:
            while True:
                self.endpoint.answer(min(0.5, self.state.beat_seconds))
                # The supervisor may change the state meanwhile. The next beat will have that.
                with self._lock, contextlib.suppress(RuntimeError):
                    if self._busy and time.monotonic() - self._posted >= self.state.beat_seconds:
                        self.post()

        threading.Thread(target=answer, daemon=True).start()

    def post(self) -> None:
        """Publishes ``state``. After an error, which may pass, ``post_if_due`` tries again."""
        with self._lock:
            self.state.beat += 1
            self._posted, self._post_at = time.monotonic(), math.inf
            try:
                self.shared.post(self.name, self.state)
                self.post_error = None
            except OSError as error:
                self.post_error = error
                self._post_at = self._posted + self.state.beat_seconds / 3

    def post_within(self, seconds: float) -> None:
        self._post_at = time.monotonic() + seconds

    def post_if_due(self) -> None:
        if time.monotonic() >= self._post_at:
            self.post()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        with self._lock:
            self._busy += 1
            self._posted = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1

    @property
    def datagrams_pass(self) -> bool:
        """Whether one has been seen to. Otherwise a node that does not answer may just be out of reach."""
        return self._has_reached_one or self.endpoint.was_reached

    def ask(self, state: NodeState | None) -> Answer:
        """A firewall can make a port seem closed, so that counts only with some other sign."""
        if not state:
            return Answer.SILENT
        answer = peers.ask(state.address)
        self._has_reached_one |= answer is Answer.ALIVE
        is_credible = self.datagrams_pass or state.is_copied or peers.is_near(state.address)
        return Answer.SILENT if answer is Answer.DEAD and not is_credible else answer


class Liveness:
    """Tells, during one wait, which of the nodes that are waited for are still there."""

    def __init__(self, presence: Presence) -> None:
        self._own = presence
        self._beats: dict[str, tuple[int, float]] = {}  # the last that was read, and since when
        self._changed: set[str] = set()
        self._answered: dict[str, float] = {}

    def _unchanged_for(self, node: str, state: NodeState | None) -> float:
        beat, now = state.beat if state else 0, time.monotonic()
        if self._beats.setdefault(node, (beat, now))[0] != beat:
            self._beats[node] = beat, now
            self._changed.add(node)
        return now - self._beats[node][1]

    def ask(self, node: str, state: NodeState | None) -> Answer:
        """Returns DEAD also for a node that has neither answered nor written for a while."""
        unchanged = self._unchanged_for(node, state)
        if (answer := self._own.ask(state)) is Answer.ALIVE:
            self._answered[node] = time.monotonic()
        silence = min(unchanged, time.monotonic() - self._answered.get(node, -math.inf))
        is_overdue = silence > max(self._own.doubt, 2 * self._own.state.beat_seconds)
        return Answer.DEAD if is_overdue else answer

    def has_written(self, node: str) -> bool:
        return node in self._changed

    def is_lost(self, node: str, state: NodeState | None) -> bool:
        """Returns whether a node that should be writing its state has died, or has not for the timeout.

        One that saves gets all of that time, since a busy file system may hold its heartbeat up.
        """
        unchanged = self._unchanged_for(node, state)
        if not 1 < unchanged <= self._own.timeout:
            return unchanged > self._own.timeout
        is_saving = state is not None and state.stage != "running"
        return (self._own.ask(state) if is_saving else self.ask(node, state)) is Answer.DEAD
