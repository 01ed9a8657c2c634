"""Reads a Hugging Face ``config.json``, and checks each value as it is asked for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from thapi_py.base.errors import ThapiError
from thapi_py.base.json_file import read_object
from thapi_py.base.names import shortened

_LARGEST = 2**31
_MOST_LAYERS = 10_000


@dataclass(frozen=True)
class Config:
    """A configuration, or one nested in it. ``defaults`` has what transformers assumes for an absent key."""

    where: str
    values: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def with_defaults(self, **defaults: object) -> Config:
        return replace(self, defaults={**defaults, **self.defaults})

    def get(self, key: str) -> Any:
        return self.values.get(key, self.defaults.get(key))

    def size(self, *keys: str, least: int = 1, most: int = _LARGEST) -> int:
        """Returns the whole number under the first of these keys that has a value."""
        key = next((each for each in keys if self.get(each) is not None), None)
        if key is None:
            raise ThapiError(f"{self.where} has no {keys[0]}")
        value = self.get(key)
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise self.wrong(key, f"a whole number from {least} to {most}")
        return int(value)

    def optional_size(self, key: str) -> int | None:
        return None if self.get(key) is None else self.size(key)

    def layers(self, *keys: str) -> int:
        return self.size(*keys, "num_hidden_layers", most=_MOST_LAYERS)

    def flag(self, key: str) -> bool:
        if not isinstance(self.get(key), bool | None):
            raise self.wrong(key, "true or false")
        return bool(self.get(key))

    def text(self, key: str) -> str | None:
        value = self.get(key)
        if not isinstance(value, str | None):
            raise self.wrong(key, "a name")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        """Returns a list of that type's values, which is empty if the key has none."""
        value = [] if self.get(key) is None else self.get(key)
        if not (isinstance(value, list) and all(type(each) is kind for each in value)):
            raise self.wrong(key, f"a list of {'names' if kind is str else 'whole numbers'}")
        return value

    def nested(self, key: str) -> Config:
        if not isinstance(self.get(key), dict):
            raise (
                self.wrong(key, "an object")
                if key in self.values
                else ThapiError(f"{self.where} has no {key}")
            )
        return Config(f"{key} of {self.where}", self.get(key))

    def quotient(self, key: str, whole: int, other: str, part: int) -> int:
        if whole % part:
            raise ThapiError(f"{self.where}: {key} ({whole}) is not a multiple of {other} ({part})")
        return whole // part

    def require_regular_layers(self) -> None:
        for key in ("per_layer_config", "pruned_heads"):
            if self.get(key):
                raise self.unsupported(key)

    def wrong(self, key: str, expected: str) -> ThapiError:
        return ThapiError(f"{self.where}: {key} is {shown(self.get(key))}, and must be {expected}")

    def unsupported(self, key: str) -> ThapiError:
        return ThapiError(f"{self.where}: a model whose {key} is {shown(self.get(key))} cannot be counted")


def shown(value: object) -> str:
    return shortened(json.dumps(value), 80)


def load(path: Path) -> Config:
    """Reads the file, or a model's folder, or its folder in the Hugging Face cache."""
    if path.is_dir():
        path = _in_folder(path)
    elif not path.exists() and path.suffix != ".json":
        raise ThapiError(f"there is no {path}; give a config.json or its folder, since nothing is downloaded")
    return Config(str(path), read_object(path, "a model's config.json"))


def _in_folder(folder: Path) -> Path:
    if (folder / "config.json").exists():
        return folder / "config.json"
    snapshots = sorted(folder.glob("snapshots/*/config.json"))
    if len({each.resolve() for each in snapshots}) > 1:
        raise ThapiError(f"{folder} has several revisions; name one, such as {snapshots[0].parent}")
    if not snapshots:
        raise ThapiError(f"{folder} has no config.json")
    return snapshots[0]
