"""A node's supervisor in a multi-rank job: records its ranks, and decides when each may exit.

A launcher acts on a rank's end only when its iprof exits. It may then kill the whole job, and Slurm kills a
node's supervisor when that node's last rank exits. So a failed rank is held until every node has copied its
trace, and a node's last ranks until its trace is saved. But none is held long for programs that still run,
since those may be stuck until the launcher acts.

The supervisor also prints the report. iprof cannot, because launchers kill it along with the rank.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import time
from typing import Any

from thapi_py.record import launchers
from thapi_py.record.config import Hooks, RecordingConfig
from thapi_py.record.job.alerts import Alerts
from thapi_py.record.job.members import Member, Members
from thapi_py.record.job.presence import SETTLE_SECONDS, Presence
from thapi_py.record.job.rendezvous import Rendezvous
from thapi_py.record.job.reporting import Reporting
from thapi_py.record.launchers import RankInfo
from thapi_py.record.supervisor import process
from thapi_py.record.supervisor.mpi_processes import Failure, MpiProcesses
from thapi_py.record.supervisor.recorder import Recorder
from thapi_py.record.supervisor.usage import Usage
from thapi_py.store import endings
from thapi_py.store.problems import Code, Problem

_TICK_SECONDS = 0.05
_GATHERING_SECONDS = 0.5  # ranks that arrive within this time of each other are posted together
_LAST_CALLS_SECONDS = 1.0  # for which programs are still recorded after a fatal alert
# Slurm's PMIx server kills the job this long after a process's death, if the node still has tasks then.
_PMIX_SECONDS = 1.0


class Node:
    def __init__(
        self, config: RecordingConfig, hooks: Hooks, rank_info: RankInfo, listener: socket.socket
    ) -> None:
        self._config, self._hooks, self._rank_info = config, hooks, rank_info
        self._members = Members(listener)
        self._own = Presence(rank_info)
        self._state = self._own.state
        self._rendezvous = Rendezvous(self._own, rank_info, config.output, config.manifest())
        self._alerts = Alerts(self._own)
        self._mpi = MpiProcesses(None)
        self._failures: list[Failure] = []  # that the launcher has yet to learn of
        self._told: list[Failure] = []  # the fatal ones, once the other nodes have been alerted
        self._cuts: dict[Problem, None] = {}  # of ranks that caught a signal; job_outcome words the others
        self._was_signalled = self._was_asked_to_end = self._has_died = False
        self._alerted_at = 0.0
        self._usage = Usage()

    def run(self) -> None:
        outcome: dict[str, object] = {}
        try:
            with contextlib.ExitStack() as cleanup:
                recorder = Recorder(self._config, self._hooks, cleanup)
                self._mpi = MpiProcesses(recorder.home)
                self._own.start_answering()
                if not self._join(recorder):
                    return
                try:
                    self._record(recorder)
                finally:
                    outcome = self._save(recorder)
            with self._own.beating():
                self._report()
        except Exception as error:
            outcome = {"error": "; ".join(map(str, [*outcome.values(), process.explained(error)]))}
            self._serve(0.1)
        finally:
            self._rendezvous.withdraw_offer()
        self._members.release_all(outcome)

    # ---- The stages

    def _join(self, recorder: Recorder) -> bool:
        """Finds the trace folder. Returns False if all ranks have left first."""
        self._serve(process.WATCH_SECONDS)
        polls = self._own.backoff(longest=1)
        while not ((first := self._members.first_waiting()) and polls.is_due()) or not (
            self._rendezvous.try_to_join(first.rank)
        ):
            if not self._members:
                return False
            self._serve(0.02)
            self._explain_wait()
        self._state.host = recorder.attach(self._own.shared.root, self._own.name)
        recorder.holds_trace = True
        self._admit(first, recorder, announces=self._rendezvous.has_created)
        return True

    def _record(self, recorder: Recorder) -> None:
        watched = 0.0
        while self._is_running(recorder):
            self._serve(_TICK_SECONDS)
            while member := self._members.first_waiting():
                if str(member.rank) in self._state.endings or member.rank in self._rendezvous.taken:
                    self._members.dismiss(member, refused=True)
                else:
                    self._admit(member, recorder)
            self._alert_if_needed()
            if self._is_running(recorder):
                self._copy_if_needed(recorder)
                self._release_the_ended()
            self._explain_wait()
            self._rendezvous.watch()
            if time.monotonic() - watched > process.WATCH_SECONDS:
                recorder.watch()
                watched = time.monotonic()
        self._members.stop_listening()

    def _is_running(self, recorder: Recorder) -> bool:
        if time.monotonic() - (self._alerts.fatal_since or math.inf) > _LAST_CALLS_SECONDS:
            return False
        if any(member.ended_at is None for member in self._members):
            return True
        if self.job_is_ending():
            self._rendezvous.stop_awaiting()
        elif set(self._state.endings.values()) == {0} and recorder.spawns.are_awaited():
            return True
        return not self._state.is_full and not self._rendezvous.nobody_is_awaited()

    def _save(self, recorder: Recorder) -> dict[str, object]:
        state = self._state
        state.stage, state.spawn_balance = "saving", recorder.spawns.close()
        state.was_stopped = self._programs_run()
        state.elapsed, state.cpu_time = self._usage.so_far()
        if state.was_stopped:  # or they would count as still running
            state.causes = dict.fromkeys(self._killed_with_iprof(), "died together with iprof") | state.causes
        self._rendezvous.watch()
        self._own.post()
        try:
            with self._own.beating():
                state.problems = [*self._cuts, *recorder.stop(programs_run=state.was_stopped)]
                in_haste = self._was_signalled or self._failures or None in state.endings.values()
                state.problems += recorder.save(bool(in_haste))
        except Exception as error:
            state.problems.append(Problem(Code.OTHER, process.explained(error)))
            return {"error": process.explained(error)}
        return {}

    def _report(self) -> None:
        reporting = Reporting(self._own, self._rendezvous, self)
        if reporting.await_turn():
            with reporting.concluding():
                self._hooks.report(self._own.shared.root)
        elif not reporting.is_reported:
            self._alert_if_needed(is_leaving=True)
            while self._holds_failure() and not self._alerts.is_settled():
                self._serve(_TICK_SECONDS)

    # ---- What ``Reporting`` needs

    def pause(self, awaits_ranks: bool) -> None:
        self._serve(_TICK_SECONDS)
        if self.job_is_ending():
            self._rendezvous.stop_awaiting()
        self._alerts.is_settled()
        if awaits_ranks:
            self._alert_if_needed()
            self._release_the_ended(only_failed=True)
        self._explain_wait()

    def patience(self) -> float:
        if self._alerts.fatal_since:  # the other nodes are about to stop recording
            return self._own.timeout
        if self._holds_failure() or self.job_is_ending():
            return SETTLE_SECONDS
        return max(SETTLE_SECONDS, self._rank_info.exit_timeout)

    def exit_is_dangerous(self) -> bool:
        return self._holds_failure() or bool(self._members and self._rank_info.exit_timeout)

    def job_is_ending(self) -> bool:
        """A crash is no sign of that: some launchers let the other ranks start and run."""
        is_asked = self._was_asked_to_end or not endings.REQUESTS_TO_END.isdisjoint(signal.sigpending())
        return is_asked or self._alerts.fatal_since is not None

    # ---- Failures

    def _holds_failure(self) -> bool:
        return bool(self._failures) or any(each.failed for each in self._members)

    def _alert_if_needed(self, is_leaving: bool = False) -> None:
        """Alerts at once for a death. A mere status can wait, since all ranks may be about to give it."""
        failed = [each.ended_at for each in self._members if each.failed and each.ended_at]
        waited = [each for each in failed if is_leaving or time.monotonic() - each > SETTLE_SECONDS]
        fatal = [each for each in self._failures if self._is_fatal(each) and each not in self._told]
        self._told += fatal
        for rank in {str(each.rank) for each in fatal} - self._killed_with_iprof():
            if (self._state.endings.get(rank) or 0) >= 0:  # or the signal is named
                self._state.causes.setdefault(rank, "ended without MPI_Finalize")
        if fatal or self._has_died or any(each > self._alerted_at for each in waited):
            self._has_died, self._alerted_at = False, time.monotonic()
            self._alerts.raise_one(bool(fatal))

    def _is_fatal(self, failure: Failure) -> bool:
        """Returns whether the launcher would have killed the job by now, had it learnt of the failure."""
        if failure.rank is None:
            return False
        if failure.abort:
            return failure.is_of_all and not launchers.outlives_abort(os.environ)
        is_due = time.monotonic() - failure.at > _PMIX_SECONDS and self._programs_run()
        return is_due and bool(failure.descriptors) and launchers.kills_for_lost_connection(os.environ)

    def _killed_with_iprof(self) -> set[str]:
        unended = {rank for rank, ending in self._state.endings.items() if ending is None}
        return unended - {str(each.rank) for each in self._members}

    def _programs_run(self) -> bool:
        return any(each.admitted and each.ended_at is None for each in self._members)

    def _copy_if_needed(self, recorder: Recorder) -> None:
        if self._was_asked_to_end:
            recorder.expect_kill()
        is_alerted = self._alerts.is_new()
        if is_alerted or recorder.is_copy_due():
            with self._own.beating():
                is_copied = recorder.copy(is_alerted)
            if is_alerted or is_copied != self._state.is_copied:
                self._state.is_copied = is_copied
                self._state.elapsed, self._state.cpu_time = self._usage.so_far()
                self._state.alerts = self._alerts.latest.number if self._alerts.latest else 0
                self._state.problems = list(self._cuts)
                self._own.post()

    def _release_the_ended(self, only_failed: bool = False) -> None:
        """Lets failed ranks exit once all traces are safe, and the others once all ranks have joined.

        A rank that left earlier could be in its next run by the time that the rest join.
        """
        now = time.monotonic()
        is_safe = self._alerts.is_settled() and not (self._alerts.fatal_since or self._has_died)
        # A dead process's connection otherwise ends with the node's last ranks, as it would have untraced.
        for failure in list(self._failures) if is_safe and self._programs_run() else ():
            if failure.abort or now - failure.at > SETTLE_SECONDS:
                self._failures.remove(failure)
                failure.release()
        for member in self._members:
            held = now - (member.ended_at or now)
            if member.failed:
                may_exit = held > SETTLE_SECONDS and is_safe and self._alerted_at > (member.ended_at or 0)
            else:
                may_exit = held > self.patience() and not only_failed and self._rendezvous.nobody_is_awaited()
            if may_exit:
                self._rendezvous.bequeath_offer()
                self._members.dismiss(member, done=True)

    # ---- Messages

    def _admit(self, member: Member, recorder: Recorder, announces: bool = False) -> None:
        state = self._state
        state.endings[str(member.rank)] = None
        state.is_full = len(state.endings) + len(self._rendezvous.taken) >= (
            self._rank_info.local_size or math.inf
        )
        if state.is_full or len(state.endings) == 1:
            self._own.post()
        else:
            self._own.post_within(_GATHERING_SECONDS)
        self._members.admit(member)
        self._usage.admit()
        self._mpi.add_rank(member.connection.peer().pid)
        member.connection.send(**recorder.ready(), announces=announces)

    def _explain_wait(self) -> None:
        held = {
            each.rank: each
            for each in self._members
            if each.rank >= 0 and (not each.admitted or each.ended_at)
        }
        if reason := self._rendezvous.why_waiting(held):
            held[min(held)].connection.send(notice=reason)

    def _serve(self, seconds: float) -> None:
        """Waits up to ``seconds`` for a message, then handles all that have arrived."""
        for member, message in self._members.messages(seconds, self._mpi.sockets()):
            self._receive(member, message)
        for failure in self._mpi.poll():
            self._failures.append(failure)
            self._has_died = True
            if failure.abort and failure.rank is not None:
                self._state.causes[str(failure.rank)] = failure.abort
        if self._mpi.world_size and not (self._rank_info.size or self._state.size):
            self._state.size = self._mpi.world_size
            self._own.post_within(0)
        self._own.post_if_due()

    def _receive(self, member: Member, message: dict[str, Any]) -> None:
        if "rank" in message:
            member.rank = message["rank"]
        elif "ending" in message:
            self._note_ending(member, message["ending"], message["signals"])
            if "usage" in message:
                self._usage.add(**message["usage"])
        elif "signals" in message:
            self._was_asked_to_end |= not endings.REQUESTS_TO_END.isdisjoint(message["signals"])
        elif not message:
            self._was_asked_to_end |= member.admitted  # its iprof was killed
            self._has_died |= member.admitted and member.ended_at is None
            self._members.dismiss(member)

    def _note_ending(self, member: Member, ending: int, signals: list[int]) -> None:
        member.ended_at, member.failed = time.monotonic(), ending != 0
        self._state.endings[str(member.rank)] = ending
        self._was_signalled |= bool(signals) or ending < 0
        self._was_asked_to_end |= not endings.REQUESTS_TO_END.isdisjoint([*signals, -ending])
        self._has_died |= ending < 0 and -ending not in signals
        if ending >= 0:
            self._cuts |= dict.fromkeys(endings.of_program(self._config.command[0], ending, signals))
