"""Compiles an event class to a program that also writes the event's line."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

from thapi_py.base.extensions import Kind
from thapi_py.base.names import printable
from thapi_py.reader.bytecode import REGISTERS, Compiler, Instruction, Op, Place
from thapi_py.reader.formats import Format, Formats, Item
from thapi_py.reader.tsdl import Array, Number, String, Struct, Type, Variant


class FilterRole(IntEnum):
    """What an event means to native/listing/event_filter.c, and the fields that it reads."""

    PLAIN = 0
    CALL = 1
    OF_CALL = 2  # goes with its thread's last call
    NAME = 3  # id, text
    PATH = 4  # id, the parent's id, the name's id
    IN_REGION = 5  # the path's id
    OPENING = 6  # id, backend, the id of a region's name
    CLOSING = 7  # id
    PART = 8  # the id of an opening, which it does not close; backend


@dataclass(frozen=True)
class EventFormat:
    """How the events of one class are listed. This base class uses only what the trace declares."""

    is_chosen: bool = True
    role: FilterRole = FilterRole.PLAIN
    role_fields: tuple[str, ...] = ()
    is_terse: bool = False  # no braces, no padding of addresses, and no spaces inside brackets
    key_field: str = ""  # selects within a CHOICE

    def hides(self, field: str) -> bool:
        return field.startswith("_") and field.endswith("_length")

    def format(self, field: str, declared: Type) -> Format | None:
        """Returns a payload field's format, or None to use the one that its declaration implies."""
        return None

    def address(self, size: int) -> Format:
        return Format(Kind.HEX if self.is_terse else Kind.POINTER, size)

    def list_of(self, element: Format, kind: Kind = Kind.LIST) -> Format:
        is_tight = self.is_terse or element.kind in (Kind.DECIMAL, Kind.REAL)
        return Format(kind, open="[" if is_tight else "[ ", close="]" if is_tight else " ]", inner=element)

    def number(self, number: Number) -> Format:
        size = -(-number.size // 8)
        if number.real:
            return Format(Kind.REAL, size)
        if number.labels:
            ranges = (Item(first, last, printable(label)) for label, first, last in number.labels)
            return Format(Kind.ENUM, 8, number.signed, items=tuple(ranges))
        return self.address(size) if number.hexadecimal else Format(Kind.DECIMAL, size, number.signed)


def holds_bytes(type_: Type) -> bool:
    element = type_.element if isinstance(type_, Array) else None
    return isinstance(element, Number) and element.size == element.alignment == 8


class LineCompiler(Compiler):
    """Text is written between the instructions that decode, so that it follows variants and loops."""

    widest_unaligned = 64

    def __init__(
        self, byte_order: str, first_free_register: int, formats: Formats, event_format: EventFormat
    ) -> None:
        super().__init__(byte_order, first_free_register)
        self._formats, self._event_format = formats, event_format
        self._note = self._emit(Instruction(Op.NOTE, event_format.role, event_format.is_chosen))
        self._choices: list[Instruction] = []
        self._silent = 0
        self._in_payload = False

    def line(self, host: str | None, name: str, contexts: list[Type | None], payload: Type | None) -> None:
        self._write(f" - {printable(host)} - " if host else " - ")
        present = [each for each in contexts if each is not None and getattr(each, "members", True)]
        for context in present:
            self.scope(context)
        if present:
            self._write(" - ", Kind.CLOSE)
        self._write(f"{printable(name)}: {'' if self._event_format.is_terse else '{ '}")
        self._in_payload = True
        self.scope(payload)
        self._write("\n" if self._event_format.is_terse else " }\n", Kind.CLOSE)

        for choice in self._choices:
            choice.c = self._integer(self._event_format.key_field)
        registers = [self._integer(each) for each in self._event_format.role_fields]
        if self._event_format.role == FilterRole.NAME:
            registers[1] = self._text(self._event_format.role_fields[1])
        self._note.a, self._note.b, self._note.c = [*registers, REGISTERS, REGISTERS, REGISTERS][:3]

    def _integer(self, name: str) -> int:
        """Returns the field's register. An absent field gets the one past the last, which is always zero."""
        place = self._top.get(name)
        return self._register_of(place) if place and isinstance(place.type, Number) else REGISTERS

    def _text(self, name: str) -> int:
        place = self._top.get(name)
        is_text = place and (isinstance(place.type, String) or holds_bytes(place.type))
        return place.register if place and is_text and place.register is not None else REGISTERS

    def _write(self, text: str, kind: Kind = Kind.LITERAL) -> None:
        if not self._silent:
            self._emit(Instruction(Op.SHOW, a=self._formats.literal(kind, text)))

    def _show(self, format_: Format, register: int = 0, shape: int = 0, is_span: bool = False) -> None:
        if not self._silent:
            shown = self._emit(Instruction(Op.SHOW, register, shape, self._formats.number(format_), is_span))
            if format_.kind == Kind.CHOICE:
                self._choices.append(shown)

    def _member(self, name: str, type_: Type, depth: int) -> Place:
        is_hidden = self._event_format.hides(name)
        self._silent += is_hidden
        self._write(f"{name}: ")
        place = super()._member(name, type_, depth)
        self._write(", ")
        self._silent -= is_hidden
        return place

    def _element(self, type_: Type, depth: int) -> None:
        super()._element(type_, depth)
        self._write(", ")

    def _field(self, name: str, type_: Type, depth: int) -> Place:
        is_loop = isinstance(type_, Array) and not self._is_flat(type_)
        brackets = "{}" if isinstance(type_, Struct) else "[]" if is_loop else None
        if brackets:
            self._write(f"{brackets[0]} ")
        place = super()._field(name, type_, depth)
        if brackets:
            self._write(f" {brackets[1]}", Kind.CLOSE)
        elif not isinstance(type_, Variant) and not self._silent:
            known = self._event_format.format(name, type_) if self._in_payload and depth == 1 else None
            self._value(place, known)
        return place

    def _value(self, place: Place, known: Format | None) -> None:
        type_, event_format = place.type, self._event_format
        if isinstance(type_, Number):
            own = event_format.number(type_)
            if known and known.is_number and not type_.real and known.kind != Kind.REAL:
                own = _resized(known, type_)
            self._show(own, self._register_of(place))
            return
        assert place.register is not None
        element = type_.element if isinstance(type_, Array) else None
        if not isinstance(element, Number):
            self._show(Format(Kind.TEXT), place.register, is_span=True)
        elif holds_bytes(type_) and (known or element.text):
            self._show(known or Format(Kind.TEXT), place.register, is_span=True)
        else:
            own = event_format.list_of(event_format.number(element))
            if known and known.kind in (Kind.LIST, Kind.PROPERTIES) and known.inner and known.inner.is_number:
                own = replace(known, inner=_resized(known.inner, element))
            self._show(own, place.register, self._shape(element), is_span=True)


def _resized(known: Format, recorded: Number) -> Format:
    """Returns ``known`` with the width and sign that the trace declares."""
    size = -(-recorded.size // 8)
    items = tuple(Item(each.first % 256**size, each.last % 256**size, each.text) for each in known.items)
    return replace(known, size=size, signed=recorded.signed, items=items)
