"""Turns a monitor's readings into timestamped samples, from the start of sampling to its end."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from thapi_py.telemetry.metrics import METRICS
from thapi_py.telemetry.monitor import Monitor, Reading


class Sample(NamedTuple):
    time: int  # on CLOCK_MONOTONIC
    reading: Reading
    replaces_last: bool = False


def epoch_offset() -> int:
    return time.time_ns() - time.monotonic_ns()


def is_level(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].is_level


def series(monitor: Monitor, interval: float, stop: threading.Event) -> Iterator[Sample]:
    """Yields samples until ``stop`` is set. The first has no rates, which would predate the sampling."""
    levels = {
        device: {metric: value for metric, value in values.items() if is_level(metric)}
        for device, values in monitor.read().items()
    }
    last, before = Sample(time.monotonic_ns(), levels), None
    yield last
    for reading in monitor.readings(interval, stop):
        before, last = last.time, Sample(time.monotonic_ns(), reading)
        yield last
    monitor.poll()
    reading = monitor.read()
    closing = Sample(time.monotonic_ns(), reading)
    # Counters rise in steps, so a rate over a very short last interval would be a false peak or a false zero.
    is_sliver = closing.time - last.time < interval * 1e9 / 2
    yield joined(before, last, closing) if before is not None and is_sliver else closing


def joined(began: int, first: Sample, second: Sample) -> Sample:
    """Merges two consecutive samples into one. ``began`` is the start of the first one's interval."""
    share = (second.time - first.time) / (second.time - began)
    reading = {device: dict(values) for device, values in first.reading.items()}
    for device, values in second.reading.items():
        merged = reading.setdefault(device, {})
        for metric, value in values.items():
            if is_level(metric):
                merged[metric] = value
            elif metric in merged:
                merged[metric] += share * (value - merged[metric])
    return Sample(second.time, reading, replaces_last=True)
