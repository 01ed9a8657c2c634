"""Recovers what a recording left on its node when all of its processes were killed.

A run's home is a private folder in memory, with LTTng's rings and the tracers' warnings. Its supervisor and
its daemon lock it while they live. Once it is unlocked, any reader of the trace and any later run on that
node appends the rings' events to the staged trace, and only then removes it. A reader also moves the staged
trace into the trace folder, where other machines can see it.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import logging
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import NO_ROOM, ThapiError
from thapi_py.store import folders, manifest, polls, problems, ring_files, staged
from thapi_py.store.job_state import JobState
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.store.ring_files import RingFiles

PREFIX = "thapi-"
WARNINGS_NAME = "warnings"
_MARK_NAME = "recover-when-unlocked"
_TURN_NAME = "recovering"  # locked by whoever recovers the home, so that others can wait for that
_RECOVERED_NAME = "recovered"  # beside the staged trace: what the recovery found, until a reader takes it
_ORPHAN_NAME = "orphaned"  # made when a part of the trace is first found to be out of sight
_ORPHAN_SECONDS = 86_400  # for which the rings are kept from then on
_UNCONNECTED = "a process could not connect to LTTng"  # from tracepoints/runtime/records.c

_log = logging.getLogger(__name__)

_RECOVERED = Problem(
    Code.UNFINISHED,
    "the recording did not finish, because it was killed; the calls up to then were recovered",
)


def home_parents() -> list[str]:
    """Returns where a run's home may be, in the order of preference."""
    return ["/dev/shm", "/tmp", *filter(None, [os.environ.get("XDG_RUNTIME_DIR")])]


def warnings_in(home: Path, has_stopped: bool = False) -> list[str]:
    """Returns the distinct warnings that tracepoints/preload/warn.c has written.

    Once the recording ``has_stopped``, failures to connect are expected, and left out.
    """
    lines = []
    with contextlib.suppress(FileNotFoundError):
        lines += (home / WARNINGS_NAME).read_text(errors="replace").splitlines()
        lines.append(os.readlink(bytes(home / f"{WARNINGS_NAME}.link")).decode(errors="replace"))
    return [each for each in dict.fromkeys(lines) if not (has_stopped and each.startswith(_UNCONNECTED))]


def kept_in(origin: Path) -> str:
    """Returns the end of the message about a trace that could not be moved."""
    return f"it is kept in {origin}"


def lost_in_holes(size: int) -> list[str]:
    return [f"{size:,} bytes of events were lost when a process died while writing one"] if size else []


@dataclass
class Mark:
    """Says what a home's rings belong to. It is written once the home is locked."""

    signature: str  # matches no copy of the home, and no other machine, which might not see the lock
    staged: str = ""  # empty until a program can start, and again once the trace is saved
    host: str = ""  # the host's entry in the trace folder
    root: list[int] = field(default_factory=list)  # the device and inode of the trace folder
    node: str = ""  # its name in a job's state
    is_drained: bool = False  # the rings' events are in the staged trace already
    losses: dict[str, list[str]] = field(default_factory=dict)  # the problems known then, as JSON
    around: list[list[int]] = field(default_factory=list)  # device and inode of the staged trace's parents

    @classmethod
    def of(cls, home: Path) -> Mark:
        return cls(f"{socket.gethostname()} {home.name}")

    def attach(self, origin: Path, host: Path, node: str) -> None:
        self.staged, self.host, self.node = str(origin), str(host), node
        self.root = _identity(host.parent)
        self.around = [each for each in map(_identity, origin.parents) if each[0] == origin.stat().st_dev]

    def save(self, home: Path) -> None:
        with contextlib.suppress(OSError):  # a home without a mark is never removed by others
            atomic_write.write(home / _MARK_NAME, json.dumps(asdict(self)).encode())


def _identity(path: Path) -> list[int]:
    """Returns the device and inode of a path, or of the nearest of its parents that exists."""
    status = next(each for each in (path, *path.parents) if os.path.exists(each)).stat()
    return [status.st_dev, status.st_ino]


def hold(home: Path) -> int:
    """Locks a new home until this process, and all that inherit the returned descriptor, have ended."""
    descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (home / _TURN_NAME).touch()
        Mark.of(home).save(home)
    return descriptor


def sweep(parent: Path) -> None:
    """Recovers and removes the homes that this user's killed runs left in ``parent``."""
    _recover_homes(parent, None)


def recover(hosts: list[Path]) -> None:
    """Completes these hosts' entries in a trace folder, from what this machine has of them."""
    if not hosts or hosts[0].parent.stat().st_uid != os.geteuid():
        return
    for host in hosts:
        with contextlib.suppress(OSError):
            staged.resume(host)
    wanted = {origin: host for host in hosts if (origin := staged.origin(host))}
    for parent in home_parents() if wanted else ():
        _recover_homes(Path(parent), wanted)
    for origin, host in wanted.items():
        try:
            _deliver(origin, host)
        except (FileNotFoundError, ValueError, TypeError):  # it is on another machine, or still recorded
            pass
        except OSError as error:
            _log.warning("could not move %s to %s: %s", origin, host, error.strerror)


def rings_of(origin: Path) -> RingFiles | None:
    """Returns the rings that a staged trace is being written from, if they are on this machine."""
    for home in (each for parent in home_parents() for each in Path(parent).glob(f"{PREFIX}*")):
        with contextlib.suppress(OSError, ValueError, TypeError), _descriptor(home, os.O_DIRECTORY) as folder:
            mark = _mark_in(home, folder)
            if mark.staged and not mark.is_drained and origin.samefile(mark.staged):
                return RingFiles(home / ring_files.FOLDER_NAME)
    return None


def _recover_homes(parent: Path, wanted: dict[Path, Path] | None) -> None:
    """``wanted`` has a reader's hosts, by their staged traces. Without it, all homes are recovered."""
    for home in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError, ValueError, TypeError), _descriptor(home, os.O_DIRECTORY) as folder:
            origin = Path(_mark_in(home, folder).staged)
            if not wanted or origin in wanted:
                with _descriptor(_TURN_NAME, folder=folder) as turn:
                    fcntl.flock(turn, fcntl.LOCK_EX | (0 if wanted else fcntl.LOCK_NB))
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _recover_home(home, folder, wanted[origin] if wanted else None)


def _recover_home(home: Path, folder: int, readers_host: Path | None) -> None:
    """Recovers and removes a home that this process has locked. A later run has no ``readers_host``."""
    mark = _mark_in(home, folder)  # again, since another process may have recovered it meanwhile
    origin, host = Path(mark.staged), readers_host or Path(mark.host)
    if mark.staged:
        try:
            _recover_rings(home, mark, host)
        except OSError as error:
            if readers_host and error.errno in NO_ROOM:
                _log.warning("could not recover the last events from %s: %s", home, error.strerror)
            raise
        Mark.of(home).save(home)
    _empty(folder)
    home.rmdir()
    if not mark.staged:
        return
    if not os.listdir(origin.parent):  # killed during the move
        origin.parent.rmdir()
    # Little is missing from a copy, and no reader may ever come to this node.
    elif not readers_host and not os.path.islink(host):
        _deliver(origin, host)


@contextlib.contextmanager
def _descriptor(path: Path | str, flags: int = 0, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _mark_in(home: Path, folder: int) -> Mark:
    """Raises ValueError for another's mark. The folder's owner says nothing: root gives it to its daemon."""
    with _descriptor(_MARK_NAME, folder=folder) as file:
        if (status := os.fstat(file)).st_uid == os.geteuid():
            mark = Mark(**json.loads(os.read(file, status.st_size)))
            if mark.signature == Mark.of(home).signature:
                return mark
    raise ValueError(f"{home} is not ours")


def _recover_rings(home: Path, mark: Mark, host: Path) -> None:
    """Raises OSError unless the rings' events are now in the whole trace, or that is gone for good."""
    origin = Path(mark.staged)

    def complete(folder: Path) -> list[str]:
        rings = RingFiles(home / ring_files.FOLDER_NAME)
        tails = {} if mark.is_drained else rings.tails()
        for stream, tail in tails.items():
            staged.append(folder, stream, tail)
        if tails:
            staged.restore_metadata(folder, rings)
        if not mark.is_drained:
            polls.save(polls.held(home), folder)
        holes = lost_in_holes(sum(each.unreadable for each in tails.values()))
        return [*holes, *warnings_in(home, has_stopped=mark.is_drained)]

    if mark.is_drained and _is_saved(mark):
        shutil.rmtree(origin.parent, ignore_errors=True)  # it was killed just after it had saved the trace
    elif origin.is_dir():
        leave_to_readers(mark, complete(origin))
    elif staged.origin(host) == origin:
        # A job may have a /tmp of its own, so the staged trace need not be gone.
        is_gone = _identity(origin) in mark.around or _is_given_up(home)
        if is_gone or not mark.is_drained:
            staged.resume(host, is_abandoned=is_gone)
            is_link = host.is_symlink()
            with staged.starting_copy(origin, host) if is_link else contextlib.nullcontext(host) as folder:
                losses = complete(folder)
            losses += [] if origin.parent.exists() else [_lacking(mark)]
            _note(host, mark, losses, is_whole=False)
        if not is_gone:
            raise FileNotFoundError(origin)
    # The trace folder may have been moved, or not be mounted here.
    elif not mark.is_drained and not (_identity(host)[:1] == mark.root[:1] and _is_given_up(home)):
        raise FileNotFoundError(host)


def _is_saved(mark: Mark) -> bool:
    host = Path(mark.host)
    is_ours = host.is_dir() and not host.is_symlink() and _identity(host.parent) == mark.root
    return is_ours and staged.ORIGIN_NAME not in os.listdir(host)


def _is_given_up(home: Path) -> bool:
    with contextlib.suppress(FileExistsError):
        (home / _ORPHAN_NAME).touch(exist_ok=False)
    return time.time() - (home / _ORPHAN_NAME).stat().st_mtime > _ORPHAN_SECONDS


def _lacking(mark: Mark) -> str:
    return f"{mark.staged} was not found, so earlier events may be missing"


def leave_to_readers(mark: Mark, losses: list[str]) -> None:
    """Says that the staged trace is complete, and that a reader may move it into the trace folder."""
    found = json.dumps({"mark": asdict(mark), "losses": losses})
    atomic_write.write(Path(mark.staged).parent / _RECOVERED_NAME, found.encode())


def _empty(folder: int) -> None:
    """Empties a home, except for a trace staged in it. The mark goes last, so that this can resume."""
    last = (_TURN_NAME, _MARK_NAME)
    for entry in list(os.scandir(folder)):
        if entry.name in last or entry.name.startswith(PREFIX):
            continue
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.name, dir_fd=folder)
        else:
            os.unlink(entry.name, dir_fd=folder)
    for name in last:
        os.unlink(name, dir_fd=folder)


def _deliver(origin: Path, host: Path) -> None:
    """Puts a staged trace into the trace folder. Raises FileNotFoundError unless it was left to readers."""
    with (origin.parent / _RECOVERED_NAME).open("r+b") as file:
        with contextlib.suppress(OSError):  # some shared file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        if os.fstat(file.fileno()).st_uid != os.geteuid() or staged.origin(host) != origin:
            return  # another reader has been quicker
        found = json.load(file)
        mark = Mark(**found["mark"])
        first = Path(mark.host)
        is_copy = staged.origin(first) == origin and not first.parent.samefile(host.parent)
        if not host.is_symlink():
            staged.Copy(origin, host).finish()
        _note(host, mark, found["losses"], is_whole=True)
        if not is_copy:
            if host.is_symlink():
                staged.move(origin, host)
            shutil.rmtree(origin.parent)
            folders.remove_so_far(host)
            _retract_failed_move(host, mark)


def _note(host: Path, mark: Mark, losses: list[str], is_whole: bool) -> None:
    """Records in the trace what a host has lost, and whether it has all of its staged trace."""
    found = [*problems.from_json(mark.losses), *problems.other(losses)]
    is_recovered = is_whole and all(each.code != Code.ENDED_EARLY for each in found)

    def with_found(known: list[Problem]) -> list[Problem]:
        known = [_RECOVERED if is_recovered and each.code == Code.UNFINISHED else each for each in known]
        return list(dict.fromkeys([*(each for each in known if each.text != _lacking(mark)), *found]))

    shared = JobState(host.parent)
    if not mark.node:
        _revise_manifest(host.parent, with_found)
    elif state := shared.state(mark.node):  # or else the job's manifest has its problems already
        state.is_recovered, state.problems = is_recovered, with_found(state.problems)
        shared.post(mark.node, state)


def _retract_failed_move(host: Path, mark: Mark) -> None:
    def others(known: list[Problem]) -> list[Problem]:
        return [each for each in known if not each.text.endswith(kept_in(Path(mark.staged)))]

    shared = JobState(host.parent)
    if not (state := shared.state(mark.node)):
        _revise_manifest(host.parent, others)
    elif others(state.problems) != state.problems:
        shared.post(mark.node, replace(state, problems=others(state.problems)))


def _revise_manifest(root: Path, revised: Callable[[list[Problem]], list[Problem]]) -> None:
    with contextlib.suppress(ThapiError):  # it is damaged, which reading it will say
        described = Manifest.load(root / manifest.FILE_NAME)
        if (found := revised(described.problems)) != described.problems:
            replace(described, problems=found).save(root)
