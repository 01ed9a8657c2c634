"""Reads a host's CPU samples, a chunk at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.base.errors import ThapiError
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.row_filters import filtered
from thapi_py.ingest.sample_links import SAMPLES, HeldLinks, SpilledLinks
from thapi_py.ingest.stacks import Stacks
from thapi_py.reader.plan import Field, Record
from thapi_py.registry import REGIONS_PROVIDER
from thapi_py.store.folders import CPU_SAMPLES_NAME
from thapi_py.store.stacks import SAMPLE, SAMPLE_COLUMNS
from thapi_py.tables import slices
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.schemas import CPU_SAMPLES, conform

_CHUNK = 1 << 17  # samples


class CpuSamples:
    """``clock_offset`` is from the samples' clock to the trace's."""

    PATHS = Record([f"{REGIONS_PROVIDER}:in_region"], {})
    SWITCHES = Record(
        [f"{REGIONS_PROVIDER}:{each}" for each in ("switched", "inherited")], {"on": Field("on")}
    )
    records = (PATHS, SWITCHES)

    def __init__(self, stacks: Stacks, context: Context, clock_offset: int) -> None:
        self._stacks, self._context = stacks, context
        self._file = _File(stacks, context, clock_offset)
        self._links: HeldLinks | SpilledLinks | None = None
        self._links_calls = False
        self._cut_at: int | None = None  # an earlier sample has no known call or region
        self._switches: list[pl.DataFrame] = []
        context.count(Diagnostic.LOST_CPU_SAMPLES, stacks.contents.lost_samples)

    def prepare(self, options: ReadOptions, cut_at: int | None) -> None:
        """Call it before the first batch. Totals need no sample's call, and its region only for a filter."""
        self._cut_at = cut_at
        self._links_calls, file = not (options.totals_only or options.self_time), self._file
        if file.span and (self._links_calls or options.region is not None):
            self._links = (
                HeldLinks(next(file.chunks())) if file.is_small else SpilledLinks(file.chunks, *file.span)
            )

    def note_calls(self, calls: pl.DataFrame) -> None:
        if self._links and self._links_calls:
            self._links.note_calls(calls)

    def note_records(self, records: Records) -> None:
        if records[self.SWITCHES].height:
            self._switches.append(records[self.SWITCHES].select("pid", "on", start="time"))
        if self._links:
            self._links.note_paths(records[self.PATHS].select("pid", "tid", "path", start="time"))

    def rows(self, options: ReadOptions) -> pl.LazyFrame:
        """Returns rows of ``schemas.CPU_SAMPLES``, once all batches have been noted. A pause has none.

        Those of a large file are read each time that they are collected, which ``slices.computed`` does in
        bounded memory.
        """
        self._switches = self._switches and [pl.concat(self._switches).sort("start", maintain_order=True)]
        if self._file.is_small:
            return pl.concat([CPU_SAMPLES.to_frame().lazy(), *self._chunks(options, None)])
        return slices.deferred(functools.partial(self._chunks, options), CPU_SAMPLES)

    def _chunks(self, options: ReadOptions, columns: list[str] | None) -> Iterator[pl.LazyFrame]:
        needs_links = (
            options.region is not None or columns is None or "call" in columns or "region" in columns
        )
        for rows in self._links.linked() if self._links and needs_links else self._file.chunks():
            yield self._finished(rows.lazy(), options)

    def _finished(self, rows: pl.LazyFrame, options: ReadOptions) -> pl.LazyFrame:
        is_on = pl.lit(not self._stacks.contents.start_paused)
        for switches in self._switches:
            rows = rows.sort("start").join_asof(switches.lazy(), on="start", by="pid", check_sortedness=False)
            is_on = (pl.col("on") != 0).fill_null(is_on)
        if self._cut_at and (links := [each for each in ("path", "call") if each in rows.collect_schema()]):
            rows = rows.with_columns(pl.when(pl.col("start") >= self._cut_at).then(pl.col(links)).name.keep())
        context = self._context
        # Under `iprof mpirun`, only the tracer knows a process's rank. One that has none keeps its parent's.
        rank = (
            pl.col("pid").replace_strict(context.ranks, default=pl.col("rank")) if context.ranks else "rank"
        )
        region = context.paths.innermost() if "path" in rows.collect_schema() else None
        rows = filtered(rows.filter(is_on), context, options).with_columns(
            host=pl.lit(context.host), rank=rank, time="start", region=region
        )
        return conform(self._stacks.of_samples(rows), CPU_SAMPLES)


class _File:
    """The samples that the file had when it was first read, which counts the damage in ``context``."""

    def __init__(self, stacks: Stacks, context: Context, clock_offset: int) -> None:
        self._path, self._clock_offset = stacks.path.with_name(CPU_SAMPLES_NAME), clock_offset
        self._stacks = pl.Series(list(stacks.contents.stacks), dtype=pl.Int64).implode()
        self._processes = pl.DataFrame(
            [(number, *each) for number, each in stacks.contents.processes.items()],
            {"process": pl.Int64, "pid": pl.Int32, "rank": pl.Int32},
            orient="row",
        )
        try:
            self._size = self._path.stat().st_size
        except FileNotFoundError:  # the program was too short for a sample, or only --stacks was given
            self._size = 0
        except OSError as error:
            raise self._unreadable(error) from None
        self.is_small = self._size // SAMPLE.size <= _CHUNK
        self.span: tuple[int, int] | None = None  # the first time and the last
        lost = self._size
        for rows in self.chunks():
            lost -= rows.height * SAMPLE.size
            times = [*rows.select(first=pl.min("start"), last=pl.max("start")).row(0), *(self.span or ())]
            self.span = min(times), max(times)
        context.count(Diagnostic.DAMAGED_BYTES, lost, f"{self._path} is corrupt or cut short")

    def chunks(self) -> Iterator[pl.DataFrame]:
        """Yields rows of ``sample_links.SAMPLES``, at least one at a time."""
        if not (count := self._size // SAMPLE.size):
            return
        try:
            with self._path.open("rb") as file:
                for at in range(0, count, _CHUNK):
                    data = file.read(min(_CHUNK, count - at) * SAMPLE.size)
                    if len(data) >= SAMPLE.size and (rows := self._sound(data)).height:
                        yield rows
        except OSError as error:
            raise self._unreadable(error) from None

    def _sound(self, data: bytes) -> pl.DataFrame:
        count, width = len(data) // SAMPLE.size, len(SAMPLE_COLUMNS)
        words = pl.Series([data[: count * SAMPLE.size]]).bin.reinterpret(
            dtype=pl.Array(pl.Int64, count * width)
        )
        numbers = words.explode()
        rows = pl.DataFrame({name: numbers.gather_every(width, at) for at, name in enumerate(SAMPLE_COLUMNS)})
        rows = rows.join(self._processes, on="process", maintain_order="left").filter(
            pl.col("stack").is_in(self._stacks),
            pl.col("time", "duration").is_between(0, 2**61),
            pl.col("tid").is_between(0, 2**31 - 1),
        )
        return rows.with_columns(start=pl.col("time") + self._clock_offset).select(*SAMPLES).cast(SAMPLES)

    def _unreadable(self, error: OSError) -> ThapiError:
        return ThapiError(f"cannot read {self._path}: {error.strerror}")
