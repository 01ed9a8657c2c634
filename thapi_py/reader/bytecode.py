"""Compiles TSDL types to the instructions of the direct decoder. native/machine.h defines each."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from enum import IntEnum

from thapi_py.base import extensions
from thapi_py.base.extensions import Take
from thapi_py.reader import tsdl
from thapi_py.reader.plan import Field, Part
from thapi_py.reader.tsdl import Array, MetadataError, Number, String, Struct, Type, Variant

REGISTERS = 1024
LONGEST_PROGRAM = 20_000  # fields, with every named type written out

_SIZE, _SIGNED, _BIG_ENDIAN = 0xFF, 0x100, 0x200  # the bits of a number's shape


class Unsupported(Exception):
    """Valid CTF that is left to babeltrace2."""


class Op(IntEnum):
    END = 0
    BLOCK = 1
    LOAD = 2
    CLOCK = 3
    STRING = 4
    SET = 5
    ARRAY = 6
    BRANCH = 7
    JUMP = 8
    FAIL = 9
    LOOP = 10
    REPEAT = 11
    LOAD_SIMPLE = 12
    LOAD_SIMPLE_SIGNED = 13
    CLOCK_SIMPLE = 14
    SHOW = 15
    NOTE = 16


@dataclass(eq=False)
class Instruction:
    op: Op
    register: int = 0
    shape: int = 0
    a: int = 0
    b: int = 0
    target: Instruction | None = None  # stands for its own position, in ``c``
    c: int = 0
    loads: list[Instruction] = field(default_factory=list)  # that follow a BLOCK


@dataclass
class Place:
    """A field that has been passed. A number is loaded only once something asks for it."""

    type: Type
    block: Instruction | None = None
    offset: int = 0
    register: int | None = None


def _plain(name: str) -> str:
    return name.removeprefix("_")


def _quickest(block: Instruction) -> list[Instruction]:
    """The block's loads, in their simple forms if all have one. A later load into a register wins."""
    loads = block.loads
    simple = all(each.a % 8 == 0 and not each.shape & _BIG_ENDIAN for each in loads)
    registers = [None if each.op == Op.CLOCK else each.register for each in loads]
    if block.a < 8 or not simple or len(set(registers)) < len(loads):
        return loads

    def simplified(load: Instruction) -> Instruction:
        op = Op.LOAD_SIMPLE_SIGNED if load.shape & _SIGNED else Op.LOAD_SIMPLE
        op = Op.CLOCK_SIMPLE if load.op == Op.CLOCK else op
        return Instruction(op, load.register, a=load.a // 8, b=64 - (load.shape & _SIZE))

    return sorted(map(simplified, loads), key=lambda each: each.op)


class Compiler:
    """One program. Fields that lie at fixed distances share a BLOCK, and so one bounds check."""

    widest_unaligned = 57  # bits, that one load of 8 bytes is sure to hold

    def __init__(self, byte_order: str, first_free_register: int) -> None:
        self.clocks: set[str] = set()
        self._byte_order = byte_order
        self._free = first_free_register
        self._code: list[Instruction] = []
        self._block: Instruction | None = None
        self._open_structs: list[dict[str, Place]] = []
        self._top: dict[str, Place] = {}
        self._everywhere: dict[str, int] = {}
        self._clock_names: tuple[str, ...] = ()
        self.fields = 0

    def scope(
        self, type_: Type | None, loads: dict[str, int] | None = None, clocks: tuple[str, ...] = ()
    ) -> None:
        """Appends a header, context or payload. Numbers named in ``loads`` go to those registers, at any
        depth, and those named in ``clocks`` update the clock whether or not they are mapped to it."""
        if type_ is None:
            return
        if not isinstance(type_, Struct):
            raise MetadataError("it has a header, context or payload that is not a struct")
        self._everywhere, self._clock_names = loads or {}, clocks
        self._top |= self._struct(type_, depth=0)

    def load(self, name: str, register: int) -> None:
        """Has a top-level integer, if there is one of that name, left in that register."""
        place = self._top.get(name)
        if place and isinstance(place.type, Number) and not place.type.real:
            self._load(place, register)

    def extraction(self, wanted: Field) -> extensions.Extraction:
        """Has the program keep the field, and returns where the decoder will find it."""

        def found(take: Take, register: int = 0, shape: int = 0) -> extensions.Extraction:
            return extensions.Extraction(take=take, register=register, shape=shape)

        place = self._top.get(wanted.name)
        type_ = place and place.type
        if place and isinstance(type_, Number) and wanted.part == Part.NUMBER:
            is_single = type_.real and type_.size == 32
            return found(Take.FLOAT if is_single else Take.NUMBER, self._register_of(place))
        if place is None or place.register is None:
            return found(Take.NOTHING)
        element = type_.element if isinstance(type_, Array) else None
        if isinstance(element, Number) and not element.real and element.size % element.alignment == 0:
            is_text = element.text and element.alignment == 8
            takes = {Part.TEXT: Take.TEXT} if is_text else {Part.ELEMENT: Take.ELEMENT, Part.EACH: Take.EACH}
            take = (takes | {Part.BYTES: Take.BYTES}).get(wanted.part, Take.NOTHING)
            return found(take, place.register, self._shape(element))
        is_text = isinstance(type_, String) and wanted.part == Part.TEXT
        return found(Take.TEXT if is_text else Take.NOTHING, place.register)

    def assemble(self) -> bytes:
        code = [each for first in self._code for each in (first, *_quickest(first)) if each.op != Op.END]
        positions, position = {}, 0
        for first in self._code:  # an END in the code is only a label
            positions[first] = position
            position += (first.op != Op.END) + len(first.loads)
        words = array("Q")
        for each in [*code, Instruction(Op.END)]:
            c = positions[each.target] if each.target else each.c
            op = Op.END if each.op == Op.JUMP and c == len(code) else each.op
            words.extend((op, each.register, each.shape, each.a % 2**64, each.b % 2**64, c))
        return words.tobytes()

    def _emit(self, instruction: Instruction) -> Instruction:
        self._code.append(instruction)
        self._block = None
        return instruction

    def _allocate(self, count: int) -> int:
        self._free += count
        if self._free > REGISTERS:
            raise Unsupported("an event has too many arrays and strings")
        return self._free - count

    def _reserve(self, alignment: int, size: int) -> tuple[Instruction, int]:
        if self._block is None or alignment > self._block.a:
            self._block = self._emit(Instruction(Op.BLOCK, a=alignment))
        offset = -(-self._block.b // alignment) * alignment
        self._block.b = offset + size
        return self._block, offset

    def _shape(self, number: Number) -> int:
        if number.size > self.widest_unaligned and number.alignment < 8:
            raise Unsupported("a wide number is not aligned to bytes")
        big_endian = (number.byte_order or self._byte_order) == "be"
        return number.size | number.signed * _SIGNED | big_endian * _BIG_ENDIAN

    def _load(self, place: Place, register: int) -> None:
        assert place.block and isinstance(place.type, Number)
        place.block.loads.append(Instruction(Op.LOAD, register, self._shape(place.type), place.offset))
        place.register = register

    def _register_of(self, place: Place) -> int:
        if place.register is None:
            self._load(place, self._allocate(1))
        assert place.register is not None
        return place.register

    def _referenced(self, path: str) -> tuple[Number, int]:
        name = _plain(path.removeprefix("event.fields."))
        scopes = self._open_structs[:1] if path.startswith("event.fields.") else self._open_structs[::-1]
        place = next((scope[name] for scope in scopes if name in scope), None)
        if place is None:
            raise Unsupported(f"{path[:40]} is in another scope than the field that refers to it")
        if not isinstance(place.type, Number) or place.type.real:
            raise MetadataError(f"it takes a length or a tag from {path[:40]}, which is not an integer")
        return place.type, self._register_of(place)

    def _field(self, name: str, type_: Type, depth: int) -> Place:
        self.fields += 1
        if depth > tsdl.DEEPEST:
            raise MetadataError(f"it nests more than {tsdl.DEEPEST} deep")
        if self.fields > LONGEST_PROGRAM:
            raise MetadataError(f"it has an event of more than {LONGEST_PROGRAM:,} fields")
        place = Place(type_)
        match type_:
            case Number():
                self._number(name, place, type_)
            case String():
                place.register = self._emit(Instruction(Op.STRING, self._allocate(2))).register
            case Struct():
                self._struct(type_, depth)
            case Variant():
                self._variant(type_, depth)
            case Array():
                place.register = self._array(type_, depth)
        return place

    def _number(self, name: str, place: Place, number: Number) -> None:
        place.block, place.offset = self._reserve(number.alignment, number.size)
        if name in self._everywhere:
            self._load(place, self._everywhere[name])
        if (number.clock or name in self._clock_names) and name != "timestamp_end":
            self.clocks.add(number.clock or "")
            place.block.loads.append(Instruction(Op.CLOCK, 0, self._shape(number) & ~_SIGNED, place.offset))

    def _struct(self, struct: Struct, depth: int) -> dict[str, Place]:
        self._reserve(struct.alignment, 0)
        self._open_structs.append(places := {})
        for name, type_ in struct.members.items():
            places[_plain(name)] = self._member(_plain(name), type_, depth + 1)
        return self._open_structs.pop()

    def _member(self, name: str, type_: Type, depth: int) -> Place:
        return self._field(name, type_, depth)

    def _element(self, type_: Type, depth: int) -> None:
        self._field("", type_, depth)

    @staticmethod
    def _is_flat(array_: Array) -> bool:
        element = array_.element
        return isinstance(element, Number) and element.size % element.alignment == 0 and not element.clock

    def _variant(self, variant: Variant, depth: int) -> None:
        if variant.tag is None:
            raise MetadataError("it has a variant with no tag")
        tag, register = self._referenced(variant.tag)
        starts = {_plain(name): Instruction(Op.END) for name in variant.options}
        self.fields += len(tag.labels)
        for label, first, last in tag.labels:
            if _plain(label) in starts and first <= last:
                self._emit(
                    Instruction(Op.BRANCH, register, a=first, b=last - first, target=starts[_plain(label)])
                )
        self._emit(Instruction(Op.FAIL))
        end = Instruction(Op.END)
        for name, type_ in variant.options.items():
            self._emit(starts[_plain(name)])
            self._field(_plain(name), type_, depth + 1)
            self._emit(Instruction(Op.JUMP, target=end))
        self._emit(end)

    def _array(self, array_: Array, depth: int) -> int | None:
        """Returns the registers with its start and its length, if its elements are numbers."""
        register = self._allocate(2)
        if isinstance(array_.length, int):
            count = self._emit(Instruction(Op.SET, register + 1, a=array_.length)).register
        else:
            count = self._referenced(array_.length)[1]
        element = array_.element
        if isinstance(element, Number) and self._is_flat(array_):
            self._emit(Instruction(Op.ARRAY, register, a=element.alignment, b=element.size, c=count))
            return register
        self._reserve(array_.alignment, 0)
        body, end = Instruction(Op.END), Instruction(Op.END)
        self._emit(Instruction(Op.LOOP, register, a=count, target=end))
        self._emit(body)
        self._element(element, depth + 1)
        self._emit(Instruction(Op.REPEAT, register, target=body))
        self._emit(end)
        return None
