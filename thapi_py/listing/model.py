"""Formats for the C types of one API, from the model that the build installs."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.base.extensions import Kind, _listing
from thapi_py.reader.formats import Format, Item
from thapi_py.reader.lines import EventFormat

_SIZES = {"char": 1, "_Bool": 1, "short": 2, "int": 4, "long": 8, "long long": 8, "size_t": 8}
_FIXED_WIDTH = re.compile(r"u?int(\d+|ptr)_t")
_ADDRESSES = re.compile(r"CUdeviceptr\w*")  # integers to C
_VERSIONS = re.compile(r"ze\w*_version_t")


class Model:
    def __init__(self, api: str, event_format: EventFormat) -> None:
        path = Path(_listing.__file__).with_name("models") / f"{api}.json"
        try:
            data = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ThapiError(f"cannot read {path} ({error}); reinstall thapi-py") from None
        self._event_format = event_format
        self._has_uuids = api == "ze"
        self._types: dict[str, str] = data["types"]
        self._records = data["records"] | data["layouts"]
        self._flags: dict[str, dict[str, int]] = data["flags"]
        self._signatures = data["functions"] | data["callbacks"]
        self.enums: dict[str, dict[str, int]] = data["enums"]
        self.format = cache(self._format)

    def signature(self, function: str) -> tuple[str, dict[str, str]] | None:
        """The result's type, and those of the parameters by name."""
        if function not in self._signatures:
            return None
        returns, parameters = self._signatures[function]
        return returns, {name: type_ for name, type_, *_ in parameters}

    def pointee(self, type_: str) -> str | None:
        last = self._aliases(type_)[-1]
        return last[:-1].strip() if last.endswith("*") else None

    def member(self, type_: str, name: str) -> str | None:
        _, members = self._records.get(self._aliases(type_)[-1], (0, []))
        return next((each[1] for each in members if each[0] == name), None)

    def _aliases(self, type_: str) -> list[str]:
        chain = [type_.removeprefix("const ")]
        while chain[-1] in self._types:
            chain.append(self._types[chain[-1]].removeprefix("const "))
        return chain

    def _format(self, type_: str) -> Format | None:
        chain = self._aliases(type_)
        if chain[-1].endswith("*") or chain[-1] in self._signatures:
            return self._event_format.address(8)
        if chain[-1] in self._records:
            return self._struct(chain[-1])
        scalar = _scalar(chain[-1])
        for name in chain:
            if _ADDRESSES.fullmatch(name) and scalar:
                return self._event_format.address(scalar.size)
            if _VERSIONS.fullmatch(name):
                return Format(Kind.VERSION, 4, items=(Item(16, 16), Item(0, 16, ".")))
            if name in self._flags:
                size = scalar.size if scalar else 8
                brackets = self._event_format.list_of(self._event_format.address(size))
                items = _items(self._flags[name], size)
                return replace(brackets, kind=Kind.FLAGS, size=size, inner=None, items=items)
            if name in self.enums:
                number = scalar or Format(Kind.DECIMAL, 4, signed=True)
                return replace(number, kind=Kind.ENUM, items=_items(self.enums[name], number.size))
        return scalar

    def _struct(self, name: str) -> Format:
        size, members = self._records[name]
        items: list[Item] = []
        for member, type_, offset, dimensions in members:
            if (format_ := self.format(type_)) is None:
                continue
            for count in reversed(dimensions):
                format_ = replace(self._array(name, type_, format_, count), size=count * format_.size)
            if offset + format_.size <= size:  # a bit field's type may reach past the end
                items.append(Item(offset, format_.size, f"{', ' * bool(items)}{member}: ", format_))
        return Format(Kind.STRUCT, size, items=tuple(items))

    def _array(self, record: str, type_: str, element: Format, count: int) -> Format:
        if element.size != 1 or not element.is_number:
            return self._event_format.list_of(element)
        if self._has_uuids and "uuid" in record and count == 16:
            return Format(Kind.UUID)
        is_opaque = re.search("uuid|ipc|handle", record, re.IGNORECASE)
        return Format(Kind.BARE_TEXT if type_ == "char" and not is_opaque else Kind.BYTES)


def _scalar(name: str) -> Format | None:
    if name in ("float", "double"):
        return Format(Kind.REAL, 4 if name == "float" else 8)
    fixed = _FIXED_WIDTH.fullmatch(name)
    size = _SIZES.get(re.sub("^(un)?signed ", "", name))
    if fixed:
        size = 8 if fixed[1] == "ptr" else int(fixed[1]) // 8
    return Format(Kind.DECIMAL, size, signed=name[0] != "u" and name != "size_t") if size else None


def _items(values: dict[str, int], size: int) -> tuple[Item, ...]:
    return tuple(Item(value % 256**size, value % 256**size, name) for name, value in values.items())
