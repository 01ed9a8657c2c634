"""Reads the power and energy of the host's CPU packages and memory from RAPL."""

from __future__ import annotations

import os
import time
from pathlib import Path

from thapi_py.telemetry import sysfs
from thapi_py.telemetry.source import Counter, Values, scaled, whole

_MOST_MICROWATTS = 2000e6  # an upper bound for one zone, with room to spare


class Rapl:
    def __init__(self, root: Path) -> None:
        # Count only packages and DRAM. Core and uncore are parts of a package, psys contains it, and
        # intel-rapl-mmio repeats it.
        self._zones = {
            zone / "energy_uj": Counter(sysfs.number(zone / "max_energy_range_uj"), _MOST_MICROWATTS)
            for zone in (root / "class/powercap").glob("intel-rapl:*")
            if sysfs.text(zone / "name").startswith(("package", "dram"))
        }

    def notes(self) -> list[str]:
        if any(path.exists() and not os.access(path, os.R_OK) for path in self._zones):
            return ["the host gives no power or energy (no permission to read RAPL's energy_uj)"]
        return []

    def read(self) -> Values:
        # A virtual machine may show counters that stay at zero.
        readings = [sysfs.number(path) or None for path in self._zones]
        now, counters = time.monotonic(), self._zones.values()
        power = whole(counter.rate(value, now) for counter, value in zip(counters, readings, strict=True))
        energy = None if None in readings else whole(counter.total for counter in counters)
        return {"pwr": scaled(power, 1e-6), "energy": scaled(energy, 1e-6)}
