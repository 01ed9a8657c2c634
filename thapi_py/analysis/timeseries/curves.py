"""Reduces a trace to what the report plots, in memory that does not grow with its length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from thapi_py.analysis.timeseries import copy_rates, utilisation
from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.tables.batch import Batch

# Bin n of a histogram begins at 10 ** (n / BINS_PER_DECADE) ns.
BINS_PER_DECADE = 10
_DURATIONS = pl.Schema(
    {"table": pl.String(), "name": pl.String(), "bin": pl.Int64(), "count": pl.Int64(), "total": pl.Int128()}
)
_PARTS_BETWEEN_MERGES = 32


@dataclass(frozen=True)
class Curves:
    busy: Bins  # by table, host and device
    durations: pl.DataFrame
    rates: pl.DataFrame  # as copy_rates.RATES
    copies: int  # the number of timed copies, including those with no rate
    samples: Bins  # by metric, host and device


def of(batches: Iterable[Batch]) -> Curves:
    busy, rates, samples = utilisation.Utilisation(), copy_rates.CopyRates(), _no_samples()
    durations: list[pl.DataFrame] = []
    for batch in batches:
        busy.feed(batch)
        rates.feed(batch)
        durations += pl.collect_all(
            [_histogram(rows, "host") for rows in batch.calls]
            + [_histogram(rows, "device") for rows in batch.device]
        )
        if len(durations) > _PARTS_BETWEEN_MERGES:
            durations = [_summed(durations)]
        for rows in batch.samples:
            _add_samples(samples, rows)
    return Curves(busy.finish(), _summed(durations), rates.rows, rates.copies, samples)


def merged(parts: Sequence[Curves]) -> Curves:
    busy, samples = utilisation.empty(), _no_samples()
    busy.absorb([each.busy for each in parts])
    samples.absorb([each.samples for each in parts])
    rates = copy_rates.merged(pl.concat([copy_rates.RATES.to_frame(), *(each.rates for each in parts)]))
    durations = _summed([each.durations for each in parts])
    return Curves(busy, durations, rates, sum(each.copies for each in parts), samples)


def _histogram(rows: pl.LazyFrame, table: str) -> pl.LazyFrame:
    duration = pl.col("duration")
    # The 1e-12 keeps a power of ten in its own bin, whichever way the logarithm rounds.
    number = (duration.clip(1).log10() * BINS_PER_DECADE + 1e-12).floor()
    timed = rows.filter(duration.is_not_null(), ~pl.col("error"))
    counts = timed.group_by("name", bin=number).agg(count=pl.len(), total=duration.cast(pl.Int128).sum())
    return counts.with_columns(table=pl.lit(table)).select(*_DURATIONS).cast(_DURATIONS)


def _summed(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([_DURATIONS.to_frame(), *parts]).group_by("table", "name", "bin").sum()


def _no_samples() -> Bins:
    return Bins(
        pl.Schema(dict.fromkeys(["metric", "host", "device"], pl.String())),
        pl.Schema({"count": pl.Int64(), **dict.fromkeys(["sum", "min", "max"], pl.Float64())}),
        [pl.col("count", "sum").sum(), pl.col("min").min(), pl.col("max").max()],
        shift=20,  # a millisecond, or a lone sample would have an axis of 1 ns
    )


def _add_samples(bins: Bins, samples: pl.LazyFrame) -> None:
    time = pl.col("time")
    rows = samples.filter(time.is_not_null(), pl.col("value").is_finite()).collect()
    if rows.height:
        bins.cover(*rows.select(first=time.min(), last=time.max()).row(0))
        bins.add(rows.with_columns(bin=time // bins.width, count=1, sum="value", min="value", max="value"))
