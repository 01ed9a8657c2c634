"""The table of known GPUs and their peak rates."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from thapi_py.counters.gpu.matrix import SPARSE

# Dense FLOP per cycle of the tensor or matrix cores of one CU or SM, by source type.
_MATRIX_FLOPS = {
    "gfx90a": {"fp64": 256, "fp32": 256, "fp16": 1024, "bf16": 1024},
    "gfx942": {"fp64": 256, "fp32": 256, "fp16": 2048, "bf16": 2048, "fp8": 4096},
    "gfx950": {"fp64": 128, "fp32": 256, "fp16": 4096, "bf16": 4096, "fp8": 8192},
    "sm_75": {"fp16": 1024, "fp16/bf16/tf32": 1024},  # the second key: FP16 accumulated in FP32
    "sm_80": {"fp64": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048},
    "sm_90": {"fp64": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "fp8": 8192},
}
_HOPPER_TENSOR_MHZ = 1830  # the clock at which NVIDIA rates every type but FP64


@dataclass(frozen=True)
class Device:
    """A GPU: a row of ``DEVICES``, or the few facts that a recording gives."""

    name: str | None = None
    architecture: str | None = None
    compute_units: int | None = None  # CUs or SMs
    mhz: float | None = None
    dies: int | None = None  # XCDs
    peak_gbytes_per_s: float | None = None
    flops_per_cycle: int | None = None  # of one unit's vector pipes, without matrix cores

    @property
    def peak_gflops(self) -> float | None:
        if self.compute_units and self.mhz and self.flops_per_cycle:
            return self.compute_units * self.mhz * self.flops_per_cycle / 1000
        return None

    @property
    def peak_matrix_gflops(self) -> dict[str, float]:
        if not (self.compute_units and self.mhz and self.flops_per_cycle):
            return {}
        peaks = {}
        for kind, flops in _MATRIX_FLOPS.get(self.architecture or "", {}).items():
            mhz = _HOPPER_TENSOR_MHZ if self.architecture == "sm_90" and kind != "fp64" else self.mhz
            peaks[kind] = self.compute_units * mhz * flops / 1000
            if self.architecture in ("sm_80", "sm_90") and kind != "fp64":
                peaks[SPARSE + kind] = 2 * peaks[kind]
        return peaks


DEVICES = {
    str(device.name): device
    for device in (
        Device("MI210", "gfx90a", 104, 1700, 1, 1638.4, 128),
        Device("MI250X", "gfx90a", 110, 1700, 1, 1638.4, 128),  # one of its two dies, which is one agent
        Device("MI300A", "gfx942", 228, 2100, 6, 5324.8, 128),
        Device("MI300X", "gfx942", 304, 2100, 8, 5324.8, 128),
        Device("MI325X", "gfx942", 304, 2100, 8, 6000, 128),
        Device("MI350X", "gfx950", 256, 2200, 8, 8000, 128),
        Device("MI355X", "gfx950", 256, 2400, 8, 8000, 128),
        Device("8050S", "gfx1151", 32, 2799, 1, 256, 128),
        Device("8060S", "gfx1151", 40, 2900, 1, 256, 128),
        Device("RX 9070 XT", "gfx1201", 64, 2970, 1, 640, 128),
        Device("T4", "sm_75", 40, 1590, 1, 320, 128),
        Device("A100-SXM4-40GB", "sm_80", 108, 1410, 1, 1555, 128),
        Device("A100-SXM4-80GB", "sm_80", 108, 1410, 1, 2039, 128),
        Device("H100 80GB HBM3", "sm_90", 132, 1980, 1, 3352, 256),
        Device("H200", "sm_90", 132, 1980, 1, 4800, 256),
    )
}


def named(name: str) -> Device | None:
    """Returns the row for a name such as "AMD Instinct MI300X" or "mi300x_a1", or None."""
    words = _words(name)
    if " nvl " in words:  # an NVL model is slower than the one whose name it contains
        return None
    return next((device for known, device in DEVICES.items() if _words(known) in words), None)


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "


def completed(seen: Device) -> Device:
    """Returns ``seen`` with its unknown fields filled from ``DEVICES``."""
    row = named(seen.name or "")
    # Match by shape only for AMD. NVIDIA sells one chip with several kinds of memory, so it needs the name.
    if row is None and (seen.architecture or "").startswith("gfx"):
        shape = (seen.architecture, seen.compute_units)
        alike = [row for row in DEVICES.values() if (row.architecture, row.compute_units) == shape]
        row = min(alike, key=lambda row: abs((row.mhz or 0) - (seen.mhz or 0)), default=None)
    # A partition has the name of the whole GPU but not its peaks.
    if row is None or seen.compute_units not in (None, row.compute_units):
        return seen
    return replace(row, **{name: value for name, value in vars(seen).items() if value and name != "name"})
