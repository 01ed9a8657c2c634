"""Packs AMD counters into the fewest passes. Each hardware block can count only a few at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

_CDNA = {"SQ": 8, "TA": 2, "TD": 2, "TCP": 4, "TCC": 4, "CPC": 2, "CPF": 2, "SPI": 6, "GRBM": 2, "GDS": 4}
_RDNA = {"SQ": 8, "GL2C": 4, "GL1C": 4, "TCP": 4, "TA": 2, "GRBM": 2}
# SQC is part of SQ before gfx12; from then on, counting it there is merely cautious. OccupancyPercent is
# derived from one SQ counter and from GRBM_GUI_ACTIVE, for which there is always room.
_BLOCKS = {"SQC": "SQ", "OccupancyPercent": "SQ"}


def plan(groups: Iterable[Sequence[str]], architecture: str) -> list[list[str]]:
    """Returns each pass's counters. A group (one metric's) stays in one pass if it fits, as runs differ."""
    limits = _CDNA if architecture.startswith(("gfx9", "cdna")) else _RDNA
    ordered = sorted((list(dict.fromkeys(group)) for group in groups), key=len)
    needed = Counter(map(_block, {name for group in ordered for name in group}))
    count = max((-(-number // limits[block]) for block, number in needed.items()), default=0)
    passes: list[list[str]] = [[] for _ in range(count)]

    def fits(names: list[str]) -> bool:
        return all(number <= limits[block] for block, number in Counter(map(_block, names)).items())

    for group in ordered:
        rest = [name for name in group if not any(name in each for each in passes)]
        nearest = sorted(passes, key=lambda each: -len(set(each) & set(group)))
        for part in [rest] if any(fits(each + rest) for each in passes) else [[name] for name in rest]:
            next(each for each in nearest if fits(each + part)).extend(part)
    return passes


def _block(counter: str) -> str:
    block = counter.partition("_")[0]
    return _BLOCKS.get(block, block)
