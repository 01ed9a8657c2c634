"""A node's supervisor in a multi-rank job. The first rank to arrive starts it, and every rank connects.

It also runs the analysis, and prints the report to the stdout that its lowest rank has passed to it. iprof
cannot do that, because when a rank dies, launchers kill all the others, iprof included.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import signal
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from thapi_py.record.config import Hooks, RecordingConfig
from thapi_py.record.job import rendezvous
from thapi_py.record.job.rendezvous import Rendezvous
from thapi_py.record.launchers import RankInfo
from thapi_py.record.supervisor import ipc, process
from thapi_py.record.supervisor.ipc import Connection
from thapi_py.record.supervisor.recorder import Recorder
from thapi_py.store import endings
from thapi_py.store.problems import Code, Problem

# The longest that a failed rank's iprof is kept from exiting. A launcher acts on a rank's end only when its
# iprof exits, and other ranks may be stuck until then.
_MOST_HELD_SECONDS = 2.0


def supervisors(config: RecordingConfig, hooks: Hooks, rank_info: RankInfo) -> Iterator[Connection]:
    """Yields connections to try until one is accepted. A supervisor refuses a rank of another run."""
    name = rendezvous.digest(
        os.geteuid(), socket.gethostname(), rank_info.job, rank_info.launch, rank_info.node, config.output
    )
    for attempt in itertools.count():
        address = f"\0thapi-{name}-{attempt}"  # an abstract socket, which is never left stale
        while not (connection := _connect(address)):
            listener = socket.socket(socket.AF_UNIX, ipc.KIND)
            try:
                listener.bind(address)
            except OSError as error:
                listener.close()
                if error.errno != errno.EADDRINUSE:
                    raise
                time.sleep(0.005)
            else:
                listener.listen(socket.SOMAXCONN)
                process.fork(lambda listening: _Node(config, hooks, rank_info, listening).run(), listener)
        if connection.is_own():
            connection.send([each for each in (1, 2) if _is_open(each)], rank=rank_info.rank)
            yield connection
        connection.socket.close()


def _connect(address: str) -> Connection | None:
    connection = socket.socket(socket.AF_UNIX, ipc.KIND)
    if connection.connect_ex(address):
        connection.close()
        return None
    return Connection(connection)


def _is_open(descriptor: int) -> bool:
    return os.path.exists(f"/proc/self/fd/{descriptor}")


@dataclass
class _Member:
    connection: Connection
    rank: int | None = None
    admitted: bool = False
    ended_at: float | None = None
    failed: bool = False


class _Node:
    def __init__(
        self, config: RecordingConfig, hooks: Hooks, rank_info: RankInfo, listener: socket.socket
    ) -> None:
        self._config, self._hooks, self._rank_info = config, hooks, rank_info
        self._listener: socket.socket | None = listener
        self._members: dict[socket.socket, _Member] = {}
        self._printer: _Member | None = None  # the rank whose stdout and stderr we print to
        self._was_signalled = self._was_asked_to_end = False
        self._cuts: dict[Problem, None] = {}  # of ranks that caught a signal; job_state words the other ends
        self._rendezvous = Rendezvous(rank_info, config.output, config.manifest())
        self._state = self._rendezvous.state

    def run(self) -> None:
        outcome: dict[str, object] = {}
        try:
            with contextlib.ExitStack() as cleanup:
                recorder = Recorder(self._config, self._hooks, cleanup)
                if not self._record(recorder):
                    return
                outcome = self._save(recorder)
            self._state.stage = "done"
            self._rendezvous.post()
            if self._rendezvous.await_turn_to_report(self._pause):
                self._rendezvous.withdraw_offer()
                self._rendezvous.write_manifest()
                self._hooks.report(self._rendezvous.shared.root)
        except Exception as error:
            outcome = {"error": process.explained(error)}
            self._serve(0.1)
        finally:
            self._rendezvous.withdraw_offer()
        self._release_all(outcome)

    def _release_all(self, outcome: dict[str, object]) -> None:
        """Lets every rank go. An error is sent to the lowest rank, and to all that have not started."""
        members = sorted(self._members.values(), key=lambda member: member.rank or 0)
        if not members and "error" in outcome:
            os.write(2, f"iprof: {outcome['error']}\n".encode(errors="backslashreplace"))
        for member in members:
            member.connection.send(
                **(outcome if member is members[0] or not member.admitted else {}), done=True
            )

    def _record(self, recorder: Recorder) -> bool:
        """Records until the node's ranks have ended. Returns False if all left before it could start."""
        self._serve(process.WATCH_SECONDS)
        pause = 0.02
        while not (first := self._first_waiting()) or not self._rendezvous.try_to_join(first.rank or 0):
            if not self._members:
                return False
            self._serve(pause)
            pause = min(1.3 * pause, 0.5)  # thousands of nodes may be listing one folder
            self._explain_wait()
        self._state.host = recorder.attach(self._rendezvous.shared.root)
        recorder.holds_trace = True
        self._admit(first, recorder)
        watched = 0.0
        while self._is_running(recorder):
            self._serve(0.05)
            while member := self._first_waiting():
                if self._rendezvous.shared.claim(member.rank or 0, self._rendezvous.name):
                    self._admit(member, recorder)
                else:
                    self._dismiss(member, refused=True)
            self._release_the_ended()
            self._explain_wait()
            self._rendezvous.beat()
            if time.monotonic() - watched > process.WATCH_SECONDS:
                self._rendezvous.withdraw_offer_if_taken()
                recorder.watch()
                watched = time.monotonic()
        assert self._listener
        self._listener.close()
        self._listener = None
        return True

    def _first_waiting(self) -> _Member | None:
        waiting = (each for each in self._members.values() if each.rank is not None and not each.admitted)
        return min(waiting, key=lambda member: member.rank or 0, default=None)

    def _admit(self, member: _Member, recorder: Recorder) -> None:
        assert member.rank is not None
        member.admitted = True
        self._state.endings[str(member.rank)] = None
        self._rendezvous.post()
        if not self._printer or member.rank < (self._printer.rank or 0):
            self._print_through(member)
        member.connection.send(**recorder.ready())

    def _print_through(self, member: _Member) -> None:
        self._printer = member
        for standard, descriptor in enumerate(member.connection.descriptors, 1):
            os.dup2(descriptor, standard)

    def _is_running(self, recorder: Recorder) -> bool:
        if any(member.ended_at is None for member in self._members.values()):
            return True
        if self._job_is_ending():
            self._rendezvous.stop_awaiting()
        elif set(self._state.endings.values()) == {0} and recorder.spawns.are_awaited():
            return True
        all_came = len(self._state.endings) >= (self._rank_info.local_size or float("inf"))
        return not all_came and not self._rendezvous.nobody_is_awaited()

    def _job_is_ending(self) -> bool:
        """A crash is no sign of that: some launchers let the other ranks start and run."""
        return self._was_asked_to_end or not endings.REQUESTS_TO_END.isdisjoint(signal.sigpending())

    def _save(self, recorder: Recorder) -> dict[str, object]:
        self._state.stage = "saving"
        self._state.spawn_balance = recorder.spawns.close()
        self._rendezvous.withdraw_offer_if_taken()
        self._rendezvous.post()
        try:
            self._state.problems = [*self._cuts, *recorder.stop()]
            with self._rendezvous.beating():
                in_haste = self._was_signalled or None in self._state.endings.values()
                self._state.problems += recorder.save(in_haste)
        except Exception as error:
            self._state.problems.append(Problem(Code.OTHER, process.explained(error)))
            return {"error": process.explained(error)}
        return {}

    def _pause(self) -> None:
        self._serve(0.05)
        if self._job_is_ending():
            self._rendezvous.stop_awaiting()
        self._release_the_ended(only_failed=True)
        self._explain_wait()

    def _explain_wait(self) -> None:
        held = {
            each.rank: each.connection
            for each in self._members.values()
            if each.rank is not None and (not each.admitted or each.ended_at)
        }
        if reason := self._rendezvous.why_waiting(held):
            held[min(held)].send(notice=reason)

    def _release_the_ended(self, only_failed: bool = False) -> None:
        """Lets ended ranks exit: failed ones after a short delay, and the others once all have joined.

        A rank that left earlier could be in its next run by the time that the rest join.
        """
        for member in list(self._members.values()):
            overdue = member.ended_at and time.monotonic() - member.ended_at > _MOST_HELD_SECONDS
            if overdue and (member.failed or (not only_failed and self._rendezvous.nobody_is_awaited())):
                self._dismiss(member, done=True)

    def _serve(self, seconds: float) -> None:
        """Waits up to ``seconds`` for a message, then handles all that have arrived."""
        while ready := ipc.readable([*filter(None, [self._listener]), *self._members], seconds):
            seconds = 0
            for each in ready:
                if each is self._listener:
                    connection = Connection(each.accept()[0])
                    if connection.is_own():
                        self._members[connection.socket] = _Member(connection)
                else:
                    self._receive(self._members[each])

    def _receive(self, member: _Member) -> None:
        message = member.connection.receive()
        if "rank" in message:
            member.rank = message["rank"]
        elif "ending" in message:
            member.ended_at, member.failed = time.monotonic(), message["ending"] != 0
            self._state.endings[str(member.rank)] = message["ending"]
            self._was_signalled |= bool(message["signals"]) or message["ending"] < 0
            if endings.REQUESTS_TO_END.intersection([*message["signals"], -message["ending"]]):
                self._was_asked_to_end = True
            if message["ending"] >= 0:
                cuts = endings.of_program(self._config.command[0], message["ending"], message["signals"])
                self._cuts |= dict.fromkeys(cuts)
            if member.failed:
                self._hooks.prepare()  # load now: Open MPI will soon give the others only a second to end
        elif not message:
            self._was_asked_to_end |= member.admitted  # its iprof was killed
            self._dismiss(member)

    def _dismiss(self, member: _Member, **message: object) -> None:
        if message:
            member.connection.send(**message)
        del self._members[member.connection.socket]
        # Hydra may not notice a rank's death while its stdout is open.
        others = [each for each in self._members.values() if each.admitted]
        if member is self._printer and (member.failed or member.ended_at is None) and others:
            self._print_through(min(others, key=lambda each: each.rank or 0))
        while member.connection.descriptors:
            os.close(member.connection.descriptors.pop())
        member.connection.socket.close()
