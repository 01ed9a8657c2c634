"""The calls and structures of zes_api.h that telemetry needs."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_bool, c_char, c_double, c_uint32, c_uint64, c_void_p
from typing import Any

from thapi_py.telemetry.source import Absent


def _struct(stype: int | None = None, /, **fields: Any) -> Any:
    head = [] if stype is None else [("stype", c_uint32), ("pNext", c_void_p)]
    kind = type("Struct", (ctypes.Structure,), {"_fields_": [*head, *fields.items()]})
    return kind if stype is None else lambda: kind(stype)


_PLACE = {"onSubdevice": c_bool, "subdeviceId": c_uint32}
# The fields named "rest" and "between" are padding. Each "rest" is at least as long as in the header.
DeviceProperties = _struct(
    0x1, coreStype=c_uint32, coreNext=c_void_p, type=c_uint32, between=c_char * 92, name=c_char * 256,
    rest=c_char * 512,
)  # fmt: skip
PowerProperties = _struct(0xD, **_PLACE, rest=c_char * 16)
TemperatureProperties = _struct(0x14, type=c_uint32, **_PLACE, rest=c_char * 24)
EngineProperties = _struct(0x5, type=c_uint32, **_PLACE)
MemoryProperties = _struct(0xB, type=c_uint32, **_PLACE, location=c_uint32, rest=c_char * 16)
MemoryState = _struct(0x1E, health=c_uint32, free=c_uint64, size=c_uint64)
Energy = _struct(energy=c_uint64, timestamp=c_uint64)
Activity = _struct(activeTime=c_uint64, timestamp=c_uint64)
Bandwidth = _struct(readCounter=c_uint64, writeCounter=c_uint64, maxBandwidth=c_uint64, timestamp=c_uint64)
PciStats = _struct(
    timestamp=c_uint64, between=c_uint64 * 2, rxCounter=c_uint64, txCounter=c_uint64, rest=c_char * 16
)
Throughput = _struct(timestamp=c_uint64, rxCounter=c_uint64, txCounter=c_uint64)
Degrees = c_double

TYPE_GPU = SENSOR_GPU = MEMORY_ON_DEVICE = 1
SENSOR_GLOBAL = ENGINES_ALL = 0
_DEVICE_LOST = 0x70000001


class Sysman:
    def __init__(self) -> None:
        try:
            self._loader = ctypes.CDLL("libze_loader.so.1")
        except OSError:
            raise Absent("Level Zero Sysman (no libze_loader.so.1)") from None

    def _call(self, function: str, *arguments: object) -> bool:
        if not hasattr(self._loader, function):
            return False
        status: int = getattr(self._loader, function)(*arguments)
        if status == _DEVICE_LOST:
            raise OSError("the device is lost")
        return status == 0

    def get(self, function: str, handle: c_void_p, kind: Any) -> Any:
        """Returns the structure that the function fills, or None if it fails."""
        result = kind()
        return result if self._call(function, handle, byref(result)) else None

    def handles(self, function: str, *owner: c_void_p) -> list[c_void_p]:
        count = c_uint32()
        if not self._call(function, *owner, byref(count), None) or not count.value:
            return []
        found = (c_void_p * count.value)()
        if not self._call(function, *owner, byref(count), found):
            return []
        return [c_void_p(handle) for handle in found[: count.value]]

    def _devices(self, api: str) -> list[c_void_p]:
        drivers = self.handles(f"{api}DriverGet") if self._call(f"{api}Init", 0) else []
        return [device for driver in drivers for device in self.handles(f"{api}DeviceGet", driver)]

    def devices(self) -> list[c_void_p]:
        if devices := self._devices("zes"):
            return devices
        # Older drivers have no zesInit, and accept core handles for Sysman if this variable is set. Programs
        # must not inherit it.
        was_set = "ZES_ENABLE_SYSMAN" in os.environ
        os.environ.setdefault("ZES_ENABLE_SYSMAN", "1")
        try:
            return self._devices("ze")
        finally:
            if not was_set:
                del os.environ["ZES_ENABLE_SYSMAN"]
