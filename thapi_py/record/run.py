"""Records one run of a program, or one rank of it."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.record import environment, launchers, profiling_libraries, untraceable
from thapi_py.record.config import Hooks, RecordingConfig
from thapi_py.record.job import offers
from thapi_py.record.lttng import tools as lttng_tools
from thapi_py.record.program import Program, locate
from thapi_py.record.signals import Relay
from thapi_py.record.stacks import client as stacks
from thapi_py.record.supervisor import ipc, process
from thapi_py.record.supervisor.ipc import Connection
from thapi_py.registry import BY_NAME
from thapi_py.store import job_state

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    root: Path
    status: int  # as a shell reports it
    signal: int | None  # the signal that killed the program, if any
    interrupted: bool  # SIGINT killed the program, or came once it had ended
    failure: str | None  # why the trace was not saved properly
    has_trace: bool


def record(config: RecordingConfig, hooks: Hooks) -> Recording:
    path = locate(config.command[0])
    _check_lttng()
    if (config.stacks or config.cpu_samples) and (lack := stacks.what_is_missing()):
        raise ThapiError(f"--stacks and --cpu-samples cannot work here; {lack}")
    if config.rank_info:
        job_state.timeout()
    inherited = environment.inherited()

    relay = Relay()
    program = Program(path, config.command, relay.original_mask)
    link = _Link(config, hooks, relay)
    try:
        try:
            link.start()
            timers = profiling_libraries.settings(inherited, config)  # while the daemon starts
            ready = link.await_ready()
            home = Path(ready["home"])
            traced = (
                traced_environment(inherited, config, home, Path(ready["warnings"]), program.pid) | timers
            )
            traced |= {"THAPI_SPAWNED_JOB": "1"} if launchers.was_spawned(inherited) else {}
            _note_if_untraceable(path, Path(ready["warnings"]))
            _stop_if_interrupted(relay)
            if ready.get("announces"):
                hooks.announce(Path(ready["root"]))
        except BaseException:
            program.cancel()
            raise
        _log.info("running %s with LD_PRELOAD=%s LTTNG_HOME=%s", path, traced["LD_PRELOAD"], ready["home"])
        link.supervisor.send(starting=True)
        try:
            program.start(traced)
        except ThapiError as error:
            # Without an ending, this rank would count as killed.
            link.supervisor.send(ending=error.status, signals=[], never_ran=True)
            raise
        ending = relay.wait(program, lambda: link.supervisor.send(signals=sorted(relay.sent)))
        link.supervisor.send(ending=ending, signals=sorted(relay.sent), usage=program.usage)
        # Keep signals blocked for a moment, so that a second Ctrl-C right after the first does not lose the
        # report.
        link.supervisor.wait(seconds=1)
        if config.rank_info:
            link.await_release()
    except BaseException:
        link.close()
        raise
    finally:
        late = relay.release()

    failure, saved = None, {}
    try:
        saved = _checked(link.last_message())
    except ThapiError as error:
        failure = str(error)
    link.close()
    return Recording(
        root=Path(ready["root"]),
        status=128 - ending if ending < 0 else ending,
        signal=-ending if ending < 0 else None,
        interrupted=ending == -signal.SIGINT or signal.SIGINT in late,
        failure=failure or saved.get("lost"),
        has_trace="lost" not in saved,
    )


def traced_environment(
    inherited: dict[str, str], config: RecordingConfig, home: Path, warnings: Path, pid: int
) -> dict[str, str]:
    """Returns the environment with which the process ``pid`` is about to execute the program.

    The caller adds ``profiling_libraries.settings``.
    """
    # Without MPI's tracer, the other calls of spawned processes would be missing too.
    only_spawns = launchers.started_by_mpi(inherited) and BY_NAME["mpi"] not in config.backends
    backends = [*config.backends, BY_NAME["mpi"]] if only_spawns else config.backends
    traced = environment.traced(
        inherited, backends, home, warnings, stacks=config.stacks, cpu_samples=config.cpu_samples
    )
    traced = {name: value for name, value in traced.items() if name not in stacks.SETTINGS}
    traced |= stacks.settings(
        home, pid, config.rank_info.rank if config.rank_info else None, config.command[0]
    )
    for name, is_set in {"THAPI_START_PAUSED": config.start_paused, "THAPI_ONLY_SPAWNS": only_spawns}.items():
        traced.pop(name, None)
        traced |= {name: "1"} if is_set else {}
    return traced


def _check_lttng() -> None:
    environment.library_folder()
    if folder := lttng_tools.bundled():
        for path in (folder / name for name in ("lttng", "lttng-sessiond", "lttng-consumerd")):
            if not os.access(path, os.X_OK):
                raise ThapiError(f"{path} is missing or not executable; reinstall thapi-py")
        return
    for tool in ("lttng", "lttng-sessiond"):
        if not lttng_tools.find(tool):
            raise ThapiError(f"LTTng is not installed ({tool} is not on PATH); install lttng-tools")


def _note_if_untraceable(path: str, warnings: Path) -> None:
    """Adds the reason to the warnings file, so that it is reported once per node, and again on replay."""
    if reason := untraceable.reason(path):
        with contextlib.suppress(OSError), warnings.open("ab") as file:
            file.write(os.fsencode(f"{reason}\n"))


def _stop_if_interrupted(relay: Relay) -> None:
    if number := relay.interruption():
        status = INTERRUPTED if number == signal.SIGINT else 128 + number
        raise ThapiError("interrupted before the program started", status)


def _is_notice(message: dict[str, Any]) -> bool:
    """Returns whether the message is a notice, and logs it if so."""
    if "notice" in message:
        _log.warning("%s", message["notice"])
    return "notice" in message


def _checked(message: dict[str, Any]) -> dict[str, Any]:
    _log.debug("from the supervisor: %s", message)
    if "error" in message or not message:
        raise ThapiError(message.get("error", "the process that supervises the recording died"))
    return message


class _Link:
    """iprof's connection to the supervisor."""

    supervisor: Connection

    def __init__(self, config: RecordingConfig, hooks: Hooks, relay: Relay) -> None:
        self._config, self._hooks, self._relay = config, hooks, relay
        self._own_supervisor: int | None = None
        self._last: dict[str, Any] | None = None

    def start(self) -> None:
        """Starts the supervisor of a single run. The ranks of a job share theirs."""
        if not self._config.rank_info:
            ours, theirs = socket.socketpair(socket.AF_UNIX, ipc.KIND)
            self.supervisor = Connection(ours)
            self._own_supervisor = process.fork(
                functools.partial(process.supervise_one, self._config, self._hooks), theirs
            )
        self._relay.watch_group()

    def await_ready(self) -> dict[str, Any]:
        """Returns what the program needs from the supervisor, which a rank first finds or starts."""
        if not (rank_info := self._config.rank_info):
            offers.sweep(self._config.output)
            self._hooks.prepare()
            return _checked(self.supervisor.receive())
        from thapi_py.record.job import members
        from thapi_py.record.job.node import Node

        hung_up = 0

        def supervise(listener: socket.socket) -> None:
            Node(self._config, self._hooks, rank_info, listener).run()

        for connection in members.supervisors(self._config, rank_info, supervise):
            self.supervisor = connection
            while not self.supervisor.wait(0.1) or _is_notice(answer := self.supervisor.receive()):
                _stop_if_interrupted(self._relay)
            hung_up += not answer  # a supervisor hangs up if its other ranks have all just ended
            if hung_up > 3 or (answer and "refused" not in answer):
                break
        return _checked(answer)

    def await_release(self) -> None:
        """Waits for the last message, and meanwhile blocks all signals but SIGINT.

        Dying of a launcher's SIGTERM could take the supervisor with it, before the trace is saved.
        """
        self._relay.admit_interrupt()
        told: set[int] = set()
        while self._last is None:
            if pending := self._relay.pending() - told:
                self.supervisor.send(signals=sorted(pending))
                told |= pending
            if self.supervisor.wait(0.1):
                self._receive()

    def _receive(self) -> None:
        if not _is_notice(message := self.supervisor.receive()):
            self._last = message

    def last_message(self) -> dict[str, Any]:
        while self._last is None:
            self._receive()
        return self._last

    def close(self) -> None:
        if self._last and self._last.get("is_exiting"):
            from thapi_py.record.job import members

            members.await_exit(self.supervisor)
        if hasattr(self, "supervisor"):
            self.supervisor.socket.close()
        if self._own_supervisor:
            os.waitpid(self._own_supervisor, 0)
