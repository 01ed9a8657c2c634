"""Starts and ends the Python processes that work beside the supervisor."""

from __future__ import annotations

import contextlib
import socket
import subprocess
import sys


def start(module: str, *arguments: object) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Returns the process, and a socket whose other end is its standard input."""
    ours, theirs = socket.socketpair()
    with theirs:
        # -P, since the working directory is the program's and may hold any module.
        command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet), ours


def fate(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver, or on a file server
        process.wait(1)
