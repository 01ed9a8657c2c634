"""Replaces a file atomically, so that a failure leaves the earlier file as it was."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from thapi_py.base import cleanup
from thapi_py.base.errors import ThapiError


def _ours_or_new(path: Path, signature: str, kind: str, option: str) -> Path:
    target = Path(os.path.realpath(path))
    if not (path.exists() or os.path.lexists(target)):
        return target
    if target.is_file():
        with target.open("rb") as file:
            if signature.encode() in file.read(2048):
                return target
    raise ThapiError(f"{path} exists and is not an earlier {kind}; name a new file with {option}")


@contextlib.contextmanager
def replacing(checked: Callable[[], Path]) -> Iterator[IO[bytes]]:
    """Yields a temporary file that replaces the target if the block writes to it and does not raise.

    ``checked`` returns the target's path, or raises if that file must not be replaced. It is called again at
    the end, since another file may have appeared meanwhile.
    """
    temporary = checked().with_name(f".thapi-{os.urandom(6).hex()}.part")
    with cleanup.unless_completed(functools.partial(os.unlink, temporary)):
        with cleanup.lock:
            output = temporary.open("xb")
        with output:
            yield output
            is_written = output.tell() > 0
        if is_written:
            temporary.replace(checked())
        else:
            temporary.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    """Writes ``data`` to ``path`` atomically, replacing any file that is there."""
    with replacing(lambda: path) as output:
        output.write(data)


@contextlib.contextmanager
def signed(path: Path, signature: str, kind: str, option: str = "-o") -> Iterator[IO[bytes]]:
    """Opens the file of ``option``. An existing one is replaced only if ``signature`` is near its start."""
    try:
        with replacing(lambda: _ours_or_new(path, signature, kind, option)) as output:
            yield output
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file with {option}") from None
