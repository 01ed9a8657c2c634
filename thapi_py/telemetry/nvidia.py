"""NVIDIA GPUs, through NVML. SM activity comes from GPM, or from DCGM where GPM is lacking."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Callable
from typing import Any

from thapi_py.telemetry.nvidia_dcgm import Dcgm
from thapi_py.telemetry.nvidia_gpm import Gpm
from thapi_py.telemetry.source import Absent, Counter, Device, Peak, Settings, Values, scaled


def find(settings: Settings) -> list[Device]:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")  # much faster than importing pynvml to find out
    except OSError:
        raise Absent("NVML (no libnvidia-ml.so.1)") from None
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise Absent(f"NVML ({error})") from None
    dcgm = Dcgm()
    devices: list[Device] = []
    reason = "no GPU"
    try:
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                devices.append(_Gpu(nvml, index, dcgm))
            except nvml.NVMLError as error:  # a lost or forbidden GPU must not hide the others
                reason = str(error)
    finally:
        nvml.nvmlShutdown()
    if not devices:
        raise Absent(f"NVML ({reason})")
    dcgm.start()
    return devices


class _Gpu(Device):
    def __init__(self, nvml: Any, index: int, dcgm: Dcgm) -> None:
        self.name = f"nvidia{index}"
        self._nvml, self._dcgm = nvml, dcgm
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.description = self._ask(nvml.nvmlDeviceGetName) or ""
        self._uuid = self._ask(nvml.nvmlDeviceGetUUID)
        self._energy, self._peak = Counter(), Peak()
        self._joules()
        self._gpm: Gpm | None = None
        try:
            self._gpm = Gpm(nvml, self._handle)
        except nvml.NVMLError as error:
            self._why_no_gpm = str(error)
            dcgm.watch(self._uuid)
        nvml.nvmlInit()  # NVML counts its users, so each device can be closed separately

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(self._handle, *arguments)
        except self._nvml.NVMLError as error:
            if error.value == self._nvml.NVML_ERROR_GPU_IS_LOST:
                raise
            return None

    def _joules(self) -> float | None:
        millijoules = self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption)
        self._energy.rate(millijoules, time.monotonic())
        return None if millijoules is None else scaled(self._energy.total, 1e-3)

    def _watts(self) -> float | None:
        # On most recent GPUs, PowerUsage is a mean over a second, which smears short samples.
        fields = self._ask(self._nvml.nvmlDeviceGetFieldValues, [self._nvml.NVML_FI_DEV_POWER_INSTANT])
        if fields and fields[0].nvmlReturn == self._nvml.NVML_SUCCESS:
            return scaled(fields[0].value.uiVal, 1e-3)
        return scaled(self._ask(self._nvml.nvmlDeviceGetPowerUsage), 1e-3)

    def read(self) -> Values:
        nvml = self._nvml
        use = self._ask(nvml.nvmlDeviceGetUtilizationRates)
        # Prefer version 2: version 1 counts the memory that the driver reserves as used.
        memory = self._ask(nvml.nvmlDeviceGetMemoryInfo, nvml.nvmlMemory_v2)
        memory = memory or self._ask(nvml.nvmlDeviceGetMemoryInfo)
        return {
            "pwr": self._watts(),
            "energy": self._joules(),
            "gtemp": self._ask(nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU),
            "busy": use.gpu if use else None,
            **self._peak.memory(memory.used if memory else None),
            **(self._gpm.read() if self._gpm else self._dcgm.read(self._uuid)),
        }

    def notes(self) -> list[str]:
        trouble = self._gpm.trouble if self._gpm else self._dcgm.trouble(self._uuid)
        if not trouble:
            return []
        reason = f"GPM: {trouble}" if self._gpm else f"GPM: {self._why_no_gpm}; DCGM: {trouble}"
        return [f"{self.name} gives no SM activity or occupancy ({reason})"]

    def close(self) -> None:
        self._dcgm.release(self._uuid)
        if self._gpm:
            with contextlib.suppress(self._nvml.NVMLError):
                self._gpm.close()
        self._nvml.nvmlShutdown()
