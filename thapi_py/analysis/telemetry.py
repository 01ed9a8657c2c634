"""Computes telemetry means, peaks and energy from condensed samples."""

from __future__ import annotations

import polars as pl

from thapi_py.telemetry.metrics import UNITS

_SERIES = ["host", "device", "metric"]


def summary(rows: pl.DataFrame, per_host: bool) -> pl.DataFrame:
    """Returns a row per device and metric, merged over recordings and, unless ``per_host``, over hosts."""
    # Keep only one of a device's overlapping recordings, since they measured the same energy.
    covered = pl.col("last").cum_max().shift().over(_SERIES)
    rows = rows.sort("first", "last", descending=[False, True])
    rows = rows.filter((pl.col("first") > covered).fill_null(True))
    keys, energy, weight = _SERIES if per_host else _SERIES[1:], pl.col("energy"), pl.col("weight").sum()
    merged = rows.group_by(keys).agg(
        unit=pl.lit(None, pl.String),
        hosts=pl.col("host").n_unique().cast(pl.Int64),
        samples=pl.col("samples").sum(),
        mean=pl.when(weight > 0).then(pl.col("weighted").sum() / weight),
        min=pl.col("min").min(),
        peak=pl.col("peak").max(),
        energy=pl.when(energy.count() > 0).then(energy.sum()),
    )
    unit = pl.col("metric").replace_strict(UNITS, default=None, return_dtype=pl.String)
    mean = pl.col("mean").clip("min", "peak")  # which rounding may pass
    return merged.with_columns(mean, unit=unit).sort(keys)
