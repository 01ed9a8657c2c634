"""``Importer``, the base class of every backend, and the ``Context`` that it works in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from thapi_py.backends.needs import Needs
from thapi_py.backends.region_paths import RegionPaths, looked_up
from thapi_py.base.extensions import Coverage
from thapi_py.reader.plan import Record
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic, Diagnostics
from thapi_py.tables.schemas import TIMERS

Records = Mapping[Record, pl.DataFrame]


@dataclass
class Context:
    """The state that the importers of one CTF trace share."""

    host: str | None
    diagnostics: Diagnostics
    clock_offset: int = 0  # add it to our tracers' clock to get the trace's times
    functions: pl.Series = field(default_factory=pl.Series)  # indexed by a record's ``function``
    backends: pl.Series = field(default_factory=pl.Series)  # the backend of each of those functions
    names: dict[int, str] = field(default_factory=dict)  # the text of each name id that our tracers wrote
    devices: set[tuple[int, str]] = field(default_factory=set)  # the ids and names of those that have one
    ranks: dict[int, int] = field(default_factory=dict)  # by pid
    paths: RegionPaths = field(default_factory=RegionPaths)
    starts: int = 0  # how often the program resumed the recording
    labels: list[str] = field(default_factory=list)  # the user's labels, which --metadata shows
    coverage: Coverage = field(default_factory=lambda: Coverage(time=0, ranks=0))
    timers: pl.DataFrame = field(default_factory=TIMERS.to_frame)

    def function_name(self) -> pl.Expr:
        return pl.lit(self.functions).gather(pl.col("function"))

    def function_backend(self) -> pl.Expr:
        return pl.lit(self.backends).gather(pl.col("function"))

    def name_of_id(self) -> pl.Expr:
        return looked_up("name_id", self.names, pl.String)

    def name_devices(self, rows: pl.DataFrame) -> None:
        """Takes the columns ``device`` and ``text``."""
        if rows.height:
            named = rows.select("device", pl.col("text").str.strip_chars().replace("", None))
            self.devices.update(named.drop_nulls().unique().iter_rows())

    def count(self, name: Diagnostic, count: int, detail: str | None = None) -> None:
        self.diagnostics.add(self.host, name, count, detail)


def count_of(rows: pl.DataFrame, condition: pl.Expr) -> int:
    """Returns how many of the events behind these rows meet a condition. See ``reader.plan.Sums``."""
    count = pl.col("count").filter(condition) if "count" in rows.columns else condition
    return int(rows.select(count.sum()).item())


class Importer(Needs):
    """Turns the records of one CTF trace into rows, a batch at a time.

    Rows may leave out the columns that they have no data for, and ``host``, ``backend`` and a device
    row's ``name``, which the caller fills in. Copies have their long names. Rows keep the sums of a
    record that has any, whose measures are their ``duration`` and ``bytes``.
    The rows must not depend on where batches end.
    """

    successes: Sequence[int] = (0,)  # results that are not errors

    def __init__(self, context: Context) -> None:
        self.context = context

    def row_name(self, function: str) -> str:
        """Returns the row name of a function. Override it if event names cannot spell the real name."""
        return function

    def has_status(self, function: str) -> bool:
        """Returns False for a function whose result is a value, and so never an error."""
        return True

    def feed(self, records: Records) -> Batch:
        return Batch()

    def held(self) -> Sequence[int]:
        """Returns the ``order`` of each record that it holds for a later batch, for a cut to carry over."""
        return ()

    def finish(self) -> Batch:
        """Returns the rows still held at the end of the trace, such as commands that got no result."""
        return Batch()
