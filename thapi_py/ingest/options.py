"""What to read of a trace, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from thapi_py.base.filters import Window
from thapi_py.reader.decoder import Decoder, ReaderName, StreamOptions
from thapi_py.tables.mpi import Shift


@dataclass(frozen=True)
class ReadOptions:
    reader: ReaderName = "auto"
    batch_size: int = StreamOptions.batch_size
    totals_only: bool = False  # the consumer only adds the calls up, and needs no row for each
    sums: bool = False  # it adds all rows up, as ``totals.condensed`` does, so one may stand for several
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
    begun: Decoder | None = None  # what ``backends.head_start`` gave

    @property
    def is_filtered(self) -> bool:
        return self.region is not None or self.window != (None, None)

    @property
    def may_sum(self) -> bool:
        """Whether rows that differ only in their times may be added up before they are filtered."""
        return self.sums and self.window == (None, None) and not self.shifts

    def for_stream(self, has_sites: bool) -> StreamOptions:
        """Returns the reader's options. It may sum calls natively unless something needs each."""
        needs_each_call = has_sites or self.self_time or self.is_filtered
        sums_calls = self.totals_only and not needs_each_call
        return StreamOptions(self.reader, self.batch_size, sums_calls, self.may_sum)
