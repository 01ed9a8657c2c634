"""A parser for TSDL, the language of CTF 1.8 metadata."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import dataclass, field

DEEPEST = 32

_TOKEN = re.compile(
    r"""(?:\s++|/\*(?s:.)*?\*/|//[^\n]*+|(?!))*+
    ( "(?:[^"\\]|\\(?s:.)|(?!))*+" | \w++ | := | \.\.\. | (?s:.) | \Z )""",
    re.VERBOSE | re.ASCII,
)
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9]\d{0,19})[uUlL]{0,3}", re.ASCII)
_LONGEST_NUMBER = 48  # in tokens, of those that are remembered
_BLOCKS = ("trace", "env", "clock", "stream", "event", "callsite")
_BYTE_ORDERS = {"le": "le", "be": "be", "network": "be", "native": None}


class MetadataError(Exception):
    """The metadata is damaged, or past a limit."""


@dataclass(frozen=True)
class Number:
    size: int  # in bits, as are alignments
    alignment: int
    byte_order: str | None = None  # None for the trace's
    signed: bool = False
    real: bool = False
    text: bool = False
    clock: str | None = None
    labels: tuple[tuple[str, int, int], ...] = ()  # of an enumeration, each with its range
    hexadecimal: bool = False


@dataclass(frozen=True)
class String:
    pass


@dataclass(frozen=True, eq=False)
class Struct:
    members: dict[str, Type]
    alignment: int


@dataclass(frozen=True, eq=False)
class Variant:
    tag: str | None
    options: dict[str, Type]


@dataclass(frozen=True, eq=False)
class Array:
    element: Type
    length: int | str  # or the name of the field that holds it
    alignment: int


Type = Number | String | Struct | Variant | Array


def alignment(type_: Type) -> int:
    return 8 if isinstance(type_, String) else 1 if isinstance(type_, Variant) else type_.alignment


@dataclass
class Block:
    """A top-level declaration, such as ``stream { ... };``."""

    kind: str
    values: dict[str, int | str] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)

    def number(self, name: str, default: int) -> int:
        value = self.values.get(name, default)
        if not isinstance(value, int):
            raise MetadataError(f"{self.kind}'s {name} is {value!r}, not a number")
        return value


class Parser:
    """Keeps the named types from one call of ``parse`` to the next."""

    def __init__(self) -> None:
        self._named: ChainMap[str, Type] = ChainMap()
        self._tokens: list[str] = []
        self._numbers: dict[tuple[str, ...], Number] = {}  # by their tokens

    def parse(self, text: str) -> list[Block]:
        self._tokens = [token for token in reversed(_TOKEN.findall(text)) if token]
        blocks = []
        while self._tokens:
            if self._peek() in _BLOCKS:
                blocks.append(self._block(self._next()))
            elif not self._declaration():
                self._type()
            self._expect(";")
        return blocks

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[-1 - ahead] if ahead < len(self._tokens) else ""

    def _next(self) -> str:
        if not self._tokens:
            raise MetadataError("it ends in the middle of a declaration")
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._next())

    def _expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise MetadataError(f"it has {found[:40]!r} where {token!r} belongs")

    def _name(self) -> str:
        if not (token := self._next()).isidentifier():
            raise MetadataError(f"it has {token[:40]!r} where a name belongs")
        return token

    def _path(self) -> str:
        parts = [self._name()]
        while self._accept("."):
            parts.append(self._name())
        return ".".join(parts)

    def _value(self) -> int | str:
        if self._peek().startswith('"'):
            return self._next()[1:-1]
        return self._path() if self._peek().isidentifier() else self._integer()

    def _integer(self) -> int:
        sign = -1 if self._accept("-") else 1
        self._accept("+")
        if not (found := _NUMBER.fullmatch(token := self._next())):
            raise MetadataError(f"it has {token[:40]!r} where a number belongs")
        return sign * int(found[1], 16 if "x" in found[1].lower() else 8 if found[1][0] == "0" else 10)

    def _enter(self) -> None:
        self._expect("{")
        self._named = self._named.new_child()
        if len(self._named.maps) > DEEPEST + 1:
            raise MetadataError(f"it nests more than {DEEPEST} deep")

    def _leave(self) -> bool:
        if left := self._accept("}"):
            self._named = self._named.parents
        return left

    def _block(self, kind: str) -> Block:
        block = Block(kind)
        self._enter()
        while not self._leave():
            if not self._declaration():
                name = self._path()
                if self._accept(":="):
                    block.types[name] = self._type()
                else:
                    self._expect("=")
                    block.values[name] = self._value()
            self._expect(";")
        return block

    def _declaration(self) -> bool:
        if self._accept("typealias"):
            type_ = self._type()
            self._expect(":=")
            self._named[self._words(spare=0)] = type_
        elif self._accept("typedef"):
            self._named.update(self._declarators(self._type(spare=1)))
        else:
            return False
        return True

    def _words(self, spare: int) -> str:
        """A name such as ``unsigned long``. ``spare`` words at the end belong to what follows."""
        words = [self._name()]
        while self._peek().isidentifier() and self._peek(spare).isidentifier():
            words.append(self._next())
        return " ".join(words)

    def _look_up(self, name: str) -> Type:
        if name not in self._named:
            raise MetadataError(f"it uses the type {name[:40]!r} without declaring it")
        return self._named[name]

    def _type(self, spare: int = 0) -> Type:
        if self._peek() in ("integer", "floating_point"):
            return self._number()
        if self._accept("string"):
            if self._peek() == "{":
                self._block("string")
            return String()
        if self._peek() not in ("struct", "variant", "enum"):
            return self._look_up(self._words(spare))
        keyword = self._next()
        name = f"{keyword} {self._next()}" if self._peek().isidentifier() else None
        tag = None
        if keyword == "variant" and self._accept("<"):
            tag = self._path()
            self._expect(">")
        if name and self._peek() not in ("{", ":"):
            known = self._look_up(name)
            return Variant(tag or known.tag, known.options) if isinstance(known, Variant) else known
        type_: Type
        if keyword == "variant":
            type_ = Variant(tag, self._members())
        else:
            type_ = self._struct() if keyword == "struct" else self._enumeration()
        if name:
            self._named[name] = type_
        return type_

    def _number(self) -> Number:
        """LTTng spells out the same few for every field, and they are most of the text."""
        ahead = self._tokens[:-_LONGEST_NUMBER:-1]
        own = tuple(ahead[: ahead.index("}") + 1]) if "}" in ahead else ()
        if own in self._numbers and len(self._named.maps) <= DEEPEST:
            del self._tokens[-len(own) :]
            return self._numbers[own]
        number = _number(self._block(self._next()))
        if own and ":=" not in own and "typedef" not in own:  # which would depend on the named types
            self._numbers[own] = number
        return number

    def _struct(self) -> Struct:
        members = self._members()
        least = 1
        if self._peek() == "align" and self._peek(1) == "(":
            del self._tokens[-2:]
            least = _checked_alignment(self._integer())
            self._expect(")")
        return Struct(members, max([least, *map(alignment, members.values())]))

    def _members(self) -> dict[str, Type]:
        members: dict[str, Type] = {}
        self._enter()
        while not self._leave():
            if not self._declaration():
                type_ = self._type(spare=1)
                for name, declared in self._declarators(type_) if self._peek() != ";" else ():
                    if name in members:
                        raise MetadataError(f"it declares the field {name[:40]!r} twice")
                    members[name] = declared
            self._expect(";")
        return members

    def _declarators(self, base: Type) -> list[tuple[str, Type]]:
        declared: list[tuple[str, Type]] = []
        while not declared or self._accept(","):
            name, lengths = self._name(), []
            while self._accept("["):
                lengths.append(self._path() if self._peek().isidentifier() else self._integer())
                self._expect("]")
            type_ = base
            for length in reversed(lengths):
                if isinstance(length, int) and not 0 <= length < 2**32:
                    raise MetadataError(f"it has an array of {length} elements")
                type_ = Array(type_, length, alignment(type_))
            declared.append((name, type_))
        return declared

    def _enumeration(self) -> Number:
        if self._accept(":"):
            base = self._number() if self._peek() == "integer" else self._look_up(self._words(0))
        else:
            base = self._look_up("int")
        if not isinstance(base, Number) or base.real:
            raise MetadataError("it has an enumeration of something other than integers")
        labels, last = [], -1
        self._enter()
        while not self._leave():
            label = self._next().strip('"')
            first = last = self._integer() if self._accept("=") else last + 1
            if self._accept("..."):
                last = self._integer()
            labels.append((label, first, last))
            if self._peek() != "}":
                self._expect(",")
        return Number(base.size, base.alignment, base.byte_order, base.signed, labels=tuple(labels))


def _checked_alignment(bits: int) -> int:
    if not 0 < bits < 2**24 or bits & (bits - 1):
        raise MetadataError(f"it has an alignment of {bits} bits")
    return bits


def byte_order(block: Block) -> str | None:
    spelled = str(block.values.get("byte_order", "native"))
    if spelled not in _BYTE_ORDERS:
        raise MetadataError(f"it has the byte order {spelled[:40]!r}")
    return _BYTE_ORDERS[spelled]


def _number(block: Block) -> Number:
    real = block.kind == "floating_point"
    size = block.number("exp_dig", 0) + block.number("mant_dig", 0) if real else block.number("size", 0)
    if not 0 < size <= 64 or (real and size not in (32, 64)):
        raise MetadataError(f"it has a number of {size} bits")
    mapped = str(block.values.get("map", "")).split(".")
    return Number(
        size,
        _checked_alignment(block.number("align", 1 if size % 8 else 8)),
        byte_order(block),
        signed=str(block.values.get("signed", 0)).lower() in ("1", "true"),
        real=real,
        text=size == 8 and str(block.values.get("encoding", "none")).lower() != "none",
        clock=mapped[1] if len(mapped) == 3 else None,
        hexadecimal=str(block.values.get("base")).lower() in ("16", "x", "p", "hex", "hexadecimal"),
    )
