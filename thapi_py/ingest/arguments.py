"""Attaches scalar arguments to calls, when ``ReadOptions.arguments`` asks for them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

import polars as pl

from thapi_py.backends.base import Records
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.plan import Field, Record
from thapi_py.tables.schemas import ARGUMENT_VALUES

# Matches a scalar field in CTF metadata. Arrays end in brackets, and their lengths begin with two
# underscores, so neither matches.
_SCALAR = re.compile(r"\b(integer|floating_point) \{([^{}]*)\}(?: \{[^{}]*\})? _([A-Za-z]\w*);")


def _letter(kind: str, settings: str) -> str:
    if kind == "floating_point":
        return "g"
    return "p" if "base = 16" in settings else "i" if re.search("signed = (1|true)", settings) else "u"


class Arguments:
    def __init__(self, metadata: Metadata, providers: Collection[str]) -> None:
        self._signatures: dict[str, str] = {}
        fields: dict[str, dict[str, str]] = {}
        for event in metadata.events:
            provider, _, function = event.name.partition(":")
            if provider in providers and function.endswith("_entry"):
                scalars = _SCALAR.findall(event.text)[: len(ARGUMENT_VALUES)]
                fields[event.name] = dict(zip(ARGUMENT_VALUES, (name for *_, name in scalars), strict=False))
                words = (f"{_letter(kind, settings)}{name} " for kind, settings, name in scalars)
                self._signatures[function.removesuffix("_entry")] = "".join(words)
        entries = [f"{provider}:*_entry" for provider in providers] or [""]
        self.record = Record(entries, {name: Field(name) for name in ARGUMENT_VALUES}, renamed=fields)
        self._open = pl.DataFrame(schema=dict.fromkeys(("call", *ARGUMENT_VALUES), pl.UInt64))

    def signatures(self, functions: Iterable[str]) -> pl.Series:
        return pl.Series([self._signatures.get(each) or None for each in functions], dtype=pl.String)

    def attach(self, calls: pl.DataFrame, records: Records) -> pl.DataFrame:
        """Adds the argument columns to ``calls``. Call it for every batch, as a call may span batches."""
        entries = pl.concat(
            [self._open, records[self.record].select("call", *ARGUMENT_VALUES)], rechunk=False
        )
        ids, ended = entries["call"].rechunk(), calls["id"]  # ``ids`` is sorted, so no join is needed
        if ids.head(len(ended)).equals(ended):  # the fast path, as when no calls overlap
            self._open = entries.slice(len(ended)).rechunk()
            return calls.hstack(entries.head(len(ended)).drop("call"))
        at = ids.search_sorted(ended)
        at = at.set(ids.gather(at, null_on_oob=True).ne_missing(ended), None)
        self._open = entries.filter(pl.repeat(True, len(ids), eager=True).scatter(at.drop_nulls(), False))
        return calls.hstack(entries.drop("call")[at])
