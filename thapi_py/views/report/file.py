"""Saves a report, over nothing but an earlier one."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from thapi_py.errors import ThapiError

SIGNATURE = "<!DOCTYPE html>\n<!-- thapi report -->\n"


@contextlib.contextmanager
def saving(path: Path) -> Iterator[Callable[[str], None]]:
    """Fails at once if the page could not be saved, rather than after a long read."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".thapi-report-{secrets.token_hex(6)}"

    def save(page: str) -> None:
        with _explained(path):
            draft.write_text(page, encoding="utf-8")
            _check(path)
            draft.replace(target)

    with _explained(path):
        _check(path)
        draft.touch(exist_ok=False)
    try:
        yield save
    finally:
        draft.unlink(missing_ok=True)


def _check(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) == SIGNATURE.encode():
                return
    raise ThapiError(f"{path} exists and is not an earlier report; name a new file with -o")


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file with -o") from None
