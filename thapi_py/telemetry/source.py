"""The interface of a telemetry source, and helpers. A source is a module with ``find(settings)``."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from thapi_py.telemetry.spyre_activity import SHIPPED, ActivityModel

# By metric. A metric that the device cannot give just now is left out or None, never zero.
Values = Mapping[str, float | None]

HOST = "host"


class Absent(Exception):
    """Raised by ``find`` with what was looked for and why it is absent: "NVML (no libnvidia-ml.so.1)"."""


@dataclass(frozen=True)
class Settings:
    sysfs: Path = field(default_factory=lambda: Path(os.environ.get("THAPI_SYSFS") or "/sys"))
    metric_files: tuple[str, ...] = ()  # Spyre's metric files; overrides those that the environment names
    pt_act: ActivityModel = SHIPPED["decoder"]
    spyre_poll_period: float = 0.1  # seconds; a period of 0.01 takes 4% of a core
    reads_host_power: bool = True


class Device:
    """A device to sample. Its constructor reads the counters once, so that the first ``read`` has rates."""

    name: str  # in the tables, as in "nvidia0"
    description: str = ""
    # Seconds between calls of ``poll``, for a device that must be polled more often than it is read.
    poll_period: float | None = None

    def poll(self) -> None:
        pass

    def read(self) -> Values:
        """Returns the current values. If it raises, the device is skipped for this sample only."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Returns messages for the user, such as why a metric is missing. Each is shown once."""
        return []

    def close(self) -> None:
        pass


class Counter:
    """Turns the readings of a rising counter into rates."""

    def __init__(self, wraps_at: int | None = None, fastest: float = math.inf) -> None:
        self.total: float | None = None  # the sum of the increases so far
        self._wraps_at, self._fastest = wraps_at, fastest
        self._last: tuple[float, float] | None = None

    def rate(self, value: float | None, seconds: float) -> float | None:
        """Returns the increase per second, or None for a first or missing reading and across a reset."""
        if value is None:
            return None
        last, self._last = self._last, (value, seconds)
        if last is None:
            self.total = 0
            return None
        rise, elapsed = value - last[0], seconds - last[1]
        # A fall of less than half the range is a reset, not a wrap. So is one that implies too high a rate.
        if self._wraps_at and -rise > self._wraps_at / 2 and rise + self._wraps_at <= self._fastest * elapsed:
            rise += self._wraps_at
        if rise < 0:
            return None
        self.total = (self.total or 0) + rise
        return rise / elapsed if elapsed > 0 else None


class Peak:
    def __init__(self) -> None:
        self._most = 0.0

    def memory(self, used: float | None) -> Values:
        if used is None:
            return {}
        self._most = max(self._most, used)
        return {"actmem": used, "peakmem": self._most}


class Spaced:
    """Limits ``measure`` to one call every ``seconds``, and returns the last values in between."""

    def __init__(self, measure: Callable[[], Values], seconds: float) -> None:
        self._measure, self._seconds = measure, seconds
        self._values: Values = {}
        self._at = -math.inf

    def read(self) -> Values:
        if time.monotonic() - self._at > self._seconds:
            self._values = {}
            self._values = self._measure()
            self._at = time.monotonic()
        return self._values


def whole(parts: Iterable[float | None]) -> float | None:
    """Returns the sum, or None if any part is missing, since a partial sum would look like the total."""
    values = list(parts)
    known = [value for value in values if value is not None]
    return sum(known) if known and len(known) == len(values) else None


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
