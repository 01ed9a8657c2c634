"""The committed description of one API: its types, constants and function signatures.

Types are C type strings in a small grammar: an optional ``const``, a base name, and any number of
``*``. A base name is a C scalar, a key of ``types`` or ``callbacks``, or ``struct``/``union`` and a tag.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["void", "integer", "float", "pointer", "record"]


class Parameter(NamedTuple):
    name: str
    type: str
    direction: str = ""  # as the vendor documents it, in the words of an annotation


class Member(NamedTuple):
    name: str
    type: str
    offset: int
    dimensions: list[int]


class Signature(NamedTuple):
    returns: str
    parameters: list[Parameter]


class Record(NamedTuple):
    size: int
    members: list[Member]


@dataclass
class Model:
    types: dict[str, str] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)
    callbacks: dict[str, Signature] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    # Only the event listing reads these.
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    flags: dict[str, dict[str, int]] = field(default_factory=dict)
    layouts: dict[str, Record] = field(default_factory=dict)  # of the records that are opaque to the tracer

    @classmethod
    def load(cls, path: Path) -> Model:
        data = json.loads(path.read_text(encoding="utf-8"))

        def signatures(section: str) -> dict[str, Signature]:
            return {
                name: Signature(returns, [Parameter(*each) for each in parameters])
                for name, (returns, parameters) in data[section].items()
            }

        def records(section: str) -> dict[str, Record]:
            return {
                name: Record(size, [Member(*each) for each in members])
                for name, (size, members) in data[section].items()
            }

        return cls(
            data["types"],
            records("records"),
            data["constants"],
            signatures("callbacks"),
            signatures("functions"),
            data["enums"],
            data["flags"],
            records("layouts"),
        )

    def save(self, path: Path) -> None:
        """Write one declaration per line, so that a new header version gives a readable diff."""
        sections = []
        for section, entries in asdict(self).items():
            lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
            lines = lines.replace(', ""]', "]")  # a parameter with no direction
            sections.append(f"{json.dumps(section)}: {{\n{lines}\n}}")
        path.write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")

    def spellings(self) -> Iterator[str]:
        """Yields every type that the model defines as a record or refers to, some more than once."""
        yield from self.types.values()
        for name, record in (*self.records.items(), *self.layouts.items()):
            yield name
            yield from (member.type for member in record.members)
        for signature in (*self.callbacks.values(), *self.functions.values()):
            yield signature.returns
            yield from (parameter.type for parameter in signature.parameters)

    def resolve(self, type_: str) -> str:
        """Follow typedefs until a scalar, a pointer or a record is left."""
        type_ = unqualified(type_)
        while type_ in self.types:
            type_ = unqualified(self.types[type_])
        return type_

    def kind(self, type_: str) -> Kind:
        resolved = self.resolve(type_)
        if resolved.endswith("*") or resolved in self.callbacks:
            return "pointer"
        if resolved.startswith(("struct ", "union ")):
            return "record"
        if resolved == "void":
            return "void"
        return "float" if resolved in ("float", "double") else "integer"


def unqualified(type_: str) -> str:
    """Drop a ``const`` that applies to the value itself, as opposed to what it points to."""
    return type_ if type_.endswith("*") else type_.removeprefix("const ")


def base_name(type_: str) -> str:
    """Drop the ``const`` and the stars."""
    return type_.partition("*")[0].removeprefix("const ").rstrip()


def pointee(type_: str) -> str | None:
    """What a parameter spelled with a star points to. Handles hide their star, and give None."""
    return type_[:-1].rstrip() if type_.endswith("*") else None
