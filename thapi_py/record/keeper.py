"""The process that owns a run's daemon and temporary folders.

It is a process apart, in a session of its own, so that it can clean up and save the trace however iprof
ends: it takes the end of its input as iprof's death. It creates everything that it must remove, so
there is no moment at which something exists that it does not know of.

Messages are lines of JSON. iprof sends the job, then ``started`` once the program runs, then its
``status``. The keeper sends ``ready`` or ``error``, and at the end ``problems``, or why the trace is
``lost``, or ``error``.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import resource
import select
import shutil
import signal
import socket
from pathlib import Path
from typing import Any

from thapi_py.errors import ThapiError
from thapi_py.record import linux, staging
from thapi_py.record.daemon import Daemon
from thapi_py.record.session import EventRule, Session
from thapi_py.store import folders
from thapi_py.store.manifest import Manifest

_WATCH_SECONDS = 0.25
_UNFINISHED = (
    "the recording did not finish (it was killed, or is still running), so its last events are missing"
)


def _send(**message: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def _receive() -> dict[str, Any]:
    """Empty if iprof is gone. Reads no further than the line, so that select sees the next one."""
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (byte := os.read(0, 1)):
            return {}
        line += byte
    message: dict[str, Any] = json.loads(line)
    return message


class _Run:
    def __init__(self, job: dict[str, Any], cleanup: contextlib.ExitStack) -> None:
        self._manifest = Manifest(**job["manifest"])
        self._keep_trace = self._keep_staged = False
        cleanup.callback(self._remove_folders)
        self._root = self._home = self._stage = None

        self._root = folders.claim(Path(job["output"]) if job["output"] else None)
        # Socket paths must be short, and rings belong in memory. The trace may be large.
        self._home = staging.private_folder("/dev/shm", "/tmp", os.environ.get("XDG_RUNTIME_DIR"))
        staging.hold(self._home)
        staging.sweep(self._home.parent)
        self._daemon = Daemon(self._home)
        self._stage = staging.private_folder(
            os.environ.get("TMPDIR"), "/tmp", str(self._home), suits=self._daemon.take
        )
        self._staged = self._stage / "trace"
        self._link = self._root / socket.gethostname()
        self._warnings = self._home / "warnings"
        self._warnings.touch()

        self._staged.mkdir()
        self._daemon.identity.give(self._staged)
        self._session = Session(self._daemon, self._home, self._staged)
        cleanup.callback(self._daemon.kill)
        self._daemon.start()
        self._session.start([EventRule(**each) for each in job["rules"]])

        # If even the keeper is killed, the trace can still be replayed through this link.
        self._link.symlink_to(self._staged)
        self._manifest.hosts = [self._link.name]
        self._manifest.problems = [_UNFINISHED]
        self._manifest.save(self._root)
        _send(ready=True, root=str(self._root), home=str(self._home), warnings=str(self._warnings))

    def keep(self) -> dict[str, object]:
        """The last message."""
        if not _receive().get("started"):
            return {}
        self._keep_trace = self._keep_staged = True
        while not select.select([0], [], [], _WATCH_SECONDS)[0]:
            self._session.watch()
        self._manifest.exit_status = _receive().get("status")
        self._session.watch()
        self._session.stop()
        if self._session.removed or not self._staged.is_dir():
            return {"lost": self._give_up()}
        self._save()
        return {"problems": self._manifest.problems}

    def _give_up(self) -> str:
        assert self._root
        reason = (
            f"the staging folder {self._stage} was removed or emptied during the run, so the trace is lost; "
            "give iprof a TMPDIR that nothing cleans, and the program its own: iprof env TMPDIR=DIR PROGRAM"
        )
        self._keep_staged = False
        self._manifest.problems = [reason]
        with contextlib.suppress(OSError):
            self._manifest.save(self._root)
            self._link.unlink()
        return reason

    def _save(self) -> None:
        assert self._root
        self._manifest.problems = list(self._session.problems)
        with contextlib.suppress(FileNotFoundError):
            self._manifest.problems += dict.fromkeys(self._warnings.read_text(errors="replace").splitlines())
        try:
            self._daemon.identity.take_back(self._staged.parent)
            self._manifest.save(self._root)
            staging.save(self._staged, self._link)
            self._keep_staged = False
        except OSError as error:
            raise ThapiError(
                f"could not move the trace into {self._root} ({error.strerror or 'the copy failed'}); "
                f"it is kept in {self._staged}"
            ) from None

    def _remove_folders(self) -> None:
        holds_trace = self._keep_staged and self._stage and self._stage.parent == self._home
        for folder, keep in (
            (self._stage, self._keep_staged),
            (self._home, holds_trace),
            (self._root, self._keep_trace),
        ):
            if folder and not keep:
                shutil.rmtree(folder, ignore_errors=True)


def fork(hears: int, tells: int) -> int:
    """Call it while iprof has one thread. Starting another Python would take longer than the daemon does."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        linux.set_name("thapi-keeper")  # so that `killall -9 iprof` spares it
        null = os.open(os.devnull, os.O_WRONLY)
        copies = [fcntl.fcntl(each, fcntl.F_DUPFD, 3) for each in (hears, tells, null)]
        for target, source in enumerate(copies):
            os.dup2(source, target)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        _main()
    finally:
        os._exit(0)


def _main() -> None:
    # A batch system signals every process of a job. Ours is to outlive the program.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    linux.adopt_orphans()
    # The consumer holds several descriptors per CPU.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    # The program's limit on files is not meant for the rings and the trace.
    _, largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    try:
        with contextlib.ExitStack() as cleanup:
            outcome = _Run(job, cleanup).keep() if (job := _receive()) else {}
    except ThapiError as error:
        _send(error=str(error))
    except Exception as error:
        too_large = isinstance(error, OSError) and error.errno == errno.EFBIG
        _send(
            error=f"recording failed: {error!r}; {'raise `ulimit -f`' if too_large else 'see `thapi doctor`'}"
        )
    else:
        _send(**outcome)
