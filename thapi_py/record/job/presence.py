"""Makes a node's state known to the others, and tells whether another node is still there.

A node writes its state when that changes. It rewrites it as a heartbeat only while it saves or reports.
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
        self._lock = threading.RLock()
        self._posted, self._busy = 0.0, 0
        self._heard: dict[str, tuple[int, float]] = {}

    def backoff(self, longest: float = math.inf) -> Backoff:
        return Backoff(self._shortest_poll, longest)

    def start_answering(self) -> None:
        """Starts the thread that answers datagrams and beats, whatever the supervisor is busy with."""

        def answer() -> None:
            while True:
                self.endpoint.answer(min(0.5, self.state.beat_seconds))
                with self._lock:
                    if self._busy and time.monotonic() - self._posted >= self.state.beat_seconds:
                        self.post()

        threading.Thread(target=answer, daemon=True).start()

    def post(self) -> None:
        """Publishes ``state``. Errors are ignored: they may pass, and otherwise this node counts as lost."""
        with self._lock, contextlib.suppress(OSError):
            self.state.beat += 1
            self._posted = time.monotonic()
            self.shared.post(self.name, self.state)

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

    def silence(self, node: str, state: NodeState | None) -> float:
        """Returns the seconds for which ``state`` has been seen unchanged."""
        beat, now = state.beat if state else 0, time.monotonic()
        if self._heard.setdefault(node, (beat, now))[0] != beat:
            self._heard[node] = beat, now
        return now - self._heard[node][1]

    def ask(self, node: str, state: NodeState | None) -> Answer:
        answer = peers.ask(state.address) if state else Answer.SILENT
        if state and answer is Answer.ALIVE:
            self._heard[node] = state.beat, time.monotonic()
        return answer

    def is_lost(self, node: str, state: NodeState | None) -> bool:
        """Returns whether a node that is waited for has died, or has given no sign of life for too long.

        One that runs its programs does not beat, so it may just be out of reach.
        """
        is_saving = state is not None and state.stage != "running"
        limit = self.timeout if is_saving else max(self.doubt, 2 * self.state.beat_seconds)
        if (silence := self.silence(node, state)) > limit:
            return self.ask(node, state) is not Answer.ALIVE
        return silence > 1 and self.ask(node, state) is Answer.DEAD
