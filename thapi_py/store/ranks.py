"""Parses and formats sets of ranks such as ``0-3,8``."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

_MOST = 1 << 24


def parse(text: str) -> frozenset[int] | None:
    """Returns the ranks, or None for -1, which means all. Raises ValueError for bad text."""
    ranks: set[int] = set()
    for item in (each.strip() for each in text.split(",")):
        if item == "-1":
            return None
        found = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", item)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < _MOST:
            raise ValueError(f"{item!r} is not a rank or a range; write them as in 0,4-7, or -1 for all")
        ranks.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return frozenset(ranks)


def written(ranks: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    return ",".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def named(ranks: Iterable[int]) -> str:
    text = written(ranks)
    return f"rank {text}" if text.isdigit() else f"ranks {text}"
