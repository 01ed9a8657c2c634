"""Reduces a trace to what the report plots, in memory that does not grow with its length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from thapi_py.analysis.long_rows import Parts, reduced
from thapi_py.analysis.timeseries import copy_rates, utilisation
from thapi_py.analysis.timeseries.bins import Bins
from thapi_py.base.parallel import Progress
from thapi_py.tables.batch import Batch

# Bin n of a histogram begins at 10 ** (n / BINS_PER_DECADE) ns.
BINS_PER_DECADE = 10
_DURATIONS = pl.Schema(
    {
        "table": pl.String(),
        "name": pl.Categorical(),
        "bin": pl.Int64(),
        "count": pl.Int64(),
        "total": pl.Int128(),
    }
)
_DURATION, _COUNT = pl.col("duration"), pl.col("count")


@dataclass(frozen=True)
class Curves:
    busy: Bins  # by table, host and device
    durations: pl.DataFrame
    rates: pl.DataFrame  # as copy_rates.RATES
    copies: int  # the number of timed copies, including those with no rate
    samples: Bins  # by metric, host and device


def of(batches: Iterable[Batch], on_progress: Progress = lambda _: None) -> Curves:
    busy, rates, samples = (
        utilisation.Utilisation(on_progress),
        copy_rates.CopyRates(on_progress),
        _no_samples(),
    )

    def histograms() -> Iterator[pl.DataFrame]:
        for batch in batches:
            busy.feed(batch)
            rates.feed(batch)
            for rows in batch.samples:
                _add_samples(samples, rows)
            for rows in batch.calls:
                yield _histogram(_unfolded(_timed(rows, "count", "min_duration", "max_duration")), "host")
            for rows in batch.device:
                yield _histogram(_timed(rows).with_columns(count=1, total="duration"), "device")

    durations = _summed(histograms())
    return Curves(busy.finish(), durations, rates.finish(), rates.copies, samples)


def merged(parts: Sequence[Curves]) -> Curves:
    busy, samples = utilisation.empty(), _no_samples()
    busy.absorb([each.busy for each in parts])
    samples.absorb([each.samples for each in parts])
    rates = copy_rates.merged(pl.concat([copy_rates.RATES.to_frame(), *(each.rates for each in parts)]))
    durations = _summed([each.durations for each in parts])
    return Curves(busy, durations, rates, sum(each.copies for each in parts), samples)


def _timed(rows: pl.LazyFrame, *columns: str) -> pl.DataFrame:
    timed = rows.filter(_DURATION.is_not_null(), ~pl.col("error"))
    return timed.select(pl.col("name").cast(pl.Categorical), "duration", *columns).collect()


def _unfolded(calls: pl.DataFrame) -> pl.DataFrame:
    """Of a run of polls only the shortest and the longest are known. The others are put at their mean."""
    is_run, one = (calls["count"] > 1).fill_null(False), pl.lit(1, pl.Int64)
    single = calls.filter(~is_run).select("name", "duration", count=one, total="duration")
    if not is_run.any():
        return single
    runs, rest = calls.filter(is_run), _DURATION - pl.col("min_duration") - pl.col("max_duration")
    ends = (
        runs.select("name", duration=end, count=one, total=end) for end in ("min_duration", "max_duration")
    )
    others = runs.filter(_COUNT > 2).select(
        "name", duration=rest // (_COUNT - 2), count=_COUNT - 2, total=rest
    )
    return pl.concat([single, *ends, others])


def _histogram(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    # The 1e-12 keeps a power of ten in its own bin, whichever way the logarithm rounds.
    number = (_DURATION.clip(1).log10() * BINS_PER_DECADE + 1e-12).floor().cast(pl.Int64)
    counts = rows.group_by("name", bin=number).agg(_COUNT.sum(), pl.col("total").cast(pl.Int128).sum())
    return counts.with_columns(table=pl.lit(table)).select(*_DURATIONS).cast(_DURATIONS)


def _summed(parts: Parts) -> pl.DataFrame:
    return reduced(chain([_DURATIONS.to_frame()], parts), ["table", "name", "bin"], pl.sum("count", "total"))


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
