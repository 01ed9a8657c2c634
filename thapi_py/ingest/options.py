"""What to read of a trace, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from thapi_py.base.filters import Window
from thapi_py.reader.stream import ReaderName, StreamOptions
from thapi_py.tables.mpi import Shift


@dataclass(frozen=True)
class ReadOptions:
    reader: ReaderName = "auto"
    batch_size: int = StreamOptions.batch_size
    totals_only: bool = False  # the consumer only adds the calls up, and needs no row for each
    details: bool = True  # read launch geometry and similar details
    sites: bool = True  # find the rows' stacks and sites, if the trace has any
    cpu_samples: bool = True
    arguments: bool = False  # calls gain the columns of schemas.ARGUMENTS
    self_time: bool = False  # calls gain a ``self_time`` column
    whole_run: bool = False  # the batches also have the totals of the events that a cut has condensed
    region: str | None = None  # keep only the rows inside this region
    window: Window = (None, None)  # keep only the rows that start in it, by the trace's clock
    # By ``Source.host``: the correction of its rows' times, and of its telemetry's.
    shifts: Mapping[object, Shift] = field(default_factory=dict)

    @property
    def is_filtered(self) -> bool:
        return self.region is not None or self.window != (None, None)

    def for_stream(self, has_sites: bool) -> StreamOptions:
        """Returns the reader's options. It may sum calls natively unless something needs each."""
        needs_each_call = has_sites or self.self_time or self.is_filtered
        return StreamOptions(self.reader, self.batch_size, self.totals_only and not needs_each_call)
