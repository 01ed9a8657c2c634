"""Names for the codes in our own events for device commands (tracepoints/runtime/command.h)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from thapi_py.base.extensions import Kind
from thapi_py.reader.formats import Format, Item
from thapi_py.reader.lines import EventFormat
from thapi_py.reader.tsdl import Number, Type
from thapi_py.registry import COMMAND_KINDS, MEMORY_KINDS, NAME_BY_NUMBER, TIMER_NAMES


def _enumeration(names: Iterable[tuple[int, str | None]]) -> Format:
    return Format(Kind.ENUM, items=tuple(Item(number, number, name or "none") for number, name in names))


_FORMATS = {
    "name_id": Format(Kind.NAME, open=", name: "),
    "backend": _enumeration(NAME_BY_NUMBER.items()),
    "kind": _enumeration(enumerate(COMMAND_KINDS)),
    "outcome": _enumeration(enumerate(("timed", "not_timed", "failed", "in_parts"))),
    "timer": _enumeration(enumerate(TIMER_NAMES)),
    "bytes": _enumeration([(2**64 - 1, "unknown")]),
    **dict.fromkeys(("source", "destination"), _enumeration(enumerate(MEMORY_KINDS))),
}


@dataclass(frozen=True)
class CommandFormat(EventFormat):
    def format(self, field: str, declared: Type) -> Format | None:
        return _FORMATS.get(field) if isinstance(declared, Number) else None
