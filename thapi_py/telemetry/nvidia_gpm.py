"""Reads SM activity and traffic from NVML's GPU performance monitoring (GPM), on Hopper and newer."""

from __future__ import annotations

from typing import Any

from thapi_py.telemetry.source import Spaced, Values

_MIB = 1 << 20
# By metric: NVML's id, and the factor that converts to our unit.
_METRICS = {
    "smact": (2, 1),
    "smocc": (3, 1),
    "tensor": (5, 1),
    "dram": (10, 1),
    "txpci": (20, _MIB),
    "rxpci": (21, _MIB),
    "rdrdma": (60, _MIB),
    "wrrdma": (61, _MIB),
}
_LEAST_GAP = 0.1  # seconds: NVML refreshes its counters no faster


class Gpm:
    def __init__(self, nvml: Any, handle: Any) -> None:
        if not nvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
            raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
        self._nvml, self._handle = nvml, handle
        self._older, self._newer = nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()
        self._has_older = False
        self._request = nvml.c_nvmlGpmMetricsGet_t()
        self._request.version = nvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(_METRICS)
        self._entries = self._request.metrics[: len(_METRICS)]
        for entry, (number, _) in zip(self._entries, _METRICS.values(), strict=True):
            entry.metricId = number
        self.trouble = ""
        self._spaced = Spaced(self._measure, _LEAST_GAP)
        try:
            self._spaced.read()
        except nvml.NVMLError:
            self.close()
            raise

    def read(self) -> Values:
        try:
            return self._spaced.read()
        except self._nvml.NVMLError as error:
            self.trouble = str(error)
            return {}

    def _measure(self) -> Values:
        # A failure may mean that the GPU was reset, and samples cannot be compared across a reset.
        comparable, self._has_older = self._has_older, False
        self._nvml.nvmlGpmSampleGet(self._handle, self._newer)
        self._request.sample1, self._request.sample2 = self._older, self._newer
        self._older, self._newer, self._has_older = self._newer, self._older, True
        if not comparable:
            return {}
        self._nvml.nvmlGpmMetricsGet(self._request)
        return {
            name: entry.value * factor
            for entry, (name, (_, factor)) in zip(self._entries, _METRICS.items(), strict=True)
            if entry.nvmlReturn == self._nvml.NVML_SUCCESS and entry.value >= 0
        }

    def close(self) -> None:
        self._nvml.nvmlGpmSampleFree(self._older)
        self._nvml.nvmlGpmSampleFree(self._newer)
