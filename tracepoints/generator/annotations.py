"""What the headers do not say about an API. docs/internals/adding-a-backend.md describes the file."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from .model import Signature


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Headers:
    """Where the model comes from."""

    files: list[str]
    functions: list[str]
    skip: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    structs: list[str] = field(default_factory=lambda: ["*"])  # besides those passed by value
    declarations: str = ""  # C for functions that the library exports and its headers leave out
    directions_in_comments: bool = False
    enums_in_comments: bool = False
    function_types: list[str] = field(default_factory=list)  # typedefs to take as callbacks
    bit_sets: list[str] = field(default_factory=list)  # enumerations of flags that no type is named for

    @classmethod
    def load(cls, path: Path) -> Headers:
        return cls(**tomllib.loads(path.read_text(encoding="utf-8"))["headers"])

    def wants_function_type(self, name: str) -> bool:
        return _matches(name, self.function_types)

    def wants_struct(self, name: str) -> bool:
        return _matches(name.partition(" ")[2], self.structs)

    def wants(self, function: str) -> bool:
        return _matches(function, self.functions) and not _matches(function, self.skip)


@dataclass(frozen=True)
class Rule:
    """Facts and C statements for each function that the first four fields select."""

    functions: list[str] = field(default_factory=lambda: ["*"])
    skip: list[str] = field(default_factory=list)
    having: list[str] = field(default_factory=list)
    returns: str = "*"

    # A later rule overrides these.
    provider: str | None = None
    result_field: str | None = None
    status_field: str | None = None
    succeeded: str | None = None
    absent: str | None = None
    call: str | None = None
    callback: str | None = None
    slots: str | None = None
    admit: str | None = None
    stem: str | None = None
    fruitless: str | None = None
    polls_if: str | None = None
    # Later rules add to these.
    parameters: dict[str, str] = field(default_factory=dict)
    supply: dict[str, str] = field(default_factory=dict)
    recorded_as: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    repeat: list[str] = field(default_factory=list)
    before: str | None = None
    after: str | None = None
    last: str | None = None

    def selects(self, name: str, signature: Signature) -> bool:
        present = {each.name for each in signature.parameters}
        return (
            _matches(name, self.functions)
            and not _matches(name, self.skip)
            and present.issuperset(self.having)
            and self.returns in ("*", signature.returns)
        )


@dataclass(frozen=True)
class Annotations:
    headers: Headers
    rules: list[Rule]
    shared_classes: bool = False
    identity: str = ""  # a function that tells libraries apart, if they cannot share handles
    leaves_alone: str = ""  # a function that marks the libraries whose calls pass through
    binds_together: bool = False  # a first call binds all of its library's functions

    @classmethod
    def load(cls, path: Path) -> Annotations:
        data = tomllib.loads(path.read_text(encoding="utf-8"))
        rules = [Rule(**each) for each in data.pop("rule")]
        return cls(Headers(**data.pop("headers")), rules, **data)
