"""Imports the records that belong to no single API: names, devices, ranks, transfers and labels."""

from __future__ import annotations

from types import MappingProxyType

import polars as pl

from thapi_py.backends.base import Importer, Records
from thapi_py.base.extensions import Role
from thapi_py.reader.plan import Field, Record, text
from thapi_py.registry import MEMORY_KINDS, SHARED_PROVIDER
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

NAMES = Record([f"{SHARED_PROVIDER}:name"], {"id": Field("name_id"), "text": text("text")})
TRANSFERS = Record(
    [f"{SHARED_PROVIDER}:transfer"],
    {name: Field(name) for name in ("bytes", "source", "destination")},
    needs_call=True,
)
DEVICES = Record([f"{SHARED_PROVIDER}:device"], {"device": Field("device"), "text": text("text")})
RANKS = Record([f"{SHARED_PROVIDER}:rank"], {"rank": Field("rank")})
LABELS = Record([f"{SHARED_PROVIDER}:metadata"], {"value": text("value")})  # from upstream's 2023 traces

_MEMORY_KINDS = pl.Series(MEMORY_KINDS)


def memory_kind(column: str) -> pl.Expr:
    return pl.lit(_MEMORY_KINDS).gather(pl.col(column), null_on_oob=True).alias(column)


class SharedRecords(Importer):
    """Runs before the other importers, which need the names that it collects."""

    records = (NAMES, DEVICES, RANKS, TRANSFERS, LABELS)
    lasting = (NAMES, DEVICES, RANKS)
    roles = MappingProxyType(
        {
            f"{SHARED_PROVIDER}:rank": (Role.RANK, "rank"),
            f"{SHARED_PROVIDER}:polling": (Role.POLLING, "(none)"),
            f"{SHARED_PROVIDER}:began": (Role.BEGAN, "start"),
        }
    )

    def feed(self, records: Records) -> Batch:
        self.context.names.update(records[NAMES].select("id", "text").iter_rows())
        self.context.name_devices(records[DEVICES])
        self.context.ranks.update(records[RANKS].select("pid", "rank").iter_rows())
        self.context.labels.extend(records[LABELS]["value"].drop_nulls())
        if records[TRANSFERS].is_empty():
            return Batch()
        # A transfer whose call's entry was lost cannot be attributed to a function.
        self.context.count(Diagnostic.UNMATCHED_RECORDS, records[TRANSFERS]["call"].null_count())
        transfers = records[TRANSFERS].lazy().drop_nulls("call")
        rows = transfers.with_columns(
            memory_kind("source"),
            memory_kind("destination"),
            backend=self.context.function_backend(),
            name=self.context.function_name(),
            start="call_start",
        )
        return Batch(traffic=[rows])
