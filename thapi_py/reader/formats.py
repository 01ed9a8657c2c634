"""Describes how values appear in the event listing. native/listing/formats.c does the writing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from thapi_py.base import extensions
from thapi_py.base.extensions import Kind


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
    """Gives each format an index in ``native``. The C code loads new entries as they appear."""

    def __init__(self) -> None:
        self.native: list[extensions.ValueFormat] = []
        self._numbers: dict[Format, int] = {}
        self._literals: dict[tuple[Kind, str], int] = {}

    def literal(self, kind: Kind, text: str) -> int:
        """Most of a line's formats are repeated texts, and this finds them without building a Format."""
        if (known := self._literals.get((kind, text))) is None:
            known = self._literals[kind, text] = self.number(Format(kind, open=text))
        return known

    def number(self, format_: Format) -> int:
        if (known := self._numbers.get(format_)) is not None:
            return known
        items = tuple(
            extensions.FormatItem(
                first=each.first % 2**64,
                last=each.last % 2**64,
                text=each.text.encode(),
                format=self.number(each.format) if each.format else None,
            )
            for each in format_.items
        )
        described = extensions.ValueFormat(
            kind=format_.kind,
            size=format_.size,
            signed=format_.signed,
            open=format_.open.encode(),
            close=format_.close.encode(),
            inner=self.number(format_.inner) if format_.inner else None,
            items=items,
        )
        self.native.append(described)
        return self._numbers.setdefault(format_, len(self.native) - 1)
