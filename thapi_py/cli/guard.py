"""Under tight limits, runs the analysis in a child process, so that its failure is one clear error.

Without memory or threads, Polars and Arrow print their own messages, and then abort or hang. No code in
their process can catch that.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
import traceback
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Generic, NamedTuple, NoReturn, TypeVar, cast

from thapi_py.base import children, cleanup, family, interrupts, limits
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")


class _Outcome(NamedTuple):
    result: object
    error: BaseException | None
    signal: int  # ``interrupts.last``


class _Bug(Exception):
    """An exception of the child's that no limit explains. The message is its traceback."""


def analyse(work: Callable[[], Result]) -> Result:
    """Like ``guarded``, for work that starts no program, and that a signal may therefore abandon."""
    return guarded(lambda: interrupts.in_background(work))


def run_programs(work: Callable[[], Result], loads_polars: bool) -> Result:
    """Runs a command that starts programs, in a process that adopts their orphans and has no other child."""
    if sys.platform != "linux":
        return work()
    from thapi_py.record import environment, linux, signals

    def adopting() -> Result:
        linux.adopt_orphans()
        family.adopts = True
        return work()

    limits.keep_environment(environment.inherited())
    if family.has_strangers() or (loads_polars and limits.are_tight()):
        return _in_child(adopting, signals.CATCHABLE)
    return adopting()


def guarded(work: Callable[[], Result]) -> Result:
    """Returns what ``work`` does, which must be picklable. Call it before Polars is imported."""
    return _in_child(work) if limits.are_tight() else work()


def _in_child(work: Callable[[], Result], forwarded: Collection[int] = interrupts.SIGNALS) -> Result:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, forwarded)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def unblocked() -> Result:
        unblock()
        return work()

    try:
        return Child(unblocked).result(unblock, forwarded)
    finally:
        unblock()


class Child(Generic[Result]):
    """A forked process that does ``work``, and dies with this one."""

    def __init__(self, work: Callable[[], Result]) -> None:
        (self._reports, reporting), (self._noise, noisy) = moved_up(*os.pipe()), moved_up(*os.pipe())
        parent = os.getpid()
        try:
            self._pid: int | None = os.fork()
            if not self._pid:
                _be_child(work, parent, reporting, noisy)
        finally:
            os.close(reporting)
            os.close(noisy)

    def result(self, begin: Callable[[], object], forwarded: Collection[int] = interrupts.SIGNALS) -> Result:
        """Starts to forward signals, calls ``begin``, and returns what the work does or raises its error."""
        from multiprocessing.connection import Connection

        child = self._pid
        assert child

        def forward(number: int, _: object) -> None:
            interrupts.last = number
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

        with contextlib.ExitStack() as stack:
            for number in forwarded:
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, forward))
            self._pid = None
            reports, noise = (stack.enter_context(Connection(each)) for each in (self._reports, self._noise))
            begin()
            outcome = _watch(child, reports, noise)
        if outcome.error:
            interrupts.last = outcome.signal
            raise outcome.error
        return cast(Result, outcome.result)

    def send(self, number: int) -> None:
        """Sends it a signal, unless its result has been asked for."""
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def end(self) -> None:
        """Kills the process, unless its result has been asked for."""
        self.send(signal.SIGKILL)
        if child := self._pid:
            self._pid = None
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)
            os.close(self._reports)
            os.close(self._noise)


def _copy(descriptor: int) -> int:
    """Returns a copy that does not take the number of a closed stdin, stdout or stderr."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)


def moved_up(*descriptors: int) -> list[int]:
    """Closes the descriptors, and returns copies that leave a closed stdin, stdout or stderr closed."""
    try:
        return list(map(_copy, descriptors))
    finally:
        for each in descriptors:
            os.close(each)


def _be_child(work: Callable[[], object], parent: int, reports: int, noisy: int) -> NoReturn:
    try:
        from multiprocessing.connection import Connection

        from thapi_py.record import linux

        reporting = Connection(reports)
        linux.signal_on_parent_death(signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        if limits.are_tight():
            if sys.stderr:
                children.stderr = _copy(2)
            os.dup2(noisy, 2, inheritable=sys.stderr is not None)  # a closed one stays closed for a program
            limits.fit_libraries()
        cleanup.watch(reporting.send)
        result, error = None, cast("BaseException | None", None)
        try:
            result = work()
        except KeyboardInterrupt:
            error = KeyboardInterrupt()
        except ThapiError as caught:
            error = ThapiError(limits.shortage_behind(caught) or str(caught), caught.status)
        except SystemExit as caught:
            error = caught
        except BaseException as caught:
            error = _unexpected(caught)
        cleanup.before_exit()
        console.flush()
        reporting.send(_Outcome(result, error, interrupts.last))
    except BaseException:
        os.write(noisy, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        os._exit(0)


def _unexpected(error: BaseException) -> Exception:
    """Libraries report a failed allocation in many ways, so near the limit any error may be one."""
    text = "".join(traceback.format_exception(error))
    last = "".join(traceback.format_exception_only(error))
    shortage = limits.shortage_behind(error)
    is_said = limits.are_tight() and not isinstance(error, OSError) and limits.shows_shortage(last)
    if not (shortage or is_said or limits.is_near_memory(os.getpid())):
        return _Bug(text)
    for line in text.splitlines():
        console.log.debug("| %s", line)
    return limits.Shortage(shortage or limits.explained(text))


def _watch(child: int, reports: Connection, noise: Connection) -> _Outcome:
    """Waits for the child to end. If it fails, this undoes what it left, and raises ThapiError."""
    from multiprocessing.connection import wait

    outcome, pending, said = None, [], b""
    open_ends = [reports, noise]
    was_near = False
    while open_ends:
        was_near = was_near or limits.is_near_memory(child)
        if not (ready := wait(open_ends, interrupts.POLL_SECONDS)):
            continue
        if reports in ready:
            try:
                report = reports.recv()
            except (EOFError, OSError):
                open_ends.remove(reports)
            else:
                outcome, pending = (report, []) if isinstance(report, _Outcome) else (None, report)
        elif more := os.read(noise.fileno(), 1 << 16):
            said += more
            if limits.shows_shortage(said.decode(errors="replace")):  # its threads may now wait for ever
                family.Family(child).end()
        else:
            open_ends.remove(noise)
    status = 0
    with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    cleanup.run(pending)

    text = said.decode(errors="replace")
    # No ulimit that we fit sends SIGKILL.
    is_short = limits.shows_shortage(text) or (not outcome and was_near and status != -signal.SIGKILL)
    if is_short and not (outcome and not outcome.error):
        for line in text.splitlines():
            console.log.debug("| %s", line)
        raise limits.Shortage(limits.explained(text))
    if not (outcome and isinstance(outcome.error, limits.Shortage)):
        for line in text.splitlines():
            console.say(line)
    if outcome:
        return outcome
    how = f"died of {interrupts.named(-status)}" if status < 0 else "ended early"
    raise ThapiError(f"the process that did the work {how}", status or 1)
