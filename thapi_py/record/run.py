"""Records one run of a program."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import select
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from thapi_py import __version__
from thapi_py.backends.registry import SHARED_PROVIDER, Backend
from thapi_py.errors import INTERRUPTED, ThapiError
from thapi_py.record import environment
from thapi_py.record import keeper as keeper_process
from thapi_py.record.program import Program, locate
from thapi_py.record.session import EventRule
from thapi_py.record.signals import Relay
from thapi_py.store import folders
from thapi_py.store.manifest import Manifest

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    backends: Sequence[Backend]
    mode: str = "default"
    profile: bool = True
    output: Path | None = None


@dataclass(frozen=True)
class Recording:
    root: Path
    status: int  # as a shell reports it
    signal: int | None  # that killed the program
    interrupted: bool  # SIGINT killed the program, or came once it had ended
    failure: str | None  # why the trace is not saved as it should be
    problems: list[str]  # as in the manifest
    has_trace: bool


def record(job: Job, meanwhile: Callable[[], object] = lambda: None) -> Recording:
    """``meanwhile`` runs while the daemon starts, and may start threads."""
    path = locate(job.command[0])
    output = job.output and str(folders.absolute(job.output))
    _check_lttng()
    inherited = environment.inherited()

    relay = Relay()
    program = Program(path, job.command, relay.original_mask)
    keeper = _Keeper()
    try:
        try:
            keeper.send(
                output=output,
                rules=[asdict(rule) for rule in _rules(job)],
                manifest=asdict(_manifest(job)),
            )
            relay.watch_group()
            meanwhile()
            ready = keeper.receive()
            traced = environment.traced(inherited, job.backends, Path(ready["home"]), Path(ready["warnings"]))
            if number := relay.interruption():
                status = INTERRUPTED if number == signal.SIGINT else 128 + number
                raise ThapiError("interrupted before the program started", status)
        except BaseException:
            program.cancel()
            raise
        _log.info("running %s with LD_PRELOAD=%s LTTNG_HOME=%s", path, traced["LD_PRELOAD"], ready["home"])
        program.start(traced)
        keeper.send(started=True)
        ending = relay.wait(program)
        status = 128 - ending if ending < 0 else ending
        keeper.send(status=status)
        # A second Ctrl-C close behind the first must not cost the report.
        keeper.wait(seconds=1)
    except BaseException:
        keeper.close()
        raise
    finally:
        late = relay.release()

    failure, saved = None, {}
    try:
        saved = keeper.receive()
    except ThapiError as error:
        failure = str(error)
    keeper.close()
    return Recording(
        root=Path(ready["root"]),
        status=status,
        signal=-ending if ending < 0 else None,
        interrupted=ending == -signal.SIGINT or signal.SIGINT in late,
        failure=failure or saved.get("lost"),
        problems=saved.get("problems", []),
        has_trace="lost" not in saved,
    )


def _check_lttng() -> None:
    for tool in ("lttng", "lttng-sessiond"):
        if not shutil.which(tool):
            raise ThapiError(f"LTTng is not installed ({tool} is not on PATH); install lttng-tools")
    environment.library_folder()


def _rules(job: Job) -> Iterator[EventRule]:
    yield EventRule(f"{SHARED_PROVIDER}:*", [])
    if job.profile:
        yield EventRule(f"{SHARED_PROVIDER}_profiling:*", [])
    for backend in job.backends:
        for provider in backend.profiling if job.profile else ():
            yield EventRule(f"{provider}:*", [])
        yield from _call_rules(backend, job.mode)


def _call_rules(backend: Backend, mode: str) -> Iterator[EventRule]:
    """Each function has an ``_entry`` and an ``_exit`` event, and a ``_call`` event that replaces both."""
    if mode == "minimal" and backend.essential:
        for function in backend.essential:
            yield from (
                EventRule(f"{backend.providers[0]}:{function}_{end}", []) for end in ("entry", "exit")
            )
        return
    chatty = () if mode == "full" else backend.chatty
    wanted, excluded = ("*_call", chatty) if mode == "timing" else ("*", ("*_call", *chatty))
    if backend.always_whole_calls:
        wanted, excluded = "*", (("*_entry", "*_exit", *chatty) if mode == "timing" else chatty)
    for provider in backend.providers:
        if mode == "full" or provider not in backend.chatty_providers:
            yield EventRule(f"{provider}:{wanted}", [f"{provider}:{pattern}" for pattern in excluded])


def _manifest(job: Job) -> Manifest:
    label = os.environ.get("LTTNG_UST_THAPI_METADATA")
    return Manifest(
        version=__version__,
        command=list(job.command),
        backends=[backend.name for backend in job.backends],
        mode=job.mode,
        profile=job.profile,
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        labels=[label] if label else [],
    )


class _Keeper:
    """Our end of the conversation with keeper.py."""

    def __init__(self) -> None:
        (hears, to), (from_, tells) = os.pipe(), os.pipe()
        self._pid = keeper_process.fork(hears, tells)
        os.close(hears)
        os.close(tells)
        self._to, self._from = os.fdopen(to, "wb"), os.fdopen(from_, "rb")

    def send(self, **message: object) -> None:
        _log.debug("to the keeper: %s", message)
        with contextlib.suppress(BrokenPipeError):
            self._to.write(json.dumps(message).encode() + b"\n")
            self._to.flush()

    def wait(self, seconds: float) -> None:
        select.select([self._from], [], [], seconds)

    def receive(self) -> dict[str, Any]:
        line = self._from.readline()
        message: dict[str, Any] = json.loads(line or '{"error": "the process that keeps the recording died"}')
        _log.debug("from the keeper: %s", message)
        if "error" in message:
            raise ThapiError(message["error"])
        return message

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._to.close()
        os.waitpid(self._pid, 0)
        self._from.close()
