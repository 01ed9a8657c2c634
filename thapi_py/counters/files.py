"""Whatever ``--from`` takes, as Results."""

from __future__ import annotations

from pathlib import Path

from thapi_py.counters import saved
from thapi_py.counters.results import Results
from thapi_py.errors import ThapiError


def load(path: Path) -> Results:
    try:
        if saved.recognises(path):
            return saved.read(path)
        from thapi_py.counters import catalogue, evaluate, likwid, recordings

        if likwid.recognises(path):
            return likwid.read(path)
        return evaluate.evaluate([[recordings.read(path)]], catalogue.choose(None, None))
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename or path}: {error.strerror}; check the path") from None
