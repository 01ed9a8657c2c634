"""Samples IBM Spyre devices. Each one's metric file is polled, and a reading combines the latest polls."""

from __future__ import annotations

import time

from thapi_py.telemetry import spyre_file, spyre_paths
from thapi_py.telemetry.source import Device, Settings, Values
from thapi_py.telemetry.spyre_file import Content, Rewriting, Snapshot, Unreadable

_STALE_SECONDS = 3
_IDLE_RATE = 0.001 * 2**30  # up to this rate, aiu-smi assumes that no model is running


def find(settings: Settings) -> list[Device]:
    paths = spyre_paths.metric_files(settings.metric_files)
    return [Spyre(index, path, settings) for index, path in enumerate(paths)]


class _Means:
    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, metric: str, amount: float, weight: float = 1) -> None:
        amounts, weights = self._sums.get(metric, (0, 0))
        self._sums[metric] = (amounts + amount, weights + weight)

    def take(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {metric: amounts / weights for metric, (amounts, weights) in sums.items() if weights}


class Spyre(Device):
    poll_period: float

    def __init__(self, index: int, path: str, settings: Settings) -> None:
        self.name = f"spyre{index}"
        self.path = self.description = path
        self.poll_period = settings.spyre_poll_period
        self._settings = settings
        self._memory_log = spyre_paths.memory_log(index)
        self._file = spyre_file.MetricFile(path)
        self._seen: Content | None = None
        self._is_updated_in_place = False
        self._changed = 0.0
        self._previous: tuple[Snapshot, float] | None = None
        self._means = _Means()
        self._polled = False
        self._latest: Snapshot | None = None
        self._trouble = ""
        self._notes: list[str] = []
        self.poll()
        self._start_reading()

    def poll(self) -> None:
        self._polled = True
        now = time.monotonic()
        try:
            snapshot = self._snapshot(now)
        except Unreadable as trouble:
            self._trouble = str(trouble)
            if not isinstance(trouble, Rewriting):
                self._previous = None
            return
        if self._previous:
            self._add_traffic(self._previous[0], snapshot, now - self._previous[1])
        self._previous, self._latest = (snapshot, now), snapshot
        if snapshot.power is not None:
            self._means.add("pwr", snapshot.power)
            self._means.add("pt_act", self._settings.pt_act.from_power(snapshot.power))

    def read(self) -> Values:
        if not self._polled:
            self.poll()
        latest, values = self._latest, self._means.take()
        self._start_reading()
        self._notes = [] if latest else [f"{self.name}: {self.path} {self._trouble}"]
        if not latest:
            self._previous = None  # or the next rates would include this interval
            return {}
        rates = [values[name] for name in spyre_file.COUNTERS if name in values]
        if not rates:
            values.pop("pt_act", None)
        elif "pt_act" in values and max(rates) <= _IDLE_RATE:
            values["pt_act"] = 0
        return {**values, "gtemp": latest.temperature, **spyre_file.memory(self._memory_log)}

    def notes(self) -> list[str]:
        return self._notes

    def close(self) -> None:
        self._file.close()

    def _start_reading(self) -> None:
        self._means.take()
        self._polled, self._latest = False, None

    def _snapshot(self, now: float) -> Snapshot:
        content, is_same_file = self._file.load()
        if not (is_same_file and self._seen and content.pieces == self._seen.pieces):
            self._changed = now
            if not is_same_file:
                # Writes through mmap may not update the file's mtime, so use the time in its header too.
                self._changed -= max(0, time.time() - max(content.modified, content.snapshot.updated))
                # A writer either updates its file or replaces it each time. So this is another writer.
                if self._is_updated_in_place:
                    self._previous = None
            self._seen, self._is_updated_in_place = content, is_same_file
        if now - self._changed > _STALE_SECONDS:
            raise Unreadable("is stale: nothing is updating it")
        return content.snapshot

    def _add_traffic(self, before: Snapshot, after: Snapshot, seconds: float) -> None:
        if not after.counters or before.counters.keys() != after.counters.keys():
            return
        rises = {}
        for name, new in after.counters.items():
            old = before.counters[name]
            # A counter that fell means a restart, which also reset the counters that are now higher.
            if len(new) != len(old) or any(map(int.__lt__, new, old)):
                return
            rises[name] = sum(new) - sum(old)
        for name, rise in rises.items():
            self._means.add(name, 1024 * rise, seconds)
        # Weight by duration, since an interval's last poll comes early. Cap it at 1, since a late poll says
        # no more than a punctual one.
        weight = min(seconds / self.poll_period, 1)
        self._means.add("busy", 100 * weight * any(rises.values()), weight)
