"""Runs the program once under a tool. Every run gets the same stdin, and none outlives this process."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import stat
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from thapi_py.base import interrupts
from thapi_py.base.errors import ThapiError
from thapi_py.counters import program

_log = logging.getLogger(__name__)


def run(arguments: Sequence[str], output: Path, timeout: float | None) -> int:
    """Returns the exit status, negative for a signal. What the run prints goes to ``output``."""
    _log.info("running %s", shlex.join(arguments))
    with output.open("wb") as file, _input() as source:
        try:
            return program.run(arguments, timeout, is_apart=True, stdin=source, stdout=file, stderr=file)
        except OSError as error:
            raise ThapiError(f"cannot run {arguments[0]}: {error.strerror}; check its installation") from None
        except subprocess.TimeoutExpired:
            raise ThapiError(f"the program ran for more than {timeout:g} s; give a longer timeout") from None
        finally:
            _log_output(output)


def _log_output(output: Path) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        for line in last_lines(output):
            _log.debug("| %s", line)


def failure(status: int, what: str, said: Sequence[str]) -> ThapiError:
    ending = f"ended with status {status}"
    if status < 0:
        ending = f"was killed by {interrupts.named(-status)}"
    words = f", after printing: {' | '.join(line[:300] for line in said[-3:])}" if said else ""
    return ThapiError(f"{what} {ending}{words}", status if status > 0 else 128 - status)


def last_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << 16)))
            return [
                line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()
            ]
    except OSError:
        return []


@contextlib.contextmanager
def _input() -> Iterator[int]:
    """Yields the run's stdin.

    If our stdin is a file, it is passed on and then rewound for the next run. Anything else is replaced by
    /dev/null, since the first run would drain a pipe.
    """
    position = None
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            position = os.lseek(0, 0, os.SEEK_CUR)
    try:
        yield subprocess.DEVNULL if position is None else 0
    finally:
        if position is not None:
            os.lseek(0, position, os.SEEK_SET)
