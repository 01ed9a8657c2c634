"""A real terminal on descriptor 1, for this process and its children."""

import contextlib
import os
import pty
import termios
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from unittest import mock


def cells(line):
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in line)


def shown_on_terminal(columns, work, **variables):
    """Calls ``work``, and gives the lines that it showed. A terminal of 0 columns has no size."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (columns and 24, columns))

    def watch():
        shown = b""
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # how a terminal ends
            while chunk := screen.read(1 << 16):
                shown += chunk
        return shown.decode().splitlines()

    with ThreadPoolExecutor(1) as pool, mock.patch.dict(os.environ):
        os.environ.pop("COLUMNS", None)
        os.environ.update(variables)
        lines, before = pool.submit(watch), os.dup(1)
        os.dup2(theirs, 1)
        try:
            work()
        finally:
            os.dup2(before, 1)
            os.close(before)
            os.close(theirs)
    return lines.result()


def fitting(columns, work, **variables):
    """Like ``shown_on_terminal``, and asserts that there are lines and that none wraps."""
    lines = shown_on_terminal(columns, work, **variables)
    assert lines and [line for line in lines if cells(line) > columns] == []
    return lines
