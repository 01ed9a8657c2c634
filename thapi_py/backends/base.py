"""What a backend's module provides, and what it is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from thapi_py.backends.region_paths import RegionPaths, looked_up
from thapi_py.reader.plan import Record
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic, Diagnostics
from thapi_py.tables.schemas import TIMERS

Records = Mapping[Record, pl.DataFrame]


@dataclass
class Context:
    """What the importers of one CTF trace share."""

    host: str | None
    diagnostics: Diagnostics
    clock_offset: int = 0  # from our tracers' clock to the trace's times
    functions: pl.Series = field(default_factory=pl.Series)  # names, by a record's ``function``
    backends: pl.Series = field(default_factory=pl.Series)  # likewise
    names: dict[int, str] = field(default_factory=dict)  # the texts behind our tracers' name ids
    ranks: dict[int, int] = field(default_factory=dict)  # by pid
    paths: RegionPaths = field(default_factory=RegionPaths)
    starts: int = 0  # times that the program resumed the recording
    labels: list[str] = field(default_factory=list)  # the user's own words, for --metadata
    timers: pl.DataFrame = field(default_factory=TIMERS.to_frame)

    def function_name(self) -> pl.Expr:
        return pl.lit(self.functions).gather(pl.col("function"))

    def function_backend(self) -> pl.Expr:
        return pl.lit(self.backends).gather(pl.col("function"))

    def name_of_id(self) -> pl.Expr:
        return looked_up("name_id", self.names, pl.String)

    def count(self, name: Diagnostic, count: int, detail: str | None = None) -> None:
        self.diagnostics.add(self.host, name, count, detail)


class Importer:
    """Turns the records of one CTF trace into rows, a batch at a time.

    Rows may leave out the columns that they have no data for, and ``host``, ``backend`` and a device
    row's ``name``, which the caller fills in. Copies have their long names.
    The rows must not depend on where batches end.
    """

    result_field: str | None = None
    successes: Sequence[int] = (0,)  # results that are not errors
    records: Sequence[Record] = ()
    region_event: tuple[str, str] | None = None

    def __init__(self, context: Context) -> None:
        self.context = context

    def row_name(self, function: str) -> str:
        """For a name that an event's cannot spell."""
        return function

    def has_status(self, function: str) -> bool:
        """False for a function whose result is a value, and so never an error."""
        return True

    def feed(self, records: Records) -> Batch:
        return Batch()

    def finish(self) -> Batch:
        """Whatever was still waiting for its other half."""
        return Batch()
