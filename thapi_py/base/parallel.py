"""Runs work in a thread pool, with progress reports and cancellation."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import TypeVar

from thapi_py.base import interrupts, limits

_MOST_WORKERS = 16  # each worker holds a batch or two in memory

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int], object]  # called from any thread with the number of bytes newly read


class _Abandoned(Exception):
    pass


class Budget:
    """Makes threads wait until their claims fit in a total size. A claim that exceeds it runs alone."""

    def __init__(self, size: int) -> None:
        self._size = self._left = size
        self._changed = threading.Condition()

    @contextmanager
    def claim(self, size: int) -> Iterator[None]:
        size = min(size, self._size)
        with self._changed:
            self._changed.wait_for(lambda: self._left >= size)
            self._left -= size
        try:
            yield
        finally:
            with self._changed:
                self._left += size
                self._changed.notify_all()


def parallel_map(
    function: Callable[[Item, Progress], Result], items: Sequence[Item], on_progress: Progress
) -> Iterator[Result]:
    """Maps over threads, in order. After an error or Ctrl-C, workers stop at their next progress report."""
    abandoned = threading.Event()

    def tell(count: int) -> None:
        if abandoned.is_set():
            raise _Abandoned
        on_progress(count)

    pool = ThreadPoolExecutor(min(limits.cores(), _MOST_WORKERS))
    try:
        futures = deque(pool.submit(function, item, tell) for item in items)
        while futures:
            if wait([futures[0]], interrupts.POLL_SECONDS).done:
                yield futures.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Generator[Item]) -> Generator[Item]:
    """Makes each item on another thread, while the caller uses the one before. No item may be None."""
    with closing(items), ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item
