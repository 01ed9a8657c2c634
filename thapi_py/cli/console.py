"""Messages, output and statuses, the same for both commands."""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import os
import resource
import select
import signal
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from thapi_py.base import children, cleanup, interrupts, limits
from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.base.names import printable

if TYPE_CHECKING:
    from pathlib import Path

log = logging.getLogger("thapi_py")

# Upstream's numbers for --debug. Losses are shown at every level.
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.WARNING)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def set_verbosity(level: int) -> None:
    log.setLevel(_LEVELS[level])


def width() -> int | None:
    """Returns the columns of the terminal on stdout, or COLUMNS if that is set. None for a pipe or a file."""
    import shutil

    try:
        own = os.get_terminal_size(1).columns
    except OSError:
        return None
    # Open MPI gives a rank a terminal even if the job's output goes to a file, but then one with no size.
    if not own and "OMPI_COMM_WORLD_RANK" in os.environ:
        return None
    return shutil.get_terminal_size((own, 0)).columns or None


def write(text: str) -> None:
    """Writes to stdout, as UTF-8 in any locale."""
    write_each([text])


def write_each(texts: Iterable[str]) -> None:
    """Like ``write``. It asks for no more texts once the reader of a pipe has gone."""
    try:
        for text in texts:
            write_all(1, text.encode())
    except BrokenPipeError:
        pass  # as under `| head`
    except OSError as error:
        raise ThapiError(f"cannot write to stdout: {error.strerror}; send it elsewhere") from None


def write_file(path: Path, text: str) -> None:
    """Writes a file in place, as UTF-8. /dev/stderr means the user's, even where descriptor 2 is not that."""
    if children.stderr != 2 and path.exists() and os.path.samestat(path.stat(), os.fstat(2)):
        write_all(children.stderr, text.encode())
    else:
        path.write_text(text, encoding="utf-8")


def say(line: str) -> None:
    """Writes one line to stderr, unless stderr is closed."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            write_all(children.stderr, f"{printable(line)}\n".encode(sys.stderr.encoding, "backslashreplace"))


def write_all(descriptor: int, data: bytes) -> None:
    """Writes all of ``data``, even if the traced program left the descriptor non-blocking.

    Other processes share that flag, so this waits for room and does not clear it.
    """
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def status_of(name: str, command: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Runs the command with its messages on stderr. Returns its status, or minus a signal to die of."""
    handler = _ToStderr()
    handler.setFormatter(logging.Formatter(f"{name}: %(message)s"))
    log.addHandler(handler)
    try:
        try:
            return command(arguments)
        except Exception as error:
            if not (shortage := limits.shortage_behind(error)) and not isinstance(error, ThapiError):
                raise
            log.error("%s", shortage or error)
            return error.status if isinstance(error, ThapiError) else 1
    except KeyboardInterrupt:  # which may also come while an error waits for room in a pipe
        return INTERRUPTED
    finally:
        log.removeHandler(handler)


def flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()


def run(name: str, entry: str) -> NoReturn:
    """Runs the function that ``entry`` names as ``module:function``, and ends the process with its status.

    The module is imported here, so that a signal or a limit that strikes during the import is handled too.
    """
    gc.set_threshold(100_000)  # with the default, garbage collection takes a tenth of Polars' import time

    def command(arguments: list[str]) -> int:
        interrupts.listen()
        limits.require_memory()
        limits.fit_threads()
        module, _, function = entry.partition(":")
        return int(getattr(importlib.import_module(module), function)(arguments))

    status = status_of(name, command, sys.argv[1:])
    interrupts.stop_raising()
    cleanup.before_exit()
    interrupts.restore_defaults()
    flush()
    if status == INTERRUPTED:
        status = -interrupts.last
    if status < 0:
        _die_of(-status)
        status = 128 - status  # a container's first process survives that
    os._exit(status)  # tearing the interpreter down takes as long as reading a small trace


def _die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core must not replace the program's
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
