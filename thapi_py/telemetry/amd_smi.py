"""AMD GPUs through ROCm's amdsmi package."""

from __future__ import annotations

import contextlib
import importlib
import io
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from thapi_py.telemetry.source import Counter, Device, Peak, Spaced, Values, scaled, whole

_UNSET = (0xFFFF, 0xFFFF_FFFF, 0xFFFF_FFFF_FFFF_FFFF)  # amdsmi turns only some of these into "N/A"


def devices() -> list[Device]:
    """Returns the GPUs, or an empty list if amdsmi cannot be used."""
    try:
        # Without its library, the import prints to stdout and raises KeyError.
        with contextlib.redirect_stdout(io.StringIO()):
            smi = importlib.import_module("amdsmi")
        smi.amdsmi_init()
    except Exception:
        return []
    users: set[Device] = set()
    found: list[Device] = []
    with contextlib.suppress(smi.AmdSmiException):
        handles = smi.amdsmi_get_processor_handles()
        found = [_Gpu(smi, index, handle, users) for index, handle in enumerate(handles)]
    users.update(found)
    if not found:
        smi.amdsmi_shut_down()
    return found


def _number(value: object, most: float = float("inf")) -> float | None:
    return value if isinstance(value, int | float) and value not in _UNSET and value <= most else None


class _Gpu(Device):
    def __init__(self, smi: Any, index: int, handle: Any, users: set[Device]) -> None:
        self.name = f"amd{index}"
        self._smi, self._handle, self._users = smi, handle, users
        name = (self._ask(smi.amdsmi_get_gpu_asic_info) or {}).get("market_name", "N/A")
        self.description = "AMD GPU" if name == "N/A" else name
        self._energy, self._peak = Counter(), Peak()
        self._links: defaultdict[tuple[str, int], Counter] = defaultdict(Counter)
        # Read xGMI less often: amdsmi decodes the whole metrics table in Python, which costs more than all
        # the rest.
        self._xgmi = Spaced(self._measure_xgmi, 0.9)
        self._joules()
        self._measure_xgmi()

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(self._handle, *arguments)
        except self._smi.AmdSmiException:
            return None

    def _joules(self) -> float | None:
        energy = self._ask(self._smi.amdsmi_get_energy_count) or {}
        count = _number(energy.get("energy_accumulator", energy.get("power")))  # "power" up to ROCm 6.2
        if not count:
            return None
        self._energy.rate(count, time.monotonic())
        return scaled(self._energy.total, energy["counter_resolution"] * 1e-6)

    def _measure_xgmi(self) -> Values:
        table, now = self._ask(self._smi.amdsmi_get_gpu_metrics_info) or {}, time.monotonic()
        values = {}
        for metric, key in (("rdrdma", "xgmi_read_data_acc"), ("wrrdma", "xgmi_write_data_acc")):
            counts = [_number(count) for count in table.get(key, ())]
            rates = [self._links[key, i].rate(n, now) for i, n in enumerate(counts) if n is not None]
            values[metric] = scaled(whole(rates), 1024)
        return values

    def _temperature(self) -> float | None:
        kinds, current = self._smi.AmdSmiTemperatureType, self._smi.AmdSmiTemperatureMetric.CURRENT
        for kind in (kinds.HOTSPOT, kinds.EDGE):
            if degrees := _number(self._ask(self._smi.amdsmi_get_temp_metric, kind, current)):
                return degrees
        return None

    def read(self) -> Values:
        smi = self._smi
        power = self._ask(smi.amdsmi_get_power_info) or {}
        activity = self._ask(smi.amdsmi_get_gpu_activity) or {}
        watts = _number(power.get("current_socket_power")) or _number(power.get("average_socket_power"))
        return {
            "pwr": watts or None,
            "energy": self._joules(),
            "gtemp": self._temperature(),
            "busy": _number(activity.get("gfx_activity"), 100),
            "dram": _number(activity.get("umc_activity"), 100),
            **self._peak.memory(self._ask(smi.amdsmi_get_gpu_memory_usage, smi.AmdSmiMemoryType.VRAM)),
            **self._xgmi.read(),
        }

    def close(self) -> None:
        self._users.remove(self)
        if not self._users:
            self._smi.amdsmi_shut_down()
