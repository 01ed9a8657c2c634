"""Finds the devices and reads them all. A device that fails does not affect the others."""

from __future__ import annotations

import contextlib
import importlib
import math
import threading
import time
from collections.abc import Iterator

from thapi_py.telemetry.source import Absent, Device, Settings

_SOURCES = ("host", "nvidia", "amd", "intel", "spyre")

Reading = dict[str, dict[str, float]]  # by device and metric


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self.devices: list[Device] = []
        self.looked_for: list[str] = []  # the sources that were not found, each with the reason
        self._troubles: list[str] = []
        self._said: set[str] = set()
        for name in _SOURCES:
            try:
                self.devices += importlib.import_module(f"{__package__}.{name}").find(settings)
            except Absent as reason:
                self.looked_for.append(str(reason))
            except Exception as error:  # a vendor's library may raise anything
                self.looked_for.append(f"{name} ({error!r})")

    def read(self) -> Reading:
        reading: Reading = {}
        for device in self.devices:
            reading[device.name] = {}
            with self._surviving(device):
                values = device.read().items()
                reading[device.name] = {
                    metric: float(value)
                    for metric, value in values
                    if value is not None and math.isfinite(value)
                }
        return reading

    def poll(self) -> None:
        for device in self.devices:
            if device.poll_period:
                with self._surviving(device):
                    device.poll()

    def readings(self, interval: float, stop: threading.Event) -> Iterator[Reading]:
        """Yields a reading at the end of each interval, until ``stop`` is set. Skips missed intervals."""
        step = min((device.poll_period or interval for device in self.devices), default=interval)
        due = time.monotonic() + interval
        while not stop.wait(max(0, min(step, due - time.monotonic()))):
            self.poll()
            if time.monotonic() >= due:
                yield self.read()
                due += interval * (1 + (time.monotonic() - due) // interval)

    def new_notes(self) -> list[str]:
        notes = [*self._troubles, *(note for device in self.devices for note in device.notes())]
        new = [note for note in dict.fromkeys(notes) if note not in self._said]
        self._said.update(new)
        self._troubles.clear()
        return new

    def drop(self, device: Device) -> None:
        self.devices.remove(device)
        with self._surviving(device):
            device.close()

    def close(self) -> None:
        for device in self.devices:
            with self._surviving(device):
                device.close()

    @contextlib.contextmanager
    def _surviving(self, device: Device) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            trouble = f"{device.name} could not be read ({str(error) or type(error).__name__})"
            if trouble not in self._said and trouble not in self._troubles:
                self._troubles.append(trouble)
