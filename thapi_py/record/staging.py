"""The temporary folders of a run, and the move of its trace to where it is kept."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from thapi_py.errors import ThapiError

_PREFIX = "thapi-"


def private_folder(*parents: str | None, suits: Callable[[Path], bool] = lambda _: True) -> Path:
    """A new folder that only its owner can enter, in the first of ``parents`` that takes one."""
    tried = []
    for parent in filter(None, parents):
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).absolute()
            if suits(folder):
                return folder
            folder.rmdir()
        except OSError as error:
            tried.append(f"{parent}: {error.strerror}")
    raise ThapiError(f"cannot create a temporary folder ({'; '.join(tried)}); set TMPDIR to a writable one")


def save(staged: Path, link: Path) -> None:
    """Replace ``link``, which leads to ``staged``, with the folder itself. On OSError nothing is lost."""
    arriving = link.with_name(f"{link.name}.saving")
    _apply_umask(staged)
    try:
        staged.rename(arriving)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        try:
            shutil.copytree(staged, arriving)
        except OSError:
            shutil.rmtree(arriving, ignore_errors=True)
            raise
    link.unlink()
    arriving.rename(link)


def _apply_umask(folder: Path) -> None:
    """LTTng gives its files a mode of its own."""
    umask = os.umask(0)
    os.umask(umask)
    for path in (folder, *folder.rglob("*")):
        path.chmod((0o777 if path.is_dir() else 0o666) & ~umask)
