"""The file of ``thapi metrics -o``."""

from __future__ import annotations

import os
from pathlib import Path

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.counters import results_json
from thapi_py.counters.results import Results
from thapi_py.store import folders
from thapi_py.views import metrics

_FORMS = {".json": results_json.as_json, ".csv": metrics.as_csv, ".txt": metrics.as_text}


def check(path: Path, source: str | None) -> Path:
    """Returns the file to write, with links resolved, or raises ThapiError. It changes nothing on disk."""
    if path.suffix.lower() not in _FORMS:
        raise ThapiError(f"-o: cannot tell the format of {path}; end its name with .json, .csv or .txt")
    target = Path(os.path.realpath(folders.absolute(path)))
    exists = os.path.lexists(target)
    if exists and not os.path.isfile(target):
        raise ThapiError(f"-o: {path} exists and is not a file; name another")
    if exists and source and target.is_relative_to(os.path.realpath(source)):
        raise ThapiError(f"-o: {path} would replace what --from reads; name another file")
    is_writable = os.path.isdir(target.parent) and os.access(target.parent, os.W_OK | os.X_OK)
    if not is_writable or (exists and not os.access(target, os.W_OK)):
        raise ThapiError(f"-o: cannot write {path}; name a file in a writable folder")
    return target


def write(path: Path, source: str | None, results: Results) -> None:
    try:
        with atomic_write.replacing(lambda: check(path, source)) as file:
            file.write((_FORMS[path.suffix.lower()](results) or "\n").encode(errors="backslashreplace"))
    except OSError as error:
        raise ThapiError(f"cannot write {path}: {error.strerror}; name another file") from None
