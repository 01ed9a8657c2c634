"""Linux facilities that Python 3.11 lacks: some system calls, and process state from /proc."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWUSER = 0x10000000
_FALLOC_FL_KEEP_SIZE = 1
_FALLOC_FL_PUNCH_HOLE = 2
_MFD_CLOEXEC = 1
_PF_EXITING = 0x4
_PF_SIGNALED = 0x400

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, *(ctypes.c_ulong(each) for each in (value, 0, 0, 0))))


def signal_on_parent_death(number: int) -> None:
    """Asks for a signal when the parent dies. The request survives exec, but not a change of user."""
    _prctl(_PR_SET_PDEATHSIG, number)


def set_name(name: str) -> None:
    _check(_libc.prctl(_PR_SET_NAME, name.encode()))


def adopt_orphans() -> None:
    """Makes orphaned descendants our children, so that we can wait for them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


class Process(NamedTuple):
    session: int
    started: int  # in ticks since boot
    dying: bool
    has_ended: bool  # all of its threads have
    has_terminal: bool

    @classmethod
    def read(cls, pid: str) -> Process:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(2048).rpartition(b")")[2].split()
        session, flags, started, pending = (int(fields[index]) for index in (3, 6, 19, 28))
        # The kernel turns a fatal signal into a pending SIGKILL at once.
        dying = flags & (_PF_EXITING | _PF_SIGNALED) or pending >> (signal.SIGKILL - 1) & 1
        has_ended = fields[0] in b"ZX" and int(fields[17]) <= 1
        return cls(session, started, bool(dying), has_ended, has_terminal=fields[4] != b"0")


def has_ended(process: int | str) -> bool:
    """``process`` is the path of its folder, from /proc."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
        return Process.read(str(process)).has_ended
    return True


def runnable_tasks() -> int:
    """Returns how many threads of the whole machine are running or waiting for a core, this one included."""
    with contextlib.suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as file:
        return int(file.read(128).split()[3].partition(b"/")[0])
    return 1


def boot_id() -> str:
    """Returns a word that no other machine has, nor this one after a reboot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def environment_of(process: int | str) -> dict[str, str]:
    """Returns the environment with which a process started."""
    entries = os.fsdecode(Path(f"/proc/{process}/environ").read_bytes()).split("\0")
    return {name: value for name, equals, value in (each.partition("=") for each in entries) if equals}


def has_spare_descriptors() -> bool:
    """Returns whether this process is well below `ulimit -n`. The kernel gives out the lowest free number."""
    os.close(lowest := os.dup(0))
    return lowest + 64 < resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def file_size_limit() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return None if limit == resource.RLIM_INFINITY else limit


def allocate_past_end(descriptor: int, size: int) -> None:
    """Allocates ``size`` bytes of disk for later appends, without changing the file's length."""
    end = os.fstat(descriptor).st_size
    _check(_libc.fallocate(descriptor, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(end), ctypes.c_int64(size)))


def free_start(descriptor: int, size: int) -> None:
    """Frees the storage of a file's first ``size`` bytes, without changing its length."""
    mode = _FALLOC_FL_KEEP_SIZE | _FALLOC_FL_PUNCH_HOLE
    _check(_libc.fallocate(descriptor, mode, ctypes.c_int64(0), ctypes.c_int64(size)))


def memory_file(name: str) -> int:
    """Returns the descriptor of a new file in memory. conda's Python lacks ``os.memfd_create``."""
    descriptor = int(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))
    _check(descriptor < 0)
    return descriptor


def appear_as(uid: int) -> None:
    """Enters a user namespace in which our id is ``uid``. Outside it, and on disk, our id is unchanged."""
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_CLONE_NEWUSER))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{uid} {group} 1")
