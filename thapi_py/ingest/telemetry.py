"""Condenses the samples of one recording to a row for each device and metric."""

from __future__ import annotations

import polars as pl

from thapi_py.tables.schemas import TELEMETRY
from thapi_py.telemetry.metrics import METRICS
from thapi_py.telemetry.source import HOST

_SERIES = ["host", "device", "metric"]
_LEVELS = [name for name, metric in METRICS.items() if metric.is_level]


def condensed(samples: pl.DataFrame) -> pl.DataFrame:
    """Returns rows of ``schemas.TELEMETRY``."""
    time, value, seconds, metric = pl.col("time"), pl.col("value"), pl.col("seconds"), pl.col("metric")
    rows = samples.lazy().filter(time.is_not_null(), value.is_finite()).sort("time", maintain_order=True)
    # A rate covers the time since the previous sample. For a series' first rate, that is the host's previous
    # sample, which had only levels. Our samples, unlike upstream's, read the host and all devices at once, so
    # every rate uses the host's previous sample, and a gap in a device's data is not credited to its next
    # value.
    ticks = (
        rows.group_by("host", "time", maintain_order=True)
        .agg(is_ours=(pl.col("device") == HOST).any())
        .with_columns(tick=time.shift().over("host"))
    )
    since = pl.when(~pl.col("is_ours")).then(time.shift().over(_SERIES)).fill_null(pl.col("tick"))
    rows = rows.join(ticks, on=["host", "time"], nulls_equal=True, maintain_order="left").with_columns(
        seconds=(time - since) / 1e9
    )
    is_timed = ~metric.first().is_in(_LEVELS) & (seconds.sum() > 0)
    rows = (
        rows.with_columns(name=metric)
        .group_by("host", "device", "name")
        .agg(
            samples=pl.len(),
            first=time.min(),
            last=time.max(),
            weight=pl.when(is_timed).then(seconds.sum()).otherwise(pl.len()),
            weighted=pl.when(is_timed).then((value * seconds).sum()).otherwise(value.sum()),
            min=value.min(),
            peak=value.max(),
            integral=pl.when(is_timed).then((value * seconds).sum()),
            rise=pl.when(pl.len() > 1).then(value.diff().clip(lower_bound=0).sum()),
        )
        .rename({"name": "metric"})
    )
    counted = rows.filter(metric == "energy", pl.col("rise").is_not_null()).select(
        "host", "device", metric=pl.lit("pwr"), counted="rise", began="first", ended="last"
    )
    rows = rows.filter(metric != "energy").join(
        counted, on=_SERIES, how="full", coalesce=True, nulls_equal=True
    )
    rows = rows.with_columns(
        pl.col("samples").fill_null(0),
        first=pl.coalesce("first", "began"),
        last=pl.coalesce("last", "ended"),
        energy=pl.when(metric == "pwr").then(pl.coalesce("counted", "integral")),
    )
    return rows.select(*TELEMETRY).cast(TELEMETRY).collect()
