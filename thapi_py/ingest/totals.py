"""Condenses a trace, a batch at a time, to one row per thread, device and name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from thapi_py.analysis import telemetry
from thapi_py.tables.naming import command_names, transfer_names
from thapi_py.tables.schemas import TELEMETRY, TOTAL_KEYS, TOTALS, Batch, conform

_THREAD = ("host", "rank", "pid", "tid", "backend")
_PARTS_BETWEEN_MERGES = 64


def condensed(batches: Iterable[Batch], with_details: bool) -> pl.DataFrame:
    """With names as recorded. ``with_details`` keeps work sizes and the like apart."""
    parts = [TOTALS.to_frame()]
    for batch in batches:
        parts += pl.collect_all(_condense(batch, with_details), engine="in-memory")  # faster for a batch
        if len(parts) > _PARTS_BETWEEN_MERGES:
            parts = [merge(pl.concat(parts), TOTAL_KEYS)]
    return pl.concat(parts)


def with_telemetry(batches: Iterable[Batch], with_details: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """What ``condensed`` gives, and rows of ``tables.TELEMETRY``."""
    samples: list[pl.DataFrame] = []

    def passing() -> Iterator[Batch]:
        for batch in batches:
            samples.extend(frame.collect() for frame in batch.samples)
            yield batch

    rows = condensed(passing(), with_details)
    return rows, telemetry.condensed(pl.concat(samples)) if samples else TELEMETRY.to_frame()


def renamed(rows: pl.DataFrame, long_copy_names: bool) -> pl.DataFrame:
    """With names as the tally shows them."""
    is_device = pl.col("table") == "device"
    commands = command_names(rows["name"], long_copy_names)
    name = pl.when(is_device).then(commands).otherwise(transfer_names(rows["name"], long_copy_names))
    return rows.with_columns(name=name)


def merge(rows: pl.DataFrame, keys: Iterable[str]) -> pl.DataFrame:
    return rows.group_by(list(keys)).agg(
        pl.col("count", "errors", "total").sum(), pl.col("min").min(), pl.col("max").max()
    )


def _condense(batch: Batch, with_details: bool) -> Iterator[pl.LazyFrame]:
    detail = ["detail"] if with_details else []
    duration = pl.col("duration")
    for calls in batch.calls:
        own = {"self": "self_time"} if "self_time" in calls.collect_schema() else {}
        yield from _grouped(calls.filter(duration.is_not_null()), ["name"], host="duration", **own)
    for device in batch.device:
        ended = device.filter(duration.is_not_null() | pl.col("error"))
        ended = ended.with_columns(name="raw_name", detail="geometry")
        yield from _grouped(ended, ["device", "subdevice", "name", *detail], device="duration")
    for traffic in batch.traffic:
        moved = traffic.with_columns(name="raw_name", error=False)
        yield from _grouped(moved, ["name", *detail], traffic="bytes")
    for rows in batch.totals:
        yield rows if with_details else conform(rows.drop("detail"), TOTALS)


def _grouped(rows: pl.LazyFrame, keys: list[str], **columns: str) -> Iterator[pl.LazyFrame]:
    """Totals for each ``table=column``. Finding the groups is most of the work, and is done once."""
    values = pl.col(*columns.values())
    grouped = (
        rows.with_columns(pl.when(~pl.col("error")).then(values))
        .group_by(*_THREAD, *keys)
        .agg(
            values.sum().name.suffix("_total"),
            values.min().name.suffix("_min"),
            values.max().name.suffix("_max"),
            count=pl.len(),
            errors=pl.col("error").sum(),
        )
    )
    if len(columns) > 1:
        grouped = grouped.collect().lazy()
    for table, column in columns.items():
        figures = {each: f"{column}_{each}" for each in ("total", "min", "max")}
        yield conform(grouped.with_columns(table=pl.lit(table), **figures), TOTALS)
