"""Condenses a trace, a batch at a time, to one row per thread, device and name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from thapi_py.ingest import telemetry
from thapi_py.ingest.options import ReadOptions
from thapi_py.tables import slices, texts
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import TOTAL_KEYS, TOTALS, conform
from thapi_py.tables.totals import TotalKind, merge

_THREAD = ("host", "rank", "pid", "tid", "backend")
_PARTS_BETWEEN_MERGES = 64


def condensed(batches: Iterable[Batch], options: ReadOptions) -> pl.DataFrame:
    """Returns rows of ``schemas.TOTALS``, names as recorded. Details and sites keep rows apart."""
    parts = [TOTALS.to_frame()]
    for batch in batches:
        parts += pl.collect_all(_condense(batch, options), engine="in-memory")  # faster at this size
        if len(parts) > _PARTS_BETWEEN_MERGES:
            parts = [merge(pl.concat(parts), TOTAL_KEYS)]
    return pl.concat(parts)


def with_telemetry(batches: Iterable[Batch], options: ReadOptions) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the totals, as ``condensed`` does, and rows of ``schemas.TELEMETRY``."""
    condenser = telemetry.Condenser()

    def passing() -> Iterator[Batch]:
        for batch in batches:
            if batch.samples:
                for rows in slices.computed("samples", pl.concat(batch.samples)):
                    condenser.add(rows)
            yield replace(batch, cpu_samples=[])
            for frame in batch.cpu_samples:
                yield from (
                    Batch(cpu_samples=[each.lazy()]) for each in slices.computed("cpu_samples", frame)
                )

    return condensed(passing(), options), condenser.rows()


def _condense(batch: Batch, options: ReadOptions) -> Iterator[pl.LazyFrame]:
    detail = ["detail"] if options.details else []
    site = ["site"] if options.sites else []
    duration = pl.col("duration")
    for calls in batch.calls:
        own = {TotalKind.SELF: "self_time"} if "self_time" in calls.collect_schema() else {}
        yield from _grouped(
            calls.filter(duration.is_not_null()), ["name", *site], {TotalKind.HOST: "duration", **own}
        )
    for device in batch.device:
        ended = device.filter(duration.is_not_null() | pl.col("error"))
        ended = ended.with_columns(name="raw_name", detail="geometry")
        yield from _grouped(
            ended, ["device", "subdevice", "name", *detail, *site], {TotalKind.DEVICE: "duration"}
        )
    for traffic in batch.traffic:
        moved = traffic.with_columns(name="raw_name", error=False)
        yield from _grouped(moved, ["name", "direction", *detail, *site], {TotalKind.TRAFFIC: "bytes"})
    for samples in batch.cpu_samples:
        named = samples.with_columns(name="function", backend=pl.lit(None, pl.String), error=False)
        yield from _grouped(named, ["name", *site], {TotalKind.CPU: "duration"})
    for rows in batch.totals:
        yield rows if options.details else conform(rows.drop("detail"), TOTALS)


def _grouped(rows: pl.LazyFrame, keys: list[str], columns: dict[TotalKind, str]) -> Iterator[pl.LazyFrame]:
    """Yields the totals of each column. Finding the groups is most of the work, and is done once."""
    values = pl.col(*columns.values())
    count, least, most = pl.len(), [values], [values]
    if TotalKind.HOST in columns:  # a row of folded polls stands for several calls, with nothing inside them
        count, is_one = pl.col("count").sum(), pl.col("count") == 1
        least, most = (
            [pl.when(is_one).then(each).otherwise(extreme) for each in columns.values()]
            for extreme in ("min_duration", "max_duration")
        )
    grouped = texts.grouped(
        rows.with_columns(pl.when(~pl.col("error")).then(values)),
        [*_THREAD, *keys],
        values.cast(pl.Int128).sum().name.suffix("_total"),
        *(each.min().name.suffix("_min") for each in least),
        *(each.max().name.suffix("_max") for each in most),
        count=count,
        errors=pl.col("error").sum(),
    )
    if len(columns) > 1:
        grouped = grouped.collect(engine="in-memory").lazy()
    for table, column in columns.items():
        figures = {each: f"{column}_{each}" for each in ("total", "min", "max")}
        kind = pl.coalesce("direction", pl.lit(table)) if "direction" in keys else pl.lit(table)
        yield conform(grouped.with_columns(table=kind, **figures), TOTALS)
