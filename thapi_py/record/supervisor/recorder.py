"""Runs one machine's part of a recording: starts its daemon, stages its trace, and saves it."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import shutil
import signal
import socket
import time
from pathlib import Path

from thapi_py.base.errors import NO_ROOM, ThapiError
from thapi_py.record.config import Hooks, RecordingConfig
from thapi_py.record.lttng.daemon import Daemon
from thapi_py.record.lttng.event_rules import rules
from thapi_py.record.lttng.session import Session
from thapi_py.record.spawns import Spawns
from thapi_py.record.supervisor import staging
from thapi_py.record.supervisor.bounds import Bounds
from thapi_py.record.supervisor.collection import Collection
from thapi_py.record.supervisor.condensing import Condensing
from thapi_py.record.supervisor.sampling import Sampling
from thapi_py.store import endings, folders, polls, problems, recovery, staged
from thapi_py.store.condensed import pieces
from thapi_py.store.folders import RAW_NAMES
from thapi_py.store.problems import Code, Problem

_FIRST_COPY_PERIOD, _RETRY_SECONDS = 0.1, 5.0
_KILL_SECONDS = 60.0  # a job that has outlived a failure for so long is taken to go on
_GRACE_SECONDS = 0.5  # for a program to obey a request to end, which makes a copy needless


class Lost(ThapiError):
    """The trace is gone."""


class Recorder:
    """Starts recording. ``cleanup`` ends the daemon and removes the folders, except an unsaved trace's."""

    def __init__(self, config: RecordingConfig, hooks: Hooks, cleanup: contextlib.ExitStack) -> None:
        self._config, self._hooks = config, hooks
        self.holds_trace = False
        self._stage: Path | None = None
        self._copy: staged.Copy | None = None
        self._copying_since = self._next_copy = math.inf

        # Socket paths must be short, and rings belong in memory. The trace may be large.
        self.home = staging.private_folder(*recovery.home_parents())
        cleanup.callback(self._remove_folders)
        lock, self._mark = recovery.hold(self.home), recovery.Mark.of(self.home)
        self._daemon = Daemon(self.home)
        cleanup.callback(self._daemon.kill)
        self._daemon.start(lock)  # first, so that the rest is done while it starts
        recovery.sweep(self.home.parent)
        self._stage = staging.trace_folder(self.home, suits=self._daemon.take)
        self._staged = self._stage / "trace"
        self._warnings = self.home / recovery.WARNINGS_NAME
        self._warnings.touch()
        self.spawns = Spawns(config, self.home)

        self._staged.mkdir()
        self._daemon.identity.give(self._staged)
        self._session = Session(self._daemon, self.home, self._staged, config.max_size)
        free = shutil.disk_usage(self._staged).free
        self._bounds = Bounds(config.max_size, config.keeps_raw, self._session.least_free, free)
        self._condensing = Condensing(self._bounds, self._staged, self.home)
        cleanup.callback(self._condensing.stop)
        self._sampling = Sampling(self._staged, self.home) if config.samples else None
        if self._sampling:
            cleanup.callback(self._sampling.kill)
        collects = config.stacks or config.cpu_samples
        self._collection = Collection(config, self._staged, self.home) if collects else None
        if self._collection:
            cleanup.callback(self._collection.kill)
        self._session.start(list(rules(config)), self._bounds.piece_size)
        if self._collection:
            self._collection.await_start()

    def attach(self, root: Path, node: str = "") -> str:
        """Links this host's staged trace into ``root``, and returns the link's name. ``node`` is a job's.

        The trace can be replayed through the link even if the supervisor is killed.
        """
        for attempt in itertools.count():
            self._link = root / (socket.gethostname() + (f"_{attempt}" if attempt else ""))
            with contextlib.suppress(FileExistsError):
                if not os.path.lexists(f"{self._link}.saving"):
                    self._link.symlink_to(self._staged)
                    break
        self._mark.attach(self._staged, self._link, node)
        self._mark.save(self.home)
        self.spawns.invite(root)
        self._condensing.attach(self._link)
        return self._link.name

    def ready(self) -> dict[str, object]:
        """Returns the message that lets a program start."""
        if self._sampling:
            self._sampling.begin()
        return {"root": str(self._link.parent), "home": str(self.home), "warnings": str(self._warnings)}

    def watch(self) -> None:
        """Call it regularly while programs run."""
        polls.prepare_to_save()
        self._session.watch(before_stop=self._condensing.stop)
        self._condensing.watch(self._session.written)
        if self._session.ended_early and not self._mark.is_drained:
            self._mark_drained([])
        if not endings.REQUESTS_TO_END.isdisjoint(signal.sigpending()):  # as at a job's time limit
            self.expect_kill()

    def expect_kill(self) -> None:
        """Has ``is_copy_due`` say so soon, and again at growing intervals."""
        if self._copying_since == math.inf:
            self._copying_since = self._next_copy = time.monotonic() + _GRACE_SECONDS

    def is_copy_due(self) -> bool:
        return time.monotonic() >= self._next_copy

    def copy(self, is_new_failure: bool) -> bool:
        """Copies all that has been recorded to the trace folder, and records on. Returns whether it could.

        A launcher's SIGKILL would leave the trace on this node, where a login node cannot see it.
        """
        self._copy = self._copy or staged.Copy(self._staged, self._link)
        if self._collection:
            self._collection.resolve(waits=is_new_failure)
        is_copied = has_room = True
        try:
            self._copy.update(self._session.rings)
        except OSError as error:  # if it lasts, saving will fail too, and say why
            is_copied, has_room = False, error.errno not in NO_ROOM
        now = time.monotonic()
        self._copying_since = now if is_new_failure else self._copying_since
        pause = max(_FIRST_COPY_PERIOD if is_copied else _RETRY_SECONDS, (now - self._copying_since) / 30)
        goes_on = has_room and (self._config.keeps_raw or self._expects_kill())
        self._next_copy = now + pause if goes_on else math.inf
        return is_copied

    def _expects_kill(self) -> bool:
        return self._copying_since < math.inf and time.monotonic() - self._copying_since < _KILL_SECONDS

    def stop(self, programs_run: bool = False) -> list[Problem]:
        """Ends the recording, and returns what it lost."""
        notes = [*self._condensing.stop(), *(self._sampling.stop() if self._sampling else [])]
        if self._collection:
            self._collection.begin_to_stop()
        self._session.watch()
        in_time = [] if self._session.ended_early else recovery.warnings_in(self.home)
        self._session.stop(programs_run)
        notes += self._collection.stop(in_haste=self._expects_kill()) if self._collection else []
        losses = self._mark_drained([*in_time, *recovery.warnings_in(self.home, has_stopped=True)])
        if self._session.removed or not self._staged.is_dir():
            self.holds_trace = False
            with contextlib.suppress(OSError):
                self._link.unlink()
            raise Lost(
                f"the staging folder {self._stage} was removed or emptied during the run, so the trace is "
                "lost; set THAPI_TMPDIR to a folder that nothing cleans"
            )
        return [*losses, *notes]

    def _mark_drained(self, warnings: list[str]) -> list[Problem]:
        """Returns what the stopped session has lost, and leaves that to whoever might recover the trace."""
        early = [Problem(Code.ENDED_EARLY, self._session.ended_early)] if self._session.ended_early else []
        losses = [*early, *problems.other([*self._session.problems, *dict.fromkeys(warnings)])]
        self._mark.is_drained, self._mark.losses = True, problems.to_json(losses)
        self._mark.save(self.home)
        return losses

    def save(self, in_haste: bool) -> list[Problem]:
        """Saves and summarises the trace, and returns any problems.

        ``in_haste`` says that the program got a signal and a SIGKILL may follow, so the trace is saved first.
        """
        # A batch system's SIGTERM counts too.
        in_haste = in_haste or self._expects_kill() or signal.SIGTERM in signal.sigpending()
        try:
            self._daemon.identity.take_back(self._staged.parent)
            if self._config.keeps_raw or in_haste:
                try:
                    self._deliver()
                except OSError:
                    if self._config.keeps_raw:  # otherwise the summary may yet fit
                        raise
            if not self.holds_trace:
                return self._condense(self._link)
            failures = self._condense(self._staged)
            self._deliver()
            return failures
        except OSError as error:
            with contextlib.suppress(OSError):
                recovery.leave_to_readers(self._mark, [])
            raise ThapiError(
                f"could not move the trace into {self._link.parent} ({error.strerror}); "
                + recovery.kept_in(self._staged)
            ) from None

    def _deliver(self) -> None:
        if self._copy and not self._link.is_symlink():
            self._copy.finish()
        else:
            staged.move(self._staged, self._link)
        self.holds_trace = False
        if not self._config.keeps_raw:
            folders.remove_so_far(self._link)
        # Now, in case a SIGKILL cuts the summary short.
        shutil.rmtree(self._staged.parent, ignore_errors=True)
        recovery.Mark.of(self.home).save(self.home)

    def _condense(self, folder: Path) -> list[Problem]:
        has_data = any(folder.glob("ust/**/metadata")) or any((folder / name).exists() for name in RAW_NAMES)
        found = self._fit(folder) if self._config.keeps_raw else []
        if self._config.summarises and has_data:
            try:
                self._hooks.summarise(folder)
            except (ThapiError, OSError) as error:
                return [
                    *found,
                    *problems.other([f"no summary could be made, so the raw trace is kept: {error}"]),
                ]
            if not self._config.keeps_raw:
                shutil.rmtree(folder / "ust", ignore_errors=True)
                for name in RAW_NAMES:
                    (folder / name).unlink(missing_ok=True)
        return found

    def _fit(self, folder: Path) -> list[Problem]:
        """Holds a saved trace to --max-size exactly, and says what it still has in detail."""
        size = self._config.max_size
        try:
            if size is not None and (present := pieces.size_of_ctf(folder)) > size:
                self._hooks.fit(folder, size, self._bounds.cause(present, folder))
            return pieces.notices(pieces.ctf_folders(folder))
        except (ThapiError, OSError) as error:
            return [
                Problem(Code.CONDENSED, f"the raw trace could not be made to fit `iprof --max-size`: {error}")
            ]

    def _remove_folders(self) -> None:
        home_holds_it = self.holds_trace and self._stage and self._stage.parent == self.home
        needs_home = home_holds_it or (self.holds_trace and not self._mark.is_drained)
        for folder, keep in ((self._stage, self.holds_trace), (self.home, needs_home)):
            if folder and not keep:
                shutil.rmtree(folder, ignore_errors=True)
