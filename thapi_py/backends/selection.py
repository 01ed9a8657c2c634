"""What ``--backends`` and ``--backend-level`` select."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thapi_py.errors import ThapiError
from thapi_py.registry import BACKENDS, BY_NAME, Backend

_SPELLINGS = {spelling: each.name for each in BACKENDS for spelling in (each.name, *each.aliases)}


@dataclass(frozen=True)
class Selection:
    recorded: tuple[Backend, ...]
    levels: Mapping[str, int]  # of the backends that are shown
    by_level_option: bool = False  # lowest level first, and say what was left out
    named: frozenset[str] = frozenset()  # in --backends, and not by way of "all"

    @classmethod
    def parse(cls, backends: str | None = None, backend_level: str | None = None) -> Selection:
        levels = {each.name: each.level for each in BACKENDS}
        if backends is not None:
            levels = _apply(backends, "--backends", levels)
        recorded = tuple(BY_NAME[name] for name in levels)
        named = frozenset(dict(_items(backends, "--backends")) if backends else ())
        if backend_level is not None:
            levels = _apply(backend_level, "--backend-level", levels)
        return cls(recorded, levels, backend_level is not None, named)


def _apply(text: str, option: str, defaults: dict[str, int]) -> dict[str, int]:
    items = dict(_items(text, option))
    levels = {}
    for name, default in defaults.items():
        if name in items or "all" in items:
            level = items[name] if name in items else items["all"]
            levels[name] = default if level is None else level
    return levels


def _items(text: str, option: str) -> Iterator[tuple[str, int | None]]:
    for item in text.split(","):
        spelling, colon, level = (part.strip() for part in item.partition(":"))
        name = "all" if spelling.lower() == "all" else _SPELLINGS.get(spelling.lower())
        if name is None:
            close = difflib.get_close_matches(spelling.lower(), _SPELLINGS, n=1, cutoff=0.5)
            cure = f"did you mean {_SPELLINGS[close[0]]}?" if close else f"choose from {', '.join(BY_NAME)}"
            raise ThapiError(f"{option}: unknown backend {spelling!r}; {cure}")
        if colon and not (level.isascii() and level.isdigit() and len(level) < 10):
            raise ThapiError(f"{option}: bad level {level!r} for {name}; use a whole number, as in {name}:1")
        yield name, int(level) if colon else None
