"""Lets a backend say which events and fields it wants, and turns that into rules for the native reader."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from thapi_py.base import extensions
from thapi_py.base.extensions import Part as Part  # a Field has one
from thapi_py.base.extensions import Role


@dataclass(frozen=True)
class Field:
    """One column of a record. It is null where the event has no such field."""

    name: str
    part: Part = Part.NUMBER
    offset: int = 0
    size: int = 0
    format: Literal["L", "l", "g"] = "L"  # Arrow's letters for u64, i64 and double
    of_entry: bool = False  # a field of the enclosing call's entry, not of the event itself
    of_header: bool = False  # a column that every record has. An answer can thus give its own to its row

    @functools.cached_property
    def selector(self) -> extensions.Selector:
        return extensions.Selector(field=self.name, part=self.part, offset=self.offset, size=self.size)


TIME = Field("time", format="l", of_header=True)
POLLS_FIELDS = ("start", "end", "count", "total", "min", "max", "gap", "gap_end")  # of a ``_polls`` event


def argument(name: str) -> Field:
    return Field(name, of_entry=True)


def signed(name: str, *, of_entry: bool = False) -> Field:
    return Field(name, format="l", of_entry=of_entry)


def text(name: str, *, of_entry: bool = False) -> Field:
    return Field(name, Part.TEXT, of_entry=of_entry)


def elements(column: str, name: str, count: int, *, of_entry: bool = False) -> dict[str, Field]:
    """The first ``count`` elements of an array, as ``column0``, ``column1``..."""
    return {f"{column}{i}": Field(name, Part.ELEMENT, i, of_entry=of_entry) for i in range(count)}


@dataclass(frozen=True)
class Sums:
    """Lets a reader that is told so give only the first of a batch's rows that are alike, with their sums.

    A measure is a column, or one less another, as signed numbers. The row gains ``count``, and each measure's
    ``NAME_total``, ``NAME_min`` and ``NAME_max``.

    Rows that are alike may differ in the measures' columns, in the ``varying`` ones, and in ``order``,
    ``time``, ``call`` and ``call_start``. But they have the same nulls, their first column is zero in all or
    none, and each measure is negative in all or none. No row of ``divider`` has an ``order`` between theirs.
    """

    measures: Mapping[str, tuple[str, str | None]]
    varying: Sequence[str] = ()
    divider: Record | None = None


@dataclass(frozen=True, eq=False)
class Record:
    """A table with a row for each event whose name matches one of the glob patterns.

    Ahead of ``columns``, each row has the event's ``order`` in the trace, its ``time``, ``pid``, ``tid``
    and ``path``, and the ``call``, ``function``, ``call_start`` and ``stack`` of the thread's innermost open
    call. An entry and an exit are inside their own call. Under ``-m timing`` calls are written when they
    end: a record that ``needs_call`` is then held back until its call comes, and others have none.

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
    sums: Sums | None = None
    renamed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by event, a column's field


@dataclass(frozen=True)
class Request:
    """The ``_entry`` and ``_exit`` events of ``providers`` pair into calls.

    A ``_call`` event is one call, and a ``_polls`` event several.
    """

    providers: Sequence[str] = ()
    result_field: str | None = None
    records: Sequence[Record] = ()
    roles: Mapping[str, tuple[Role, str]] = field(default_factory=dict)  # other events', with their field
    stack_field: str | None = None  # of a call's first event: a list that has the id of its stack, if any
    uncovered: str = ""  # a regular expression for the functions whose time is left out of the coverage
    attending: str = ""  # and one for those that end a process's absence, which gives a row of ``returns``


class Function(NamedTuple):
    request: int
    name: str


@dataclass
class _Rule:
    role: Role = Role.OTHER
    function: int = 0
    kept: int = 0
    selected: list[Field] = field(default_factory=list)
    outputs: list[extensions.Output] = field(default_factory=list)
    stack: int | None = None
    covers: bool = False
    attends: bool = False

    def source(self, wanted: Field, saved: list[Field]) -> int:
        if wanted.of_header:
            return extensions.SOURCE_HEADER - extensions.HEADER.index(wanted.name)
        if wanted.of_entry:
            return -1 - saved.index(wanted)
        if wanted not in self.selected:
            self.selected.append(wanted)
        return self.selected.index(wanted)

    def native(self, event: str) -> extensions.Rule:
        return extensions.Rule(
            event=event,
            role=self.role,
            function=self.function,
            kept=self.kept,
            stack=self.stack,
            covers=self.covers,
            attends=self.attends,
            selectors=tuple([each.selector for each in self.selected]),
            outputs=tuple(self.outputs),
        )


class Plan:
    """Applies the requests to the events that one trace declares, giving a rule for each."""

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
        for event, (role, name) in request.roles.items():
            self._rules[event] = _Rule(role, 0, 1, [Field(name)])
        uncovered, attending = re.compile(request.uncovered), re.compile(request.attending)
        numbers: dict[str, int] = {}
        start, result = Field("start"), [signed(request.result_field)] if request.result_field else []
        for event in names if request.providers else ():
            provider, _, rest = event.partition(":")
            function, _, suffix = rest.rpartition("_")
            if provider not in request.providers or suffix not in ("entry", "exit", "call", "polls"):
                continue
            if function not in numbers:
                numbers[function] = len(self.functions)
                self.functions.append(Function(position, function))
            if suffix == "entry":
                role, kept = Role.ENTRY, list(saved)
            else:
                role, kept = Role.EXIT, list(result)
            if suffix == "call":
                role, kept, self._has_whole_calls = Role.CALL, [start, *kept], True
            elif suffix == "polls":
                role, kept = Role.POLLS, [*map(Field, POLLS_FIELDS), *kept]
            rule = self._rules[event] = _Rule(role, numbers[function], len(kept), kept)
            rule.covers = not uncovered.fullmatch(function)
            rule.attends = bool(attending.fullmatch(function))
            if request.stack_field and role != Role.EXIT:
                rule.stack = rule.source(Field(request.stack_field, Part.ELEMENT), saved)

    def _collect(self, record: Record, saved: list[Field], names: list[str]) -> None:
        for event in _matching(record.events, names):
            rule = self._rules[event]
            columns: Iterable[Field] = self._own_columns(record).values()
            if (fields := record.renamed.get(event)) is not None:
                columns = (replace(each, name=fields.get(each.name, "(absent)")) for each in columns)
            sources = tuple(rule.source(column, saved) for column in columns)
            waits = record.needs_call and self._has_whole_calls
            rule.outputs.append(
                extensions.Output(table=len(self.records), waits_for_call=waits, sources=sources)
            )
        self.records.append(record)

    def _own_columns(self, record: Record) -> dict[str, Field]:
        return {**record.columns, **(record.details if self._details else {})}

    def columns(self, record: Record) -> dict[str, Field]:
        """Returns the columns that the reader fills, after those that every record has."""
        answered = list(self._own_columns(record.answers).items())[1:] if record.answers else []
        return self._own_columns(record) | dict(answered)

    def selected(self, event: str) -> list[Field] | None:
        """Returns the fields to read from the event, or None if it is only counted."""
        return self._rules[event].selected if event in self._rules else None

    def struct_fields(self) -> dict[str, set[str]]:
        """Returns, for each event, the names of the fields that are read as bytes."""
        return {
            event: names
            for event, rule in self._rules.items()
            if (names := {each.name for each in rule.selected if each.part == Part.BYTES})
        }

    def native(
        self,
        *,
        first_call: int = 0,
        clock_offset: int = 0,
        totals_only: bool = False,
        sums_records: bool = False,
    ) -> extensions.Settings:
        """Returns the plan in the form that the native readers take."""
        return extensions.Settings(
            tables=tuple(self._native_table(each, sums_records) for each in self.records),
            rules=tuple(rule.native(event) for event, rule in self._rules.items()),
            first_call=first_call,
            clock_offset=clock_offset % 2**64,
            totals_only=totals_only,
        )

    def _native_table(self, record: Record, is_summed: bool) -> extensions.Table:
        columns = self.columns(record).items()
        return extensions.Table(
            columns=tuple(extensions.Column(name=name, format=each.format) for name, each in columns),
            answers=self.records.index(record.answers) if record.answers else None,
            parts=self.records.index(record.parts) if record.parts else None,
            in_parts=record.in_parts,
            sums=self._native_sums(record, record.sums) if is_summed and record.sums else None,
        )

    def _native_sums(self, record: Record, sums: Sums) -> extensions.Sums:
        names = [*extensions.HEADER, *self.columns(record)]
        measured = (column for pair in sums.measures.values() for column in pair)
        varying = {"order", "time", "call", "call_start", *sums.varying, *measured}
        return extensions.Sums(
            keys=tuple(index for index, name in enumerate(names) if name not in varying),
            measures=tuple(
                extensions.Measure(
                    column=names.index(column),
                    less=names.index(less) if less else None,
                    total=f"{name}_total",
                    min=f"{name}_min",
                    max=f"{name}_max",
                )
                for name, (column, less) in sums.measures.items()
            ),
            divider=self.records.index(sums.divider) if sums.divider else None,
        )


def _matching(patterns: Sequence[str], names: list[str]) -> Iterable[str]:
    """Most patterns are plain names, which are not worth compiling."""
    if any(letter in each for each in patterns for letter in "*?["):
        return filter(re.compile("|".join(map(fnmatch.translate, patterns))).match, names)
    return filter(frozenset(patterns).__contains__, names)


def _entry_fields(request: Request) -> list[Field]:
    columns = (each for record in request.records for each in {**record.columns, **record.details}.values())
    return list(dict.fromkeys(column for column in columns if column.of_entry))
