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
import os
import shutil
import socket
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.store import manifest, problems, ring_files, staged
from thapi_py.store.job_state import JobState
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.store.ring_files import RingFiles

PREFIX = "thapi-"
WARNINGS_NAME = "warnings"
_MARK_NAME = "recover-when-unlocked"
_TURN_NAME = "recovering"  # locked by whoever recovers the home, so that others can wait for that
_RECOVERED_NAME = "recovered"  # beside the staged trace: what the recovery found, until a reader takes it

_RECOVERED = Problem(
    Code.UNFINISHED,
    "the recording did not finish, because it was killed; the calls up to then were recovered",
)


def home_parents() -> list[str]:
    """Returns where a run's home may be, in the order of preference."""
    return ["/dev/shm", "/tmp", *filter(None, [os.environ.get("XDG_RUNTIME_DIR")])]


def warnings_in(home: Path) -> list[str]:
    """Returns the distinct warnings that tracepoints/preload/warn.c has written."""
    lines = []
    with contextlib.suppress(FileNotFoundError):
        lines += (home / WARNINGS_NAME).read_text(errors="replace").splitlines()
        lines.append(os.readlink(bytes(home / f"{WARNINGS_NAME}.link")).decode(errors="replace"))
    return list(dict.fromkeys(lines))


def lost_in_holes(size: int) -> list[str]:
    return [f"{size:,} bytes of events were lost when a process died while writing one"] if size else []


@dataclass
class Mark:
    """Says what a home's rings belong to. It is written once the home is locked."""

    signature: str  # matches no copy of the home, and no other machine, which might not see the lock
    staged: str = ""  # empty until a program can start, and again once the trace is saved
    host: str = ""  # the host's entry in the trace folder
    device: int = 0  # of the trace folder, which tells a removed one from one that is not mounted here
    keeps_raw: bool = True
    is_drained: bool = False  # the rings' events are in the staged trace already

    @classmethod
    def of(cls, home: Path) -> Mark:
        return cls(f"{socket.gethostname()} {home.name}")

    def save(self, home: Path) -> None:
        with contextlib.suppress(OSError):  # a home without a mark is never removed by others
            atomic_write.write(home / _MARK_NAME, json.dumps(asdict(self)).encode())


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
    _recover_homes(parent, lambda _: True, waits=False)


def recover(root: Path, described: Manifest) -> None:
    """Completes an unfinished trace from what this machine has of it."""
    if root.stat().st_uid != os.geteuid():
        return
    origins = {root / name: origin for name in described.hosts if (origin := staged.origin(root / name))}
    wanted = set(map(str, origins.values()))
    for parent in home_parents():
        _recover_homes(Path(parent), lambda mark: mark.staged in wanted, waits=True)
    for host, origin in origins.items():
        with contextlib.suppress(OSError, ValueError, KeyError):  # it is then read where it is staged
            _deliver(origin, host)


def _recover_homes(parent: Path, is_wanted: Callable[[Mark], bool], waits: bool) -> None:
    for home in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError, ValueError, TypeError), contextlib.ExitStack() as opened:
            folder = opened.enter_context(_descriptor(home, os.O_DIRECTORY))
            if not is_wanted(_mark_in(home, folder)):
                continue
            turn = opened.enter_context(_descriptor(_TURN_NAME, folder=folder))
            fcntl.flock(turn, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (mark := _mark_in(home, folder)).staged:
                _recover_rings(home, mark)
                Mark.of(home).save(home)
            _empty(folder)
            home.rmdir()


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
        if os.fstat(file).st_uid == os.geteuid():
            mark = Mark(**json.loads(os.read(file, 1 << 16)))
            if mark.signature == Mark.of(home).signature:
                return mark
    raise ValueError(f"{home} is not ours")


def _recover_rings(home: Path, mark: Mark) -> None:
    """Raises OSError unless the rings' events are now in the trace, or the trace has been removed."""
    origin, host = Path(mark.staged), Path(mark.host)

    def complete(folder: Path) -> list[str]:
        rings = RingFiles(home / ring_files.FOLDER_NAME)
        tails = {} if mark.is_drained else rings.tails()
        for stream, tail in tails.items():
            staged.append(folder, stream, tail)
        for path, text in rings.metadata().items():
            if tails and (folder / path).parent.is_dir():
                atomic_write.write(folder / path, text)
        return [*lost_in_holes(sum(each.unreadable for each in tails.values())), *warnings_in(home)]

    if origin.is_dir():
        found = {"host": mark.host, "keeps_raw": mark.keeps_raw, "problems": complete(origin)}
        atomic_write.write(origin.parent / _RECOVERED_NAME, json.dumps(found).encode())
    elif host.is_symlink():
        with staged.arriving(host) as folder:
            folder.mkdir()
            losses = complete(folder)
        _note(host, [*losses, f"{origin} was gone, so only the last events could be recovered"], False)
    elif host.is_dir():
        _note(host, complete(host), False)
    elif next(each for each in host.parents if each.exists()).stat().st_dev != mark.device:
        raise FileNotFoundError(host)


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
    """Puts a staged trace into the trace folder. Raises OSError if its rings have not been recovered."""
    with (origin.parent / _RECOVERED_NAME).open("r+b") as file:
        with contextlib.suppress(OSError):  # some shared file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        if os.fstat(file.fileno()).st_uid != os.geteuid() or staged.origin(host) != origin:
            return  # another reader has been quicker
        found = json.load(file)
        first = Path(found["host"])
        is_copy = os.path.lexists(first) and not first.parent.samefile(host.parent)
        if host.is_symlink():
            _note(host, found["problems"], True)
            if found["keeps_raw"] and not is_copy:
                staged.move(origin, host)
        else:
            staged.Copy(origin, host).finish()
            _note(host, found["problems"], True)
        if not is_copy and not host.is_symlink():
            shutil.rmtree(origin.parent)


def _note(host: Path, losses: list[str], is_whole: bool) -> None:
    """Records in the trace what a host has lost, and whether it has all of its last calls."""
    shared, found = JobState(host.parent), problems.other(losses)
    if shared.exists():
        for node in shared.nodes():
            if (state := shared.state(node)) and state.host == host.name:
                state.is_recovered = is_whole
                state.problems = list(dict.fromkeys([*state.problems, *found]))
                shared.post(node, state)
        return
    with contextlib.suppress(ThapiError):  # it is damaged, which reading it will say
        described = Manifest.load(host.parent / manifest.FILE_NAME)
        known = (
            _RECOVERED if is_whole and each.code == Code.UNFINISHED else each for each in described.problems
        )
        described.problems = list(dict.fromkeys([*known, *found]))
        described.save(host.parent)
