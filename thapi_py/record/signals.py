"""Passes signals on to the program, so that it gets each exactly once."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from thapi_py.record.program import Program

# Every signal that would kill iprof and can be blocked. A real fault is delivered despite the mask.
FORWARDED = frozenset(signal.valid_signals()) - {
    *(signal.SIGKILL, signal.SIGSTOP),
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT),  # job control
    *(signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH),  # harmless
    *(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them, and our own writes raise them
}
# Not the faults, since a handler in Python would return to the instruction that failed.
CATCHABLE = FORWARDED - {
    *(signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL),
    *(signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP),
}
_AWAITED = FORWARDED | {signal.SIGCHLD}


class Witness:
    """A ``cat`` with signals blocked, which shows those that were sent to our whole process group.

    If it ``is_apart``, in a session of its own, it shows those that were sent to every process of a job.
    """

    def __init__(self, is_apart: bool = False) -> None:
        self._is_apart = is_apart
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    def watch(self) -> None:
        """Starts to watch, and forgets the signals seen so far."""
        self.close()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        try:
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    ["cat"],
                    start_new_session=self._is_apart,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def seen(self) -> set[int]:
        return signals_in(self.pid, "ShdPnd")

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def signals_in(pid: int, field: str) -> set[int]:
    """Returns those of ``FORWARDED`` that are in a mask of /proc/PID/status, or none if it is gone."""
    with contextlib.suppress(OSError):
        if mask := re.search(rf"^{field}:\s*(\w+)".encode(), Path(f"/proc/{pid}/status").read_bytes(), re.M):
            return {number for number in FORWARDED if int(mask[1], 16) >> (number - 1) & 1}
    return set()


class Relay:
    """Blocks and forwards signals from its creation until ``release``. Create it before any thread.

    Ctrl-C, ``timeout`` and mpirun signal a whole process group, and so have reached the program already; many
    programs take a second signal as an order to quit without saving. A signal does not say whether it was
    sent to the group. To find out, we keep a ``Witness`` in the group.
    """

    def __init__(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the exit status would be lost
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self._witness = Witness()
        self.sent: set[int] = set()  # the signals that the program got, and may have caught
        self._late: set[int] = set()

    def interruption(self) -> int | None:
        """Returns a signal that came before the program started and would have ended it, or None."""
        return min(self.pending(), default=None)

    def pending(self) -> set[int]:
        return set(filter(self._would_act, signal.sigpending() & FORWARDED))

    def admit_interrupt(self) -> None:
        """Lets a further SIGINT act on iprof. One that has come already counts as late."""
        if self._would_act(signal.SIGINT):
            self._late |= {signal.SIGINT} if signal.sigtimedwait([signal.SIGINT], 0) else set()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def _would_act(self, number: int) -> bool:
        return number not in self.original_mask and signal.getsignal(number) != signal.SIG_IGN

    def watch_group(self) -> None:
        self._witness.watch()

    def wait(self, program: Program, on_signal: Callable[[], object]) -> int:
        """Forwards signals until the program ends. Returns its status, negative for a signal."""
        while (status := program.poll()) is None:
            first = signal.sigwait(_AWAITED)
            if first == signal.SIGCHLD:
                continue
            time.sleep(0.01)  # the sender may still be signalling the rest of the group
            received = Counter([first, *_take_pending()])
            self.sent.update(filter(self._would_act, received))
            witnessed = self._witness.seen() if os.getpgid(program.pid) == os.getpgrp() else set()
            for number in sorted(received.keys() - witnessed):
                # Real-time signals queue; the others merge.
                for _ in range(received[number] if number >= signal.SIGRTMIN else 1):
                    os.kill(program.pid, number)
            on_signal()
            if witnessed:
                self.watch_group()
        return status

    def release(self) -> set[int]:
        """Takes and returns the signals that came too late for the program. Later ones act on iprof."""
        self._witness.close()
        late = self._late | set(filter(self._would_act, _take_pending()))
        signal.pthread_sigmask(signal.SIG_SETMASK, self.original_mask)
        return late


def _take_pending() -> list[int]:
    taken = []
    while info := signal.sigtimedwait(FORWARDED, 0):
        taken.append(info.si_signo)
    return taken
