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
_FIGURES = ("total", "min", "max")
# With ``ReadOptions.sums``, rows may have some of these and a ``count``, as in ``reader.plan.Sums``.
SUMS = [f"{column}_{figure}" for column in ("duration", "self_time", "bytes") for figure in _FIGURES]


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


def summed_calls(calls: pl.LazyFrame) -> pl.DataFrame:
    """Adds up those of the reader's calls that ended, by ids, before any name is made."""
    ids = ["pid", "tid", "function", "path", "stack", "error"]
    values = [each for each in ("duration", "self_time") if each in calls.collect_schema()]
    rows = calls.select(*ids, *values).drop_nulls("duration").collect(engine="in-memory")
    keys = [each for each in ids if each == "function" or rows[each].min() != rows[each].max()]
    figures = (figure for each in values for figure in _figures(each, *[pl.col(each)] * 3))
    return rows.group_by(keys).agg(pl.exclude(keys).first(), *figures, count=pl.len().cast(pl.Int64))


def _figures(column: str, total: pl.Expr, least: pl.Expr, most: pl.Expr) -> list[pl.Expr]:
    figures = total.cast(pl.Int128).sum(), least.min(), most.max()
    return [figure.alias(f"{column}_{name}") for figure, name in zip(figures, _FIGURES, strict=True)]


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
    present, error = rows.collect_schema(), pl.col("error")
    count, errors, figures = pl.len(), error.sum(), []
    for column in columns.values():
        total = least = most = value = pl.col(column)
        if f"{column}_total" in present:
            total, least, most = (pl.when(value.is_not_null()).then(f"{column}_{each}") for each in _FIGURES)
            count, errors = pl.sum("count"), (error * pl.col("count")).sum()
        elif TotalKind.HOST in columns:  # a row of folded polls stands for calls with nothing inside them
            count, if_one = pl.sum("count"), pl.when(pl.col("count") == 1).then(value)
            least, most = if_one.otherwise("min_duration"), if_one.otherwise("max_duration")
        figures += _figures(column, total, least, most)
    rows = rows.with_columns(pl.when(~error).then(pl.col(*columns.values())))
    grouped = texts.grouped(rows, [*_THREAD, *keys], *figures, count=count, errors=errors)
    if len(columns) > 1:
        grouped = grouped.collect(engine="in-memory").lazy()
    for table, column in columns.items():
        named = {each: f"{column}_{each}" for each in _FIGURES}
        kind = pl.coalesce("direction", pl.lit(table)) if "direction" in keys else pl.lit(table)
        yield conform(grouped.with_columns(table=kind, **named), TOTALS)
