"""The host: CPU and memory from psutil, power from RAPL."""

from __future__ import annotations

import time

import psutil

from thapi_py.telemetry.rapl import Rapl
from thapi_py.telemetry.source import HOST, Counter, Device, Settings, Values


def find(settings: Settings) -> list[Device]:
    return [_Host(settings)]


class _Host(Device):
    name = HOST

    def __init__(self, settings: Settings) -> None:
        self._rapl = Rapl(settings.sysfs) if settings.reads_host_power else None
        self._notes = self._rapl.notes() if self._rapl else []
        self._cpu = Counter()
        self.read()

    def read(self) -> Values:
        # Not psutil.cpu_percent: it keeps its state per thread, and its first value is meaningless.
        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        return {
            "hostcpu": self._cpu.rate(100 * busy, time.monotonic()),
            "hostmem": psutil.virtual_memory().percent,
            **(self._rapl.read() if self._rapl else {}),
        }

    def notes(self) -> list[str]:
        return self._notes
