"""Intel GPUs, through Level Zero Sysman."""

from __future__ import annotations

import contextlib
from ctypes import c_void_p
from typing import Any

from thapi_py.telemetry import intel_sysman as zes
from thapi_py.telemetry.source import Absent, Counter, Device, Peak, Settings, Values, scaled, whole

_Parts = list[tuple[c_void_p, Any]]  # handles, with their properties


def find(settings: Settings) -> list[Device]:
    sysman = zes.Sysman()
    devices: list[Device] = []
    for index, handle in enumerate(sysman.devices()):
        with contextlib.suppress(OSError):  # a lost GPU must not hide the others
            properties = sysman.get("zesDeviceGetProperties", handle, zes.DeviceProperties)
            if properties and properties.type == zes.TYPE_GPU:
                devices.append(_Gpu(sysman, index, handle, properties.name.decode(errors="replace")))
    if not devices:
        raise Absent("Level Zero Sysman (no GPU)")
    return devices


def _covering(parts: _Parts) -> list[c_void_p]:
    """Returns one part for the whole device, or else one for each tile, so that nothing counts twice."""
    entire = [handle for handle, properties in parts if not properties.onSubdevice]
    return entire[:1] or list({part.subdeviceId: handle for handle, part in reversed(parts)}.values())


class _Counters:
    """The counters that one Sysman call returns, summed over parts. Each part has its own timestamps."""

    def __init__(self, sysman: zes.Sysman, function: str, kind: Any, parts: list[c_void_p], *fields: str):
        self._sysman, self._function, self._kind, self._parts = sysman, function, kind, parts
        self._counters = {field: [Counter() for _ in parts] for field in fields}
        self.rates()

    def rates(self) -> list[float | None]:
        self.latest = [self._sysman.get(self._function, part, self._kind) for part in self._parts]
        return [
            whole(
                counter.rate(getattr(state, field), state.timestamp / 1e6) if state else None
                for counter, state in zip(counters, self.latest, strict=True)
            )
            for field, counters in self._counters.items()
        ]

    def total(self, field: str) -> float | None:
        return whole(counter.total for counter in self._counters[field]) if all(self.latest) else None


class _Gpu(Device):
    def __init__(self, sysman: zes.Sysman, index: int, handle: c_void_p, description: str) -> None:
        self.name, self.description = f"intel{index}", description
        self._sysman, self._peak = sysman, Peak()

        def parts(plural: str, singular: str, kind: Any) -> _Parts:
            handles = sysman.handles(f"zesDeviceEnum{plural}", handle)
            pairs = [(part, sysman.get(f"zes{singular}GetProperties", part, kind)) for part in handles]
            return pairs if all(properties for _, properties in pairs) else []

        card = sysman.get("zesDeviceGetCardPowerDomain", handle, c_void_p)
        domains = [card] if card else _covering(parts("PowerDomains", "Power", zes.PowerProperties))
        engines = parts("EngineGroups", "Engine", zes.EngineProperties)
        groups = _covering([engine for engine in engines if engine[1].type == zes.ENGINES_ALL])
        sensors = parts("TemperatureSensors", "Temperature", zes.TemperatureProperties)
        self._sensors = [part for part, sensor in sensors if sensor.type == zes.SENSOR_GPU] or [
            part for part, sensor in sensors if sensor.type == zes.SENSOR_GLOBAL
        ]
        modules = parts("MemoryModules", "Memory", zes.MemoryProperties)
        self._modules = [part for part, module in modules if module.location == zes.MEMORY_ON_DEVICE]
        ports, both = sysman.handles("zesDeviceEnumFabricPorts", handle), ("rxCounter", "txCounter")
        self._energy = _Counters(sysman, "zesPowerGetEnergyCounter", zes.Energy, domains, "energy")
        self._activity = _Counters(sysman, "zesEngineGetActivity", zes.Activity, groups, "activeTime")
        self._traffic = _Counters(
            sysman, "zesMemoryGetBandwidth", zes.Bandwidth, self._modules, "readCounter", "writeCounter"
        )
        self._pci = _Counters(sysman, "zesDevicePciGetStats", zes.PciStats, [handle], *both)
        self._fabric = _Counters(sysman, "zesFabricPortGetThroughput", zes.Throughput, ports, *both)

    def read(self) -> Values:
        (microwatts,), (active,) = self._energy.rates(), self._activity.rates()
        traffic = self._traffic.rates()
        # A driver that does not count PCIe bytes may succeed, and leave them at zero.
        pci = self._pci.rates()
        counts_pci = any(stats and (stats.rxCounter or stats.txCounter) for stats in self._pci.latest)
        most = whole(state.maxBandwidth or None if state else None for state in self._traffic.latest)
        degrees = [self._sysman.get("zesTemperatureGetState", part, zes.Degrees) for part in self._sensors]
        memory = [self._sysman.get("zesMemoryGetState", part, zes.MemoryState) for part in self._modules]
        return {
            "pwr": scaled(microwatts or None, 1e-6),  # no rise means that the counter was not refreshed
            "energy": scaled(self._energy.total("energy"), 1e-6),
            "gtemp": max((reading.value for reading in degrees if reading), default=None),
            "busy": None if active is None else min(100, active / 1e4 / len(self._activity.latest)),
            "dram": scaled(whole(traffic), 100 / most) if most else None,
            **dict(zip(("rdmem", "wrmem"), traffic, strict=True)),
            **(dict(zip(("rxpci", "txpci"), pci, strict=True)) if counts_pci else {}),
            **dict(zip(("rdrdma", "wrrdma"), self._fabric.rates(), strict=True)),
            **self._peak.memory(whole(m.size - m.free if m and m.size else None for m in memory)),
        }
