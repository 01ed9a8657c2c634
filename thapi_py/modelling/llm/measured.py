"""Sets each device's measured memory and bandwidth beside the theory."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import cast

import polars as pl

from thapi_py.modelling.llm.telemetry import METRICS, Telemetry
from thapi_py.modelling.llm.theory import Theory

FEWEST_SAMPLES = 3
_IDLE_PERCENT = 0.1  # a log shows any smaller share as this
_IDLE_BYTES_PER_SECOND = 10e6
_SLOWEST_STEP = 10  # seconds


@dataclass(frozen=True, kw_only=True)
class Measured:
    """Rates are in bytes a second, and shares are from 0 to 1. What is not known is None."""

    host: str | None
    device: str
    memory_bytes: int | None  # the most in use
    has_traffic_samples: bool
    busy_samples: int  # those with enough traffic to be decoding
    lasting_ratio: float | None  # of the highest rate that lasted for FEWEST_SAMPLES, to the rate of decoding
    read_bandwidth: float | None
    write_bandwidth: float | None
    bandwidth: float | None  # both together
    peak_bandwidth: float | None
    peak_source: str | None
    share_of_peak: float | None
    implied_seconds: float | None  # of a step that moves the theory's bytes at ``bandwidth``
    least_seconds: float | None  # and at the peak


def compare(theory: Theory, telemetry: Telemetry, peak: float | None) -> list[Measured]:
    """``peak`` is the user's, and overrides what is known of a device."""
    groups = telemetry.samples.filter(pl.col("value").is_finite()).partition_by(
        "host", "device", as_dict=True
    )
    found = [
        _device(theory, host, device, _by_time(rows), telemetry, peak)
        for (host, device), rows in groups.items()
    ]
    known = [each for each in found if each.memory_bytes or each.has_traffic_samples]
    return sorted(known, key=lambda each: _natural(f"{each.host} {each.device}"))


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _by_time(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns a column for each metric. A log's times are whole seconds, so several lines may share one."""
    rows = rows.with_columns(turn=pl.int_range(pl.len()).over("time", "metric"))
    columns = {each: pl.col("value").filter(pl.col("metric") == each).first() for each in METRICS}
    return rows.group_by("time", "turn").agg(**columns).sort("time", "turn")


def _device(
    theory: Theory,
    host: str | None,
    device: str,
    rows: pl.DataFrame,
    telemetry: Telemetry,
    peak: float | None,
) -> Measured:
    counts_bytes = rows["rdmem"].count() > 0
    rate = pl.col("rdmem") + pl.col("wrmem").fill_null(0) if counts_bytes else pl.col("dram")
    rows = rows.with_columns(rate=rate)
    step = theory.step.moved_bytes
    idle = max(_IDLE_BYTES_PER_SECOND, step / _SLOWEST_STEP) if counts_bytes else _IDLE_PERCENT
    busy = rows.filter(pl.col("rate") > idle).sort("rate")
    busy = busy if busy.height >= FEWEST_SAMPLES else busy.clear()
    lasting = cast("float | None", rows["rate"].drop_nulls().rolling_min(FEWEST_SAMPLES).max())
    # Decoding moves most of a run's bytes, so it has the rate at which the median byte moved. A mean would
    # count the loading, the prefill and the samples that were partly idle.
    median = busy.filter(pl.col("rate").cum_sum() >= pl.col("rate").sum() / 2).head(1).to_dicts()
    read, written, percent, total = (
        median[0][each] if median else None for each in ("rdmem", "wrmem", "dram", "rate")
    )

    source, product = "given" if peak else None, telemetry.products.get((host, device))
    if not peak and counts_bytes and percent:
        # A log rounds the percentage, so take it from all the samples.
        both = busy.drop_nulls("dram")
        peak, source = 100 * float(both["rate"].sum()) / float(both["dram"].sum()), "driver"
    elif not peak and product and product.peak_gbytes_per_s:
        peak, source = product.peak_gbytes_per_s * 1e9, product.name
    if counts_bytes:
        bandwidth, share = total, total / peak if total and peak else None
    else:
        bandwidth, share = percent / 100 * peak if percent and peak else None, percent and percent / 100

    # aiu-smi writes 0 where it knows nothing of the memory.
    memory = rows.select(pl.max_horizontal("actmem", "peakmem").max()).item()
    return Measured(
        host=host,
        device=device,
        memory_bytes=round(memory) if memory else None,
        has_traffic_samples=rows["rate"].count() > 0,
        busy_samples=busy.height,
        lasting_ratio=(lasting or 0) / total if total else None,
        read_bandwidth=read,
        write_bandwidth=written,
        bandwidth=bandwidth,
        peak_bandwidth=peak,
        peak_source=source,
        share_of_peak=share,
        implied_seconds=step / bandwidth if bandwidth else None,
        least_seconds=step / peak if peak else None,
    )
