"""Saves a report, over nothing but an earlier one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from thapi_py import drafts
from thapi_py.errors import ThapiError

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"


@contextlib.contextmanager
def saving(path: Path) -> Iterator[Callable[[str], object]]:
    """Fails at once if the page could not be saved, rather than after a long read."""
    try:
        with drafts.replacing(lambda: drafts.ours_or_new(path, SIGNATURE, "report")) as output:
            yield lambda page: output.write(page.encode())
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file with -o") from None
