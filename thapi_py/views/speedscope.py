"""Writes CPU samples in speedscope's file format, as a sampled profile for each thread."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import polars as pl

from thapi_py.analysis.sampled_stacks import Frame, HostSamples
from thapi_py.base.version import __version__
from thapi_py.tables.spill import Partitions, digits_of

FILE_NAME = "cpu_samples.speedscope.json"
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_THREAD = ["host", "rank", "pid", "tid"]


class _Functions:
    """Numbers the functions. speedscope would keep two frames apart even if only their lines differed."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str | None], int] = {}
        self._lowest: dict[int, Frame] = {}

    def number(self, frame: Frame) -> int:
        number = self._numbers.setdefault((frame.function, frame.module or frame.file), len(self._numbers))
        lowest = self._lowest.setdefault(number, frame)
        if frame.line and (not lowest.line or frame.line < lowest.line):
            self._lowest[number] = frame
        return number

    def described(self) -> list[dict[str, object]]:
        frames = (
            {"name": each.function, "file": each.file or each.module, "line": each.line}
            for each in self._lowest.values()
        )
        return [{key: value for key, value in each.items() if value is not None} for each in frames]


class Profiles(contextlib.ExitStack):
    """Gathers samples on disk, from any thread, and writes them out by thread and time."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._chunks = self.enter_context(Partitions([pl.col("chunk")]))
        self._numbers = itertools.count()
        self._stacks: dict[int, list[Frame]] = {}
        self._threads = pl.DataFrame()  # with the sum of each one's durations, and its first and last time
        self.samples = 0

    def add(self, chunk: HostSamples) -> None:
        rows = chunk.rows
        own = rows.select(*_THREAD, total=pl.col("duration").cast(pl.Int128), first="time", last="time")
        with self._lock:
            self.samples += rows.height
            self._stacks |= chunk.stacks
            self._threads = (
                pl.concat([self._threads, own] if self._threads.height else [own])
                .group_by(_THREAD)
                .agg(pl.sum("total"), pl.min("first"), pl.max("last"))
            )
            self._chunks.add(rows.with_columns(chunk=next(self._numbers)))

    def write(self, file: TextIO, name: str) -> int:
        """Returns the number of threads. Each sample repeats its stack, so the text is never held whole."""
        functions, threads = _Functions(), self._threads.sort(_THREAD).with_row_index("thread")
        stacks = {id_: _json([*map(functions.number, each)]) for id_, each in sorted(self._stacks.items())}
        head = {"$schema": _SCHEMA, "exporter": f"thapi-py@{__version__}", "name": name}
        file.write(f'{{{_members(head)},"profiles":[')
        for number, parts in itertools.groupby(self._in_order(threads), lambda each: each["thread"][0]):
            thread = threads.row(number, named=True)
            about = {"type": "sampled", "name": _title(thread), "unit": "nanoseconds"}
            file.write(",\n" if number else "\n")
            file.write(f"{{{_members(about | {'startValue': 0, 'endValue': thread['total']})}")
            _write_samples(file, parts, stacks)
            file.write("}")
        tail = {"activeProfileIndex": threads["total"].arg_max(), "shared": {"frames": functions.described()}}
        file.write(f"],\n{_members(tail)}}}\n")
        return threads.height

    def _in_order(self, threads: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yields parts of one thread each. A sample's place counts along the threads' spans in turn."""
        span = pl.col("last").cast(pl.Int128) - pl.col("first") + 1
        origins = threads.select(*_THREAD, "thread", origin=span.cum_sum() - span - pl.col("first"))
        with Partitions(digits_of(pl.col("place"), threads.select(span.sum()).item())) as ordered:
            for rows in self._chunks:
                placed = rows.join(origins, on=_THREAD, nulls_equal=True, maintain_order="left")
                ordered.add(
                    placed.select("thread", "stack", "duration", place=pl.col("origin") + pl.col("time"))
                )
            for rows in ordered:
                yield from rows.sort("place", maintain_order=True).partition_by("thread")


def _title(thread: dict[str, Any]) -> str:
    host, rank, pid, tid = (thread[each] for each in _THREAD)
    parts = (host, None if rank is None else f"rank {rank}", f"process {pid}", f"thread {tid}")
    return ", ".join(filter(None, parts))


def _write_samples(file: TextIO, parts: Iterable[pl.DataFrame], stacks: dict[int, str]) -> None:
    """The weights come after all the stacks, so those of a long thread wait in the draft's folder."""
    with tempfile.SpooledTemporaryFile(1 << 20, "w+", dir=os.path.dirname(file.name)) as weights:
        comma = ""
        file.write(',"samples":[')
        for rows in parts:
            weights.write(comma + rows["duration"].cast(pl.String).str.join(",").item())
            for each in rows["stack"]:
                file.write(comma + stacks[each])
                comma = ","
        file.write('],"weights":[')
        weights.seek(0)
        shutil.copyfileobj(weights, file)
        file.write("]")


def _members(value: object) -> str:
    return _json(value)[1:-1]


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
