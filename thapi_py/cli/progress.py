"""A progress bar for reading that takes a while."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from thapi_py.store.sources import TraceFiles

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(files: TraceFiles) -> Iterator[Callable[[int], None]]:
    """Yields a thread-safe function to call with each count of bytes read. Draws only on a terminal."""
    if not os.isatty(2):
        yield lambda _: None
        return
    began, lock, done = time.monotonic(), threading.Lock(), 0
    bar: Progress | None = None
    size = functools.cache(files.size)

    def advance(count: int) -> None:
        nonlocal bar, done
        with lock:
            done += count
            if bar is None and time.monotonic() - began > _QUIET_SECONDS:
                bar = _start()
            if bar and done:  # babeltrace2 does not say how far it is, and its bar only pulses
                bar.update(bar.task_ids[0], completed=done, total=size())

    try:
        yield advance
    finally:
        if bar:
            bar.stop()


def _start() -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("Reading the trace", total=None)
    bar.start()
    return bar
