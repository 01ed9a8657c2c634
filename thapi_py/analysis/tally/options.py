"""What a tally shows, and how its trace is read."""

from __future__ import annotations

from dataclasses import dataclass, field

from thapi_py.base.filters import Filters
from thapi_py.ingest import ReaderName
from thapi_py.registry import Selection


@dataclass(frozen=True)
class TallyOptions:
    selection: Selection = field(default_factory=Selection.parse)
    per_thread: bool = False
    by_rank: bool = False
    by_site: bool = False
    details: bool = False  # a row for each kernel and work size
    long_copy_names: bool = False
    self_time: bool = False
    filters: Filters = field(default_factory=Filters)
    reader: ReaderName = "auto"
    scheduler: str | None = None  # the address of a Dask cluster to read on
