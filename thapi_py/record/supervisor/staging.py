"""Creates a run's temporary folders."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.record.lttng.daemon import Identity
from thapi_py.store.recovery import PREFIX, home_parents


def own_files(name: str) -> Iterator[Path]:
    """Yields the files of that name in the homes of this user's runs."""
    for home in (each for parent in home_parents() for each in Path(parent).glob(f"{PREFIX}*")):
        with contextlib.suppress(OSError):
            owners = {os.geteuid(), *(each.becomes for each in Identity.candidates())}
            if home.lstat().st_uid in owners and (home / name).lstat().st_uid == os.geteuid():
                yield home / name


def private_folder(*parents: str | None, suits: Callable[[Path], bool] = lambda _: True) -> Path:
    """Creates a folder that only its owner can enter, in the first of ``parents`` where that works."""
    tried = []
    for parent in filter(None, parents):
        try:
            folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).absolute()
            if suits(folder):
                return folder
            folder.rmdir()
            tried.append(f"{parent}: LTTng's daemon cannot get there")
        except OSError as error:
            tried.append(f"{parent}: {error.strerror}")
    raise ThapiError(
        f"cannot create a temporary folder ({'; '.join(tried)}); set THAPI_TMPDIR to a writable one"
    )


def trace_folder(last_resort: Path, suits: Callable[[Path], bool]) -> Path:
    """Creates the folder that holds the trace during the run. If THAPI_TMPDIR is set, only it is tried."""
    if not (chosen := os.environ.get("THAPI_TMPDIR")):
        return private_folder(os.environ.get("TMPDIR"), "/tmp", str(last_resort), suits=suits)
    with contextlib.suppress(OSError):
        os.makedirs(chosen, exist_ok=True)
    return private_folder(chosen, suits=suits)
