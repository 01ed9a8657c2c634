"""The unit in which a trace's rows pass from the importers to their consumers."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from thapi_py.tables.schemas import SCHEMAS


@dataclass
class Batch:
    """A stretch of a trace. Columns are computed only if a query uses them."""

    calls: list[pl.LazyFrame] = field(default_factory=list)
    device: list[pl.LazyFrame] = field(default_factory=list)
    traffic: list[pl.LazyFrame] = field(default_factory=list)
    samples: list[pl.LazyFrame] = field(default_factory=list)
    totals: list[pl.LazyFrame] = field(default_factory=list)

    def public(self, table: str) -> list[pl.LazyFrame]:
        """The rows of one of ``BATCHED``, with only the columns that users see."""
        return [frame.select(*SCHEMAS[table]) for frame in getattr(self, table)]
