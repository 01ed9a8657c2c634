"""A private LTTng session daemon, and the commands that are sent to it."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import shlex
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from thapi_py.base import limits
from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.lttng import tools as lttng_tools

UNTRACED = "THAPI_UNTRACED"  # keeps an outer iprof from putting its settings back into an environment

_CURE = "load its module or reinstall it, and see `thapi doctor`"
_START_SECONDS = 30
_COMMAND_SECONDS = 30
# LTTng's threads take stacks of `ulimit -s`, or of this size where that is unlimited.
_STACK = 2 << 20
# LTTng 2.13's processes and threads: 17 of the session daemon, 10 of the consumer and 2 in the program.
_TASKS = 29
_NO_RINGS = re.compile("Error creating UST channel|ask_channel_creation consumer command failed")


@dataclass(frozen=True)
class Identity:
    """The user that the daemon runs as. As root it would ignore LTTNG_HOME and serve the whole machine.

    The two ids are in a range that distributions leave unassigned.
    """

    appears_as: int | None = None  # the id to take inside a user namespace
    becomes: int | None = None  # the id to switch to where user namespaces are forbidden, as in Docker

    @classmethod
    def candidates(cls) -> list[Identity]:
        return [cls(appears_as=65533), cls(becomes=65532)] if os.getuid() == 0 else [cls()]

    def assume(self) -> None:
        if self.appears_as:
            linux.appear_as(self.appears_as)
        if self.becomes:
            os.setgroups([])
            os.setgid(self.becomes)
            os.setuid(self.becomes)

    def give(self, folder: Path) -> None:
        if self.becomes:
            os.chown(folder, self.becomes, self.becomes)

    def take_back(self, folder: Path) -> None:
        if self.becomes:
            for path in (folder, *folder.rglob("*")):
                os.chown(path, os.getuid(), os.getgid(), follow_symlinks=False)


class Daemon:
    """A private lttng-sessiond. ``home`` holds its sockets, so that path must be short."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._log = home / "daemon.log"
        self._process: subprocess.Popen[bytes] | None = None
        # By a descriptor, since the daemon's user may be unable to enter the folders above, and since a list
        # of paths has no way to quote one.
        self._libraries = os.open(lttng_tools.library_folder(), os.O_PATH)
        self._environment = lttng_tools.environment(f"/proc/self/fd/{self._libraries}")
        self._environment |= {"LTTNG_HOME": str(home), UNTRACED: "1"}
        if limits.memory():
            self._environment["MALLOC_ARENA_MAX"] = "1"  # or each thread would reserve 64 MiB
        # A daemon that gets only some of its threads hangs, and so does a program's registration.
        if (spare := limits.spare_tasks(_TASKS)) < _TASKS:
            raise ThapiError(
                f"LTTng needs {_TASKS} processes and threads, and {limits.task_limit()} has room for "
                f"{spare}; {limits.CURE}"
            )
        self.identity = Identity()

    def take(self, folder: Path) -> bool:
        """Gives the daemon a new folder. Returns False if the daemon's user cannot write to it."""
        self.identity.give(folder)
        is_in_the_open = (each.stat().st_mode & stat.S_IXOTH for each in folder.resolve().parents)
        if self.identity == Identity() or all(is_in_the_open):
            return True
        with contextlib.suppress(ThapiError):
            self._run(["/bin/sh", "-c", 'test -w "$0"', str(folder)], self.identity)
            return True
        return False

    def _prepare_child(self) -> None:
        self.identity.assume()
        _, most = resource.getrlimit(resource.RLIMIT_STACK)
        resource.setrlimit(resource.RLIMIT_STACK, (most if 0 <= most < _STACK else _STACK, most))
        # A batch system sends SIGTERM to every process. Shutting down on it would lose events and metadata.
        linux.signal_on_parent_death(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM])

    def start(self, lock: int) -> None:
        """Does not wait for the daemon. It and its consumer keep the descriptor ``lock`` open."""
        for self.identity in Identity.candidates():
            try:
                self.identity.give(self._home)
                with self._log.open("wb") as log:
                    self._process = self._spawn(
                        ["lttng-sessiond", "--no-kernel"], log, self._prepare_child, lock
                    )
                return
            except (subprocess.SubprocessError, OSError) as error:
                if limits.shortage_behind(error):
                    raise
        if os.getuid() == 0:
            raise ThapiError(
                "cannot run lttng under an id other than root's, which a private daemon needs; "
                "let all users read and run LTTng's programs, or run iprof as an ordinary user"
            )
        raise ThapiError(f"lttng-sessiond does not run; {_CURE}")

    def _spawn(
        self,
        command: Sequence[str],
        output: IO[bytes] | int,
        prepare: Callable[[], None] | None,
        *kept: int,
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=self._environment,
            cwd="/",
            process_group=0,
            pass_fds=[self._libraries, *kept],
            preexec_fn=prepare,
        )

    def version(self) -> tuple[int, int]:
        try:
            if found := re.search(r"(\d+)\.(\d+)", self._run(["lttng", "--version"], Identity())):
                return int(found[1]), int(found[2])
        except (subprocess.SubprocessError, OSError, ThapiError) as error:
            if limits.shortage_behind(error):
                raise
        raise ThapiError(f"`lttng --version` fails; {_CURE}")

    def await_start(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_listening():
            if not self.is_alive() or time.monotonic() > deadline:
                said = _first_line(self._logged()) or "it gave no reason"
                limits.raise_if_short(self._logged())
                raise ThapiError(f"lttng-sessiond did not start ({said}); see `thapi doctor`")
            time.sleep(0.0005)

    def _is_listening(self) -> bool:
        """Checks for the socket that programs connect to, which is the last one that the daemon opens."""
        with contextlib.suppress(FileNotFoundError):
            return any(name.startswith("lttng-ust-sock-") for name in os.listdir(self._home / ".lttng"))
        return False

    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def lacks_rings(self) -> bool:
        """Returns whether the daemon failed to create its ring buffers, which only its log shows.

        Other errors in the log are routine, as when a process exits while it registers.
        """
        return bool(_NO_RINGS.search(self._logged()))

    def _logged(self) -> str:
        try:
            return self._log.read_text(errors="replace")
        except OSError:
            return ""

    def lttng(self, *steps: Sequence[Sequence[str]]) -> None:
        """Runs the steps in turn, and the commands of each at once. Raises ThapiError if one fails.

        One shell runs them all, since a change of identity takes longer than a command does.
        """
        lines = ["trap '' TERM"]  # a shell may clear the mask that it was given
        for step in steps:
            for number, command in enumerate(step):
                words = shlex.join(["lttng", "--no-sessiond", *command])
                lines.append(f"{words} >/dev/null & job{number}=$!")
            lines += (f"echo lttng {command[0]}; wait $job{number}" for number, command in enumerate(step))
        self._run(["/bin/sh", "-ec", "\n".join(lines)], self.identity)

    def _run(self, command: Sequence[str], user: Identity) -> str:
        """Returns the output. An error names the command by the last line of that."""
        prepare = None if user == Identity() else user.assume  # without one, Python need not copy itself
        with self._spawn(command, subprocess.PIPE, prepare) as process:
            try:
                said, errors = map(_text, process.communicate(timeout=_COMMAND_SECONDS))
            except subprocess.TimeoutExpired as late:
                os.killpg(process.pid, signal.SIGKILL)
                said = _text(late.stdout or b"")
                raise ThapiError(f"`{_last_line(said)}` gave no answer in {_COMMAND_SECONDS} s") from None
        if process.returncode:
            limits.raise_if_short(errors + self._logged())
            raise ThapiError(f"`{_last_line(said)}` failed ({_first_line(errors)})")
        return said

    def kill(self) -> None:
        """Kills the daemon. A clean shutdown polls for half a second, and it holds nothing that we need."""
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            # Reap its consumer and their workers, which the supervisor has adopted.
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.waitpid(-self._process.pid, 0)
            self._process = None


def _text(output: bytes) -> str:
    return output.decode(errors="replace")


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
