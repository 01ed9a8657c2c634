"""Saves a report, over nothing but an earlier one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from thapi_py.errors import ThapiError
from thapi_py.views import drafts

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"


@contextlib.contextmanager
def saving(path: Path) -> Iterator[Callable[[str], object]]:
    """Fails at once if the page could not be saved, rather than after a long read."""
    try:
        with drafts.replacing(lambda: _checked(path)) as output:
            yield lambda page: output.write(page.encode())
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file with -o") from None


def _checked(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    if not (path.exists() or os.path.lexists(target)):
        return target
    if target.is_file():
        with target.open("rb") as file:
            if file.read(len(SIGNATURE)) == SIGNATURE.encode():
                return target
    raise ThapiError(f"{path} exists and is not an earlier report; name a new file with -o")
