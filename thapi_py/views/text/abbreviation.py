"""Shortens the names of one table together, so that each keeps the words that tell it from the others."""

from __future__ import annotations

import heapq
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from thapi_py.views.text.screen import cells_of

GAP = "…"
# A name is cut only between these, and so never inside a number.
_WORD = re.compile(r"\d{1,20}(?:\.\d{1,20})?|[A-Z]?[a-z]{1,12}|[A-Z]{1,12}(?![a-z])|::|.", re.DOTALL)
# How much faster the interest fades before a fork, and from a name's end, than after a fork or its start.
_BEFORE_FORK, _FROM_END = 3, 2


def abbreviated(names: Sequence[str], room: int) -> list[str]:
    """Returns printable ``names`` in at most ``room`` cells each. Those that differ still do.

    Where the words that differ do not fit either, the names end in a number: ``~1``, ``~2``.
    """
    shown = {name: name for name in names}
    if not (long := [name for name in shown if cells_of(name) > room]):
        return list(names)
    words = {name: _WORD.findall(name) for name in shown}
    forks = _forks(words)
    shown |= {name: _around(words[name], forks[name], room) for name in long}
    users = Counter(shown.values())
    alike = [name for name in long if users[shown[name]] > 1]
    numbers = itertools.count(1)
    for name in alike:
        while shown[name] in users:
            mark = f"~{next(numbers)}"
            shown[name] = _around(words[name], forks[name], room - len(mark)) + mark
    return [shown[name] for name in names]


def abbreviated_column(rows: Sequence[Sequence[str]], column: int, room: int) -> list[list[str]]:
    shown = abbreviated([row[column] for row in rows], room)
    return [[*row[:column], cell, *row[column + 1 :]] for row, cell in zip(rows, shown, strict=True)]


def _forks(words: dict[str, list[str]]) -> dict[str, set[int]]:
    """Returns the positions of the words at which each name parts from some other.

    In sorted order, two names part at the least of the positions where the neighbours between them do.
    """
    order = sorted(words, key=words.__getitem__)
    shared = [_shared(words[a], words[b]) for a, b in itertools.pairwise(order)]
    forks: dict[str, set[int]] = {name: set() for name in order}
    for names, positions in ((order[1:], shared), (order[-2::-1], shared[::-1])):
        least: list[int] = []
        for name, position in zip(names, positions, strict=True):
            while least and least[-1] >= position:
                least.pop()
            least.append(position)
            forks[name].update(least)
    return forks


def _shared(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _around(words: list[str], forks: set[int], room: int) -> str:
    """Returns the words at the forks, and as many as fit of those nearest to a fork or to either end."""
    last = len(words) - 1
    # Each is a distance, a rank among equals, a word's position, the step to the next, and its weight.
    # The last forks go first, since they part a name from those that are most like it.
    fronts = [(0, -last - 1, 0, 1, 1), (1, 0, last, -1, _FROM_END)]
    for fork in heapq.nlargest(room, forks):
        fronts += [(0, -fork, fork, 1, 1), (_BEFORE_FORK, -fork, fork - 1, -1, _BEFORE_FORK)]
    heapq.heapify(fronts)
    kept, used = {-1, last + 1}, len(GAP)
    while fronts:
        distance, rank, at, step, weight = heapq.heappop(fronts)
        if not 0 <= at <= last:
            continue
        size = cells_of(words[at])
        if at not in kept:
            more = size + len(GAP) * (1 - (at - 1 in kept) - (at + 1 in kept))
            if used + more > room:
                continue
            kept.add(at)
            used += more
        if at + step not in kept:
            heapq.heappush(fronts, (distance + size * weight, rank, at + step, step, weight))
    return "".join(
        (GAP if at > before + 1 else "") + (words[at] if at <= last else "")
        for before, at in itertools.pairwise(sorted(kept))
    )
