"""Condenses the samples of one recording to a row for each device and metric."""

from __future__ import annotations

import polars as pl

from thapi_py.tables.schemas import SAMPLES, TELEMETRY
from thapi_py.telemetry.metrics import METRICS
from thapi_py.telemetry.source import HOST

_SERIES = ["host", "device", "metric"]
_LEVELS = [name for name, metric in METRICS.items() if metric.is_level]
_NO_SAMPLES = SAMPLES.to_frame()


def condensed(samples: pl.DataFrame) -> pl.DataFrame:
    """Returns rows of ``schemas.TELEMETRY``."""
    condenser = Condenser()
    condenser.add(samples)
    return condenser.rows()


class Condenser:
    """Takes samples in chunks, each later than the one before, and holds only a few rows for each series."""

    def __init__(self) -> None:
        self._waiting = _NO_SAMPLES  # each host's latest reading, of which the next chunk may have more
        self._previous = _NO_SAMPLES  # the last sample of each series that is in the sums
        self._sums: list[pl.DataFrame] = []

    def add(self, samples: pl.DataFrame) -> None:
        time = pl.col("time")
        rows = pl.concat([self._waiting, samples.filter(time.is_not_null(), pl.col("value").is_finite())])
        is_latest = rows.select(time == time.max().over("host")).to_series()
        self._waiting = rows.filter(is_latest)
        self._count(rows.filter(~is_latest))

    def _count(self, samples: pl.DataFrame) -> None:
        time, value, seconds = pl.col("time"), pl.col("value"), pl.col("seconds")
        rows = pl.concat([self._previous.with_columns(is_new=False), samples.with_columns(is_new=True)])
        rows = rows.sort("time", maintain_order=True)
        self._previous = rows.unique(_SERIES, keep="last").drop("is_new")
        # A rate covers the time since the previous sample. For a series' first rate, that is the host's
        # previous sample, which had only levels. Our samples, unlike upstream's, read the host and all
        # devices at once, so every rate uses the host's previous sample, and a gap in a device's data is not
        # credited to its next value.
        ticks = (
            rows.lazy()
            .group_by("host", "time", maintain_order=True)
            .agg(is_ours=(pl.col("device") == HOST).any())
            .with_columns(tick=time.shift().over("host"))
        )
        since = pl.when(~pl.col("is_ours")).then(time.shift().over(_SERIES)).fill_null(pl.col("tick"))
        sums = (
            rows.lazy()
            .join(ticks, on=["host", "time"], nulls_equal=True, maintain_order="left")
            .with_columns(seconds=(time - since) / 1e9, rise=value.diff().clip(lower_bound=0).over(_SERIES))
            .filter("is_new")
            .select(
                *_SERIES,
                "seconds",
                "rise",
                samples=pl.lit(1, pl.Int64),
                total=value,
                integral=value * seconds,
                first=time,
                min=value,
                last=time,
                peak=value,
            )
        )
        merged = (
            pl.concat([*(each.lazy() for each in self._sums), sums])
            .group_by(_SERIES)
            .agg(
                pl.sum("seconds", "rise", "samples", "total", "integral"),
                pl.min("first", "min"),
                pl.max("last", "peak"),
            )
        )
        self._sums = [merged.collect(engine="in-memory")]

    def rows(self) -> pl.DataFrame:
        """Returns rows of ``schemas.TELEMETRY``, once all samples have been added."""
        if self._waiting.is_empty():
            return TELEMETRY.to_frame()
        self._count(self._waiting)
        self._waiting = _NO_SAMPLES
        metric = pl.col("metric")
        is_timed = ~metric.is_in(_LEVELS) & (pl.col("seconds") > 0)
        rows = self._sums[0].with_columns(
            weight=pl.when(is_timed).then("seconds").otherwise("samples"),
            weighted=pl.when(is_timed).then("integral").otherwise("total"),
            integral=pl.when(is_timed).then("integral"),
        )
        counted = rows.filter(metric == "energy", pl.col("samples") > 1).select(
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
        return rows.select(*TELEMETRY).cast(TELEMETRY)
