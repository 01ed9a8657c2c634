"""Reads one CTF trace, a batch at a time, into Polars' frames."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from thapi_py.base import extensions
from thapi_py.reader import damage
from thapi_py.reader.decoder import Decoder, StreamOptions, Task
from thapi_py.reader.direct import Extent
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.plan import Part, Plan, Record

_NULL = pl.Series([None], dtype=pl.UInt64)


@dataclass(frozen=True)
class RawBatch:
    # id, pid, tid, function, start, duration, depth, api_depth, path, stack and result, in order of exit
    calls: pl.DataFrame
    polls: pl.DataFrame  # folded ones: those columns, and count, min_duration and max_duration
    totals: pl.DataFrame  # pid, tid, function, count, total, min and max of the calls that were summed
    returns: pl.DataFrame  # pid, return_call, return_start and return_absence: see ``Request.attending``
    records: Mapping[Record, pl.DataFrame]
    is_carried: bool = False  # its events are those that a cut carried over, whose rows have been counted


@dataclass(frozen=True)
class _Exported:
    capsules: extensions.ArrowCapsules

    def __arrow_c_array__(self, requested_schema: object = None) -> extensions.ArrowCapsules:
        return self.capsules


def _frame(capsules: extensions.ArrowCapsules) -> pl.DataFrame:
    return pl.DataFrame(_Exported(capsules))


class Stream:
    """Reads the trace whose parts are ``folders``. Calls are numbered from ``first_call``.

    It goes on with the decoder that has ``begun``, if that was given just the same task.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        metadata: Metadata,
        plan: Plan,
        options: StreamOptions,
        first_call: int = 0,
        extent: Extent | None = None,
        begun: Decoder | None = None,
    ) -> None:
        self._folders, self._extent = folders, extent
        self._plan = plan
        self._texts = pl.Series(dtype=pl.String)
        task = Task.of(folders, metadata, plan, options, first_call, extent)
        self._decoder = begun if begun and begun.hand_over(task) else Decoder(task, metadata, plan)
        self._reader = self._decoder.reader

    def batches(self) -> Generator[RawBatch, None, None]:
        """Yields at least one batch. The next is decoded on another thread while the caller uses this one."""
        if self._extent and self._extent.positions and self._decoder.direct:
            with self._decoder.explained():
                tables = self._decoder.direct.resume(coverage=self._extent.coverage)
            yield replace(self._batch(tables, self._reader.texts(first=0)), is_carried=True)
        with closing(self._decoder.batches(len(self._texts))) as decoded:
            yield from itertools.starmap(self._batch, decoded)

    def cut(self, held: Iterable[int]) -> tuple[extensions.NativeCut, RawBatch]:
        """Follows ``batches``, for an extent with ``most_events``. See ``_direct.Reader.cut``."""
        assert self._decoder.direct
        with self._decoder.explained():
            cut, tables = self._decoder.direct.cut(held=tuple(held))
        return cut, self._batch(tables, [])

    def _batch(self, tables: extensions.Tables, new_texts: list[bytes]) -> RawBatch:
        if new_texts:
            self._texts.extend(pl.Series([each.decode(errors="backslashreplace") for each in new_texts]))
        calls, polls, totals, returns = map(
            _frame, (tables["calls"], tables["polls"], tables["totals"], tables["returns"])
        )
        frames = (functools.reduce(pl.DataFrame.hstack, map(_frame, parts)) for parts in tables["records"])
        records = zip(self._plan.records, frames, strict=True)
        completed = {record: self._completed(record, rows) for record, rows in records}
        return RawBatch(calls, polls, totals, returns, completed)

    def counters(self) -> dict[str, int]:
        """Events and bytes read, unmatched exits, and losses, so far."""
        return dict(self._reader.counters().items())

    def coverage(self) -> extensions.Coverage:
        return self._reader.coverage()

    def damage(self) -> list[damage.Damage]:
        is_partial = self._extent and self._extent.most_events  # the indexes are of files that were not read
        return damage.found([] if is_partial else self._folders, self._reader.damage())

    def _completed(self, record: Record, frame: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows with texts in place of their ids, and nulls for details that were not read."""
        columns = self._plan.columns(record)
        for name, column in columns.items():  # with_columns would run a query for each, even if it is empty
            if column.part == Part.TEXT:
                frame.replace_column(
                    frame.get_column_index(name), self._texts.gather(frame[name]).alias(name)
                )
        unread = (name for name in record.details if name not in columns)
        return frame.hstack([_NULL.new_from_index(0, frame.height).alias(name) for name in unread])
