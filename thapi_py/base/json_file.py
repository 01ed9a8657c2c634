"""Reads a small JSON file that a user names."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from thapi_py.base.errors import ThapiError

_MOST_BYTES = 16 << 20


def read_object(path: Path, kind: str) -> dict[str, Any]:
    """Returns the file's object. ``kind`` says what it should be, as in "a model's config.json"."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ThapiError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise ThapiError(f"{path} is not {kind}: it has more than {_MOST_BYTES >> 20} MiB")
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ThapiError(f"{path} is not {kind}: it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ThapiError(f"{path} is not {kind}: it holds no JSON object")
    return value
