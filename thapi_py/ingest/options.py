"""What to read of a trace, and how."""

from __future__ import annotations

from dataclasses import dataclass

from thapi_py.base.filters import Window
from thapi_py.reader.stream import ReaderName, StreamOptions


@dataclass(frozen=True)
class ReadOptions:
    reader: ReaderName = "auto"
    batch_size: int = StreamOptions.batch_size
    totals_only: bool = False  # the consumer only adds the calls up, and needs no row for each
    details: bool = True  # read launch geometry and similar details
    arguments: bool = False  # calls gain the columns of schemas.ARGUMENTS
    self_time: bool = False  # calls gain a ``self_time`` column
    region: str | None = None  # keep only the rows inside this region
    window: Window = (None, None)  # keep only the rows that start in it, by the trace's clock

    def for_stream(self) -> StreamOptions:
        """Returns the reader's options. It may sum calls natively unless filters or self times need each."""
        needs_each_call = self.self_time or self.region is not None or self.window != (None, None)
        return StreamOptions(self.reader, self.batch_size, self.totals_only and not needs_each_call)
