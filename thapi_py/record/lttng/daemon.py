"""A private LTTng session daemon, and the commands that are sent to it."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from thapi_py.base import limits
from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.lttng import tools as lttng_tools

UNTRACED = "THAPI_UNTRACED"  # keeps an outer iprof from putting its settings back into an environment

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

    The two ids are in a range that distributions leave unassigned. They differ because each method leaves
    LTTng's wait file for that id behind with a different owner.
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
        # By a descriptor, since the daemon's user may be unable to enter the folders above, and since a list of
        # paths has no way to quote one.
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
        self.identity, self.version = self._probe()
        self.identity.give(home)

    def _probe(self) -> tuple[Identity, tuple[int, int]]:
        for self.identity in Identity.candidates():
            try:
                if found := re.search(r"(\d+)\.(\d+)", self.run("lttng", "--version")):
                    return self.identity, (int(found[1]), int(found[2]))
            except (subprocess.SubprocessError, OSError, ThapiError) as error:
                if limits.shortage_behind(error):
                    raise
        if os.getuid() == 0:
            raise ThapiError(
                "cannot run lttng under an id other than root's, which a private daemon needs; "
                "run iprof as an ordinary user"
            )
        raise ThapiError("`lttng --version` fails; load its module or reinstall it, and see `thapi doctor`")

    def take(self, folder: Path) -> bool:
        """Gives the daemon a new folder. Returns False if the daemon's user cannot write to it."""
        self.identity.give(folder)
        if self.identity == Identity():
            return True
        with contextlib.suppress(ThapiError):
            self.run("/bin/sh", "-c", 'test -w "$0"', str(folder))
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
        """The daemon and its consumer keep the descriptor ``lock`` open."""
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["lttng-sessiond", "--no-kernel"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                cwd="/",
                process_group=0,
                pass_fds=[lock, self._libraries],
                preexec_fn=self._prepare_child,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_listening():
            if not self.is_alive() or time.monotonic() > deadline:
                said = _first_line(self._logged()) or "it gave no reason"
                limits.raise_if_short(self._logged())
                raise ThapiError(f"lttng-sessiond did not start ({said}); see `thapi doctor`")
            time.sleep(0.0005)

    def _is_listening(self) -> bool:
        """Checks for the socket that programs connect to, which is the last one that the daemon opens."""
        return any((self._home / ".lttng").glob("lttng-ust-sock-*"))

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

    def lttng(self, *arguments: str) -> None:
        self.run("lttng", "--no-sessiond", *arguments)

    def run(self, *command: str) -> str:
        name = " ".join(each for each in command[:3] if not each.startswith("-"))
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment,
                cwd="/",
                pass_fds=[self._libraries],
                preexec_fn=self._prepare_child,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ThapiError(f"`{name}` gave no answer in {_COMMAND_SECONDS} s") from None
        if done.returncode:
            limits.raise_if_short(done.stderr.decode(errors="replace") + self._logged())
            raise ThapiError(f"`{name}` failed ({_first_line(done.stderr.decode(errors='replace'))})")
        return done.stdout.decode(errors="replace")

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


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
