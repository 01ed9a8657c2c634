"""Finds what the user may have meant by a misspelt name."""

from __future__ import annotations

from collections.abc import Iterable


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known name most like ``word``, or None if none has a similarity (0 to 1) of ``cutoff``."""
    import difflib  # only an error needs it, so no command pays for it at its start

    return next(iter(difflib.get_close_matches(word, known, 1, cutoff)), None)
