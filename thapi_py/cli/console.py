"""Messages, output and statuses, the same for both commands."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from thapi_py.errors import ThapiError
from thapi_py.views.names import printable

log = logging.getLogger("thapi_py")

# Upstream's numbers for --debug. Losses are shown at every level.
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.WARNING)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ThapiError(f"{message}; see `{self.prog} --help`")


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def set_verbosity(level: int) -> None:
    log.setLevel(_LEVELS[level])


def write(text: str) -> None:
    """To stdout, as UTF-8 in any locale."""
    try:
        with open(1, "wb", closefd=False) as stdout:
            stdout.write(text.encode())
    except BrokenPipeError:
        pass  # as under `| head`
    except OSError as error:
        raise ThapiError(f"cannot write the report: {error.strerror}; use --analysis-output") from None


def run(name: str, command: Callable[[list[str]], int]) -> NoReturn:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine(f"{name}: %(message)s"))
    log.addHandler(handler)
    logging.raiseExceptions = False  # stderr may be closed
    try:
        status = command(sys.argv[1:])
    except ThapiError as error:
        log.error("%s", error)
        status = error.status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)  # tearing the interpreter down takes as long as reading a small trace
