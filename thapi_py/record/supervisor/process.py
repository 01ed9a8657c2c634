"""Starts the supervisor: the process that owns a machine's daemon and temporary folders.

It is a separate process in its own session, so that it can clean up and save the trace however iprof ends; a
closed connection tells it that iprof has died. It creates everything that it must remove, so nothing ever
exists without its knowledge.

It sends iprof what the program needs, or an ``error``. iprof sends ``starting`` before the program can run,
since it may be killed at any moment after that. It then sends the ``signals`` as they come, and the program's
``ending``, with its ``usage`` or with ``never_ran``. The supervisor's last message is ``done``, or why the
trace is ``lost``, or an ``error``.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import resource
import shutil
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

from thapi_py.base import family, limits
from thapi_py.base.errors import ThapiError
from thapi_py.record import launchers, linux
from thapi_py.record.config import Hooks, RecordingConfig
from thapi_py.record.supervisor import ipc
from thapi_py.record.supervisor.ipc import Connection
from thapi_py.record.supervisor.mpi_processes import Failure, MpiProcesses
from thapi_py.record.supervisor.recorder import Lost, Recorder
from thapi_py.record.supervisor.usage import Usage
from thapi_py.store import endings, folders, job_outcome
from thapi_py.store.problems import NOT_FINISHED, Code, Problem

WATCH_SECONDS = 0.25


def fork(main: Callable[[socket.socket], object], connection: socket.socket) -> int:
    """Forks a supervisor that runs ``main``, and returns its pid. Call it while iprof has one thread.

    It does not start a new Python, which would take longer than starting the daemon.
    """
    if pid := os.fork():
        connection.close()
        return pid
    try:
        os.setsid()
        linux.set_name(family.SUPERVISOR)  # so that `killall -9 iprof` spares it
        kept = fcntl.fcntl(connection, fcntl.F_DUPFD_CLOEXEC, 3)
        null = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
        os.closerange(3, kept)
        os.closerange(kept + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        _prepare()
        main(socket.socket(fileno=kept))
    finally:
        os._exit(0)


def _prepare() -> None:
    # A batch system signals every process of a job, and the supervisor must outlive the program.
    # Its children inherit the mask, and a shell cannot wait without SIGCHLD.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    linux.adopt_orphans()
    # The consumer holds several descriptors per CPU.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    # The program's file size limit is not meant for the rings and the trace.
    _, largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))


def explained(error: Exception) -> str:
    if shortage := limits.shortage_behind(error):
        return shortage
    if isinstance(error, ThapiError):
        return str(error)
    too_large = isinstance(error, OSError) and error.errno == errno.EFBIG
    return f"recording failed: {error!r}; {'raise `ulimit -f`' if too_large else 'see `thapi doctor`'}"


def supervise_one(config: RecordingConfig, hooks: Hooks, connection: socket.socket) -> None:
    """Runs the supervisor of a single run. A multi-rank job uses record/job/node.py instead."""
    iprof, held = Connection(connection), list[Failure]()
    try:
        with contextlib.ExitStack() as cleanup:
            outcome = _record(config, hooks, iprof, cleanup, held)
    except Exception as error:
        outcome = {"error": explained(error)}
    # iprof keeps a dead process's PMIx connection open until it has printed the report.
    iprof.send([each for failure in held for each in failure.descriptors][:1], **outcome)


def _record(
    config: RecordingConfig,
    hooks: Hooks,
    iprof: Connection,
    cleanup: contextlib.ExitStack,
    held: list[Failure],
) -> dict[str, object]:
    root, manifest, started = folders.claim(config.output), config.manifest(), False
    cleanup.callback(lambda: None if started else shutil.rmtree(root, ignore_errors=True))
    manifest.problems = [NOT_FINISHED]
    manifest.save(root)
    recorder = Recorder(config, hooks, cleanup)
    manifest.hosts = [recorder.attach(root)]
    manifest.save(root)
    mpi = MpiProcesses(recorder.home if launchers.started_by_mpi(os.environ) else None)
    iprof.send(**recorder.ready(), announces=True)
    if not iprof.receive().get("starting"):
        return {}
    recorder.holds_trace = started = True
    usage = Usage()
    usage.admit()
    last = _watch(recorder, iprof, mpi, held)
    if "never_ran" in last:
        recorder.holds_trace = started = False
        return {}
    if "usage" in last:
        usage.add(**last["usage"])
    manifest.elapsed, manifest.cpu_time = usage.so_far()
    mpi.close()
    ending, signals = last.get("ending"), last.get("signals", [])
    manifest.exit_status = 128 - ending if ending and ending < 0 else ending
    manifest.problems = endings.of_program(config.command[0], ending, signals)
    while ending == 0 and recorder.spawns.are_awaited() and not iprof.wait(0.05):
        recorder.watch()
    try:
        manifest.problems += [*job_outcome.untraced_spawns(recorder.spawns.close()), *recorder.stop()]
    except Lost as reason:
        manifest.problems.append(Problem(Code.OTHER, str(reason)))
        with contextlib.suppress(OSError):
            manifest.save(root)
        return {"lost": str(reason)}
    with contextlib.suppress(OSError):  # saving the trace will fail too, and say where it is
        manifest.save(root)
    if late := recorder.save(in_haste=ending is None or ending < 0 or bool(signals)):
        manifest.problems += late
        manifest.save(root)
    return {"done": True}


def _watch(recorder: Recorder, iprof: Connection, mpi: MpiProcesses, held: list[Failure]) -> dict[str, Any]:
    """Watches until the program ends, and returns iprof's message about that.

    A launcher may kill even a job of one rank when that fails, so the trace is copied first. A death stays in
    ``held`` if iprof tells of the program's end soon after.
    """
    while True:
        has_message = iprof.socket in ipc.readable([iprof.socket, *mpi.sockets()], WATCH_SECONDS)
        held += (failures := mpi.poll())
        if has_message:
            if (message := iprof.receive()).keys() != {"signals"}:
                return message
            if endings.REQUESTS_TO_END.intersection(message["signals"]):
                recorder.expect_kill()
        recorder.watch()
        if failures or recorder.is_copy_due():
            recorder.copy(is_new_failure=bool(failures))
        for failure in held:
            if failure.abort or time.monotonic() - failure.at > 2 * WATCH_SECONDS:
                failure.release()
