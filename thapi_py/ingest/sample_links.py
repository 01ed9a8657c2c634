"""Finds the call and the region that each CPU sample was in.

The samples are no events of the trace. A few wait in memory while its batches pass. For more, the calls and
the changes of region wait on disk, and meet the samples a stretch of time after another.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator

import polars as pl

from thapi_py.tables.schemas import conform
from thapi_py.tables.spill import Partitions, digits_of

_THREAD = pl.col("pid").cast(pl.Int128) * 2**32 + pl.col("tid")
_END = (pl.col("start").cast(pl.Int128) + pl.col("duration")).fill_null(2**63 - 1)

SAMPLES = pl.Schema(
    dict.fromkeys(["pid", "tid", "rank"], pl.Int32())
    | dict.fromkeys(["start", "duration", "stack"], pl.Int64())
)
# A sample has a stack, a call an id, and a change of region a path.
_SPILLED = pl.Schema(SAMPLES | {"id": pl.UInt64(), "path": pl.UInt64()})


def _key(time: pl.Expr) -> pl.Expr:
    """Returns a number that sorts by thread, and then by time."""
    return _THREAD * pl.lit(2**64, pl.Int128) + time


class HeldLinks:
    """Holds the samples, sorted by thread and time, and only those calls and paths that have one."""

    def __init__(self, samples: pl.DataFrame) -> None:
        self._rows = samples.with_columns(key=_key(pl.col("start"))).sort("key").with_row_index()
        self._calls: list[pl.DataFrame] = []
        self._paths: list[pl.DataFrame] = []

    def _first_from(self, rows: pl.DataFrame, time: pl.Expr) -> pl.Series:
        """Returns the index of the first sample of each row's thread from that time on, or of the next's."""
        return self._rows["key"].search_sorted(rows.select(_key(time)).to_series())

    def note_calls(self, calls: pl.DataFrame) -> None:
        """A call that never returned has all later samples of its thread that are in no other."""
        first, last = (self._first_from(calls, each) for each in (pl.col("start"), _END))
        rows = calls.select(call="id", start="start", first=first, last=last).filter(first < last)
        inside = rows.select("call", "start", index=pl.int_ranges("first", "last", dtype=pl.UInt32))
        self._calls.append(inside.explode("index"))

    def note_paths(self, paths: pl.DataFrame) -> None:
        rows = paths.select("pid", "tid", "path", index=self._first_from(paths, pl.col("start")))
        self._paths.append(rows.unique(["pid", "tid", "index"], keep="last"))

    def linked(self) -> Iterator[pl.LazyFrame]:
        """Yields the samples, with ``call`` and ``path`` if any was noted."""
        rows = self._rows.lazy()
        if self._calls:
            innermost = (
                pl.concat(self._calls).lazy().sort("start", maintain_order=True).unique("index", keep="last")
            )
            rows = rows.join(innermost.drop("start"), on="index", how="left", maintain_order="left")
        if self._paths:
            changes = pl.concat(self._paths).lazy().unique(["pid", "tid", "index"], keep="last")
            rows = rows.join(changes, on=["pid", "tid", "index"], how="left", maintain_order="left")
            rows = rows.with_columns(pl.col("path").forward_fill().over("pid", "tid"))
        yield rows


class SpilledLinks:
    """Like ``HeldLinks``, for any number of samples. They were taken from ``first`` to ``last``."""

    def __init__(self, samples: Callable[[], Iterator[pl.DataFrame]], first: int, last: int) -> None:
        self._samples: Callable[[], Iterator[pl.DataFrame]] | None = samples
        self._first, self._last, self._lock = first, last, threading.Lock()
        self._spill = Partitions(digits_of(pl.col("start") - first, last - first))
        weakref.finalize(self, self._spill.close)  # a lazy frame may need it for as long as it lives

    def note_calls(self, calls: pl.DataFrame) -> None:
        self._add(calls.filter(pl.lit(self._first) < _END))

    def note_paths(self, paths: pl.DataFrame) -> None:
        self._add(paths)

    def _add(self, rows: pl.DataFrame) -> None:
        self._spill.add(conform(rows.lazy().filter(pl.col("start") <= self._last), _SPILLED).collect())

    def linked(self) -> Iterator[pl.LazyFrame]:
        with self._lock:
            for rows in self._samples() if self._samples else ():
                self._add(rows)
            self._samples = None
        calls = paths = _SPILLED.to_frame()
        for part in self._spill:
            calls = pl.concat([calls, part.drop_nulls("id")])
            paths = pl.concat([paths, part.drop_nulls("path")])
            links = HeldLinks(part.drop_nulls("stack").select(*SAMPLES))
            links.note_calls(calls)
            links.note_paths(paths)
            yield from links.linked()
            calls = calls.filter(pl.lit(part["start"].max()) < _END)
            paths = paths.unique(["pid", "tid"], keep="last")
