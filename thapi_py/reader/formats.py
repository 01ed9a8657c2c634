"""How a value is written in the event listing. native/listing/formats.c does the writing."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    DECIMAL = 0
    POINTER = 1  # 16 hexadecimal digits
    HEX = 2
    REAL = 3
    VERSION = 4  # for each item, its text and the ``last`` bits from bit ``first``
    ENUM = 5  # the text of the first item whose range holds the value, or else the number
    NAME = 6  # a name's id, as a pointer; then ``open`` and its text, if the trace has given that
    FLAGS = 7  # the text of the item for the whole value, or else those of its bits
    LITERAL = 8  # ``open``
    CLOSE = 9  # ``open``, in place of a comma that was just written
    TEXT = 10  # up to the first NUL
    BARE_TEXT = 11  # likewise, without quotes
    BYTES = 12  # also stands in for any format that the data's size does not fit
    UUID = 13  # last byte first
    STRUCT = 14  # an item's ``first`` is its offset, and ``last`` its size; nothing for no bytes
    LIST = 15  # of ``inner``
    PROPERTIES = 16  # a list in which the items name every other element
    CHOICE = 17  # the format of the item that another field selects, or else ``inner``
    ANY_INTEGER = 18  # unsigned, of 4 or 8 bytes


class Item(NamedTuple):
    first: int
    last: int
    text: str = ""
    format: Format | None = None


@dataclass(frozen=True)
class Format:
    kind: Kind
    size: int = 0  # in bytes; zero if any will do
    signed: bool = False
    open: str = ""
    close: str = ""
    inner: Format | None = None
    items: tuple[Item, ...] = ()

    @property
    def is_number(self) -> bool:
        return self.kind <= Kind.FLAGS


class Formats:
    """Numbers the formats for the C, which picks up those that are added to ``native``."""

    def __init__(self) -> None:
        self.native: list[object] = []
        self._numbers: dict[Format, int] = {}

    def number(self, format_: Format | None) -> int:
        if format_ is None:
            return -1
        if (known := self._numbers.get(format_)) is not None:
            return known
        items = tuple(
            (each.first % 2**64, each.last % 2**64, each.text.encode(), self.number(each.format))
            for each in format_.items
        )
        brackets = format_.open.encode(), format_.close.encode()
        inner = self.number(format_.inner)
        self.native.append((format_.kind, format_.size, format_.signed, *brackets, inner, items))
        return self._numbers.setdefault(format_, len(self.native) - 1)
