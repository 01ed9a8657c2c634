"""The unit in which a trace's rows pass from the importers to their consumers."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from thapi_py.tables.mpi import MpiProgress
from thapi_py.tables.schemas import SCHEMAS


@dataclass
class Batch:
    """The rows of one stretch of a trace, as lazy frames: a column is computed only if a query uses it."""

    calls: list[pl.LazyFrame] = field(default_factory=list)
    device: list[pl.LazyFrame] = field(default_factory=list)
    traffic: list[pl.LazyFrame] = field(default_factory=list)
    samples: list[pl.LazyFrame] = field(default_factory=list)
    cpu_samples: list[pl.LazyFrame] = field(default_factory=list)
    stacks: list[pl.LazyFrame] = field(default_factory=list)
    totals: list[pl.LazyFrame] = field(default_factory=list)
    worlds: list[pl.LazyFrame] = field(default_factory=list)  # the rest are MPI's: see ``tables.mpi``
    operations: list[pl.LazyFrame] = field(default_factory=list)
    returns: list[pl.DataFrame] = field(default_factory=list)
    pending: list[pl.LazyFrame] = field(default_factory=list)  # the requests that never completed
    progress: MpiProgress | None = None  # up to the cut, in the first batch of a trace that has one

    def public(self, table: str) -> list[pl.LazyFrame]:
        """Returns the rows of a table in ``schemas.BATCHED``, with only the columns that users see."""
        return [frame.select(*SCHEMAS[table]) for frame in getattr(self, table)]
