"""Computes each call's self time: its duration, less that of the calls inside it on its thread.

It uses only start times and durations, so it works for the calls that the reader pairs, those that are
written whole, and those that backends make. Each call arrives in the batch that has its end.
"""

from __future__ import annotations

import errno
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.reader import _self_time


class NoSelfTime(ThapiError):
    """Self times cannot be computed, though the trace can still give a plain tally."""


def may_nest(name: pl.Expr) -> pl.Expr:
    """OpenMP's deferred operations run beside their thread's work, and not inside or around it."""
    return ~name.str.contains(r"^ompt_callback_.*(nowait|_async)$").fill_null(False)


@contextmanager
def self_timer(earlier: bytes = b"") -> Iterator[SelfTimer]:
    """``earlier`` is what ``SelfTimer.stored`` gave at the cut from which the calls go on."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(dir=os.environ.get("THAPI_TMPDIR") or None))
            timer = SelfTimer(file.fileno(), earlier)
        except OSError as error:
            raise _no_room(error.strerror) from None
        yield timer


class SelfTimer:
    def __init__(self, file: int, earlier: bytes) -> None:
        self._timer = _self_time.create(file=file)
        _self_time.restore(timer=self._timer, spans=earlier)

    def stored(self, now: int, unfinished: Sequence[pl.LazyFrame]) -> bytes:
        """Returns what a cut keeps of the calls so far, which is exact for those that are ``unfinished``."""
        starts: dict[int, list[int]] = defaultdict(list)
        for rows in pl.collect_all(map(_spans, unfinished)):
            for thread, start in rows.select("thread", "start").drop_nulls().iter_rows():
                starts[thread].append(start)
        packed = {thread: array("q", sorted(own)).tobytes() for thread, own in starts.items()}
        try:
            return b"".join(_self_time.store(timer=self._timer, now=now, open=packed))
        except OSError as error:
            raise _no_room(error.strerror) from None

    def measured(self, calls: Sequence[pl.LazyFrame]) -> list[pl.LazyFrame]:
        """Returns one batch's calls with ``self_time``, which is the duration where ``nests`` is false."""
        if not calls:
            return []
        parts = pl.collect_all(map(_spans, calls), engine="in-memory")
        spans = pl.concat(parts)
        if spans.height and spans["nests"].all() and _end_in_order(spans):  # as the reader's own calls do
            times = self._self_times(spans)
        else:
            times = self._in_any_order(spans)
        measured, first = [], 0
        for frame, part in zip(calls, parts, strict=True):
            own = times.slice(first, part.height).alias("self_time")
            measured.append(frame.with_columns(own))
            first += part.height
        return measured

    def _in_any_order(self, spans: pl.DataFrame) -> pl.Series:
        nested = spans.with_row_index().filter("nests")
        if not _end_in_order(nested):
            nested = nested.sort(pl.col("start") + pl.col("duration"), "duration", maintain_order=True)
        times = spans["duration"].rechunk().clone()
        return times.scatter(nested["index"], self._self_times(nested)) if nested.height else times

    def _self_times(self, spans: pl.DataFrame) -> pl.Series:
        times = bytearray(8 * spans.height)
        error = _self_time.add(
            timer=self._timer, spans=spans.select("thread", "start", "duration"), self_times=times
        )
        if error == errno.EDOM:
            raise NoSelfTime(
                "self times cannot tell which calls nest, because a thread's times go backwards in this "
                "trace; do without them, or record again"
            )
        if error:
            raise _no_room(os.strerror(error))
        return pl.Series([bytes(times)]).bin.reinterpret(dtype=pl.Array(pl.Int64, spans.height)).explode()


def _end_in_order(spans: pl.DataFrame) -> bool:
    ends = spans["start"] + spans["duration"]
    return (ends[1:] > ends[:-1]).all()


def _spans(calls: pl.LazyFrame) -> pl.LazyFrame:
    present = calls.collect_schema()
    pid, tid = (pl.col(name).cast(pl.UInt32, wrap_numerical=True).cast(pl.UInt64) for name in ("pid", "tid"))
    thread = (pid * 2**32 + tid).fill_null(0)
    if "host" in present:  # upstream's intervals have all hosts in one trace
        thread ^= pl.col("host").hash()
    nests = pl.col("nests") if "nests" in present else may_nest(pl.col("name"))
    return calls.select(
        pl.col("start", "duration").cast(pl.Int64),
        thread=thread,
        nests=nests & pl.col("start").is_not_null() & pl.col("duration").is_not_null(),
    )


def _no_room(reason: str | None) -> NoSelfTime:
    return NoSelfTime(f"cannot write the self times' temporary file: {reason}; set THAPI_TMPDIR elsewhere")
