"""What a backend wants from a trace, and the rules that make the native core deliver it."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal, NamedTuple


class Role(IntEnum):
    OTHER = 0
    ENTRY = 1
    EXIT = 2
    CALL = 3
    PATH = 4


class Part(IntEnum):
    """Which part of a field to take. native/core.h explains each."""

    NUMBER = 0
    TEXT = 1
    ELEMENT = 2
    BYTES = 3
    EACH = 4


@dataclass(frozen=True)
class Field:
    """One column of a record. It is null where the event has no such field."""

    name: str
    part: Part = Part.NUMBER
    offset: int = 0
    size: int = 0
    format: Literal["L", "l", "g"] = "L"  # Arrow's letters for u64, i64 and double
    of_entry: bool = False  # a field of the enclosing call's entry, not of the event itself

    def selector(self) -> tuple[str, int, int, int]:
        return self.name, self.part, self.offset, self.size


TIME = Field("", format="l")  # the event's own, which an answer would otherwise not pass on
_SOURCE_TIME = -17  # as in native/core.h


def argument(name: str) -> Field:
    return Field(name, of_entry=True)


def signed(name: str, *, of_entry: bool = False) -> Field:
    return Field(name, format="l", of_entry=of_entry)


def text(name: str, *, of_entry: bool = False) -> Field:
    return Field(name, Part.TEXT, of_entry=of_entry)


def elements(column: str, name: str, count: int, *, of_entry: bool = False) -> dict[str, Field]:
    """The first ``count`` elements of an array, as ``column0``, ``column1``..."""
    return {f"{column}{i}": Field(name, Part.ELEMENT, i, of_entry=of_entry) for i in range(count)}


@dataclass(frozen=True, eq=False)
class Record:
    """A table with a row for each event whose name matches one of the glob patterns.

    Ahead of ``columns``, each row has the event's ``order`` in the trace, its ``time``, ``pid``, ``tid``
    and ``path``, and the ``call``, ``function`` and ``call_start`` of the innermost open call on that thread.
    An entry and an exit are inside their own call. Under ``-m timing`` calls are written when they end:
    a record that ``needs_call`` is then held back until its call comes, and others have none.

    ``details`` are more columns, which a reader that is told so may leave null.

    With ``answers``, the first column of both records is an id that is unique within a process. Each row
    then waits for the answer with its id, whichever comes first, and gains that one's other columns.
    They are null if the id is zero or no answer comes. The table of ``answers`` gets what is left over.

    ``parts`` is a third record with such an id. Each of its rows has the ``tid``, ``path`` and call of the
    earlier row that awaits an answer with that id. If there is none it has no path and no call, and its
    ``tid`` is its ``pid``. A row that had parts and gets no answer has ``in_parts`` in the answer's first
    column.
    """

    events: Sequence[str]
    columns: Mapping[str, Field]
    needs_call: bool = False
    details: Mapping[str, Field] = field(default_factory=dict)
    answers: Record | None = None
    parts: Record | None = None
    in_parts: int = 0
    renamed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by event, a column's field


@dataclass(frozen=True)
class Request:
    """The ``_entry`` and ``_exit`` events of ``providers`` pair into calls. A ``_call`` event is one."""

    providers: Sequence[str] = ()
    result_field: str | None = None
    records: Sequence[Record] = ()
    # An event and its field, whose latest value on a thread is the ``path`` of its calls and records.
    region_event: tuple[str, str] | None = None


class Function(NamedTuple):
    request: int
    name: str


@dataclass
class _Rule:
    role: Role = Role.OTHER
    function: int = 0
    kept: int = 0
    selected: list[Field] = field(default_factory=list)
    outputs: list[tuple[int, bool, tuple[int, ...]]] = field(default_factory=list)

    def source(self, wanted: Field, saved: list[Field]) -> int:
        if wanted is TIME:
            return _SOURCE_TIME
        if wanted.of_entry:
            return -1 - saved.index(wanted)
        if wanted not in self.selected:
            self.selected.append(wanted)
        return self.selected.index(wanted)


class Plan:
    """The requests, worked out for the events that one trace declares."""

    def __init__(self, requests: Sequence[Request], event_names: Iterable[str], details: bool = True) -> None:
        self._details = details
        self.functions: list[Function] = []
        self.records: list[Record] = []
        self._rules: dict[str, _Rule] = defaultdict(_Rule)
        self._has_whole_calls = False
        names = sorted(event_names)
        saved = [_entry_fields(request) for request in requests]
        for position, request in enumerate(requests):
            self._pair(position, request, saved[position], names)
        for position, request in enumerate(requests):
            for record in sorted(request.records, key=lambda record: record.answers is not None):
                self._collect(record, saved[position], names)

    def _pair(self, position: int, request: Request, saved: list[Field], names: list[str]) -> None:
        if request.region_event:
            self._rules[request.region_event[0]] = _Rule(Role.PATH, 0, 1, [Field(request.region_event[1])])
        numbers: dict[str, int] = {}
        for event in names:
            provider, _, rest = event.partition(":")
            function, _, suffix = rest.rpartition("_")
            if provider not in request.providers or suffix not in ("entry", "exit", "call"):
                continue
            if function not in numbers:
                numbers[function] = len(self.functions)
                self.functions.append(Function(position, function))
            if suffix == "entry":
                role, kept = Role.ENTRY, list(saved)
            else:
                role, kept = Role.EXIT, [signed(request.result_field)] if request.result_field else []
            if suffix == "call":
                role, kept, self._has_whole_calls = Role.CALL, [Field("start"), *kept], True
            self._rules[event] = _Rule(role, numbers[function], len(kept), kept)

    def _collect(self, record: Record, saved: list[Field], names: list[str]) -> None:
        pattern = re.compile("|".join(map(fnmatch.translate, record.events)))
        for event in filter(pattern.match, names):
            rule = self._rules[event]
            columns: Iterable[Field] = self._own_columns(record).values()
            if (fields := record.renamed.get(event)) is not None:
                columns = (replace(each, name=fields.get(each.name, "(absent)")) for each in columns)
            sources = tuple(rule.source(column, saved) for column in columns)
            rule.outputs.append((len(self.records), record.needs_call and self._has_whole_calls, sources))
        self.records.append(record)

    def _own_columns(self, record: Record) -> dict[str, Field]:
        return {**record.columns, **(record.details if self._details else {})}

    def columns(self, record: Record) -> dict[str, Field]:
        """Those that the core fills, after the ones that every record has."""
        answered = list(self._own_columns(record.answers).items())[1:] if record.answers else []
        return self._own_columns(record) | dict(answered)

    def selected(self, event: str) -> list[Field] | None:
        """None for an event that is only counted."""
        return self._rules[event].selected if event in self._rules else None

    def struct_fields(self) -> dict[str, set[str]]:
        """By event, the fields that are read as bytes."""
        return {
            event: names
            for event, rule in self._rules.items()
            if (names := {each.name for each in rule.selected if each.part == Part.BYTES})
        }

    def native_tables(self) -> tuple[object, ...]:
        return tuple(
            (
                tuple((name, column.format) for name, column in self.columns(record).items()),
                self.records.index(record.answers) if record.answers else -1,
                self.records.index(record.parts) if record.parts else -1,
                record.in_parts,
            )
            for record in self.records
        )

    def native_rules(self) -> tuple[object, ...]:
        return tuple(
            (event, r.role, r.function, r.kept, tuple(f.selector() for f in r.selected), tuple(r.outputs))
            for event, r in self._rules.items()
        )


def _entry_fields(request: Request) -> list[Field]:
    columns = (each for record in request.records for each in {**record.columns, **record.details}.values())
    return list(dict.fromkeys(column for column in columns if column.of_entry))
