"""The metrics that can be sampled, by their names in the ``samples`` table and in ``thapi smi``."""

from __future__ import annotations

from typing import NamedTuple


class Metric(NamedTuple):
    unit: str
    meaning: str
    is_level: bool = False  # a value at one moment; other metrics cover the time since the last sample


METRICS = {
    "hostcpu": Metric("%", "Use of the host's CPUs, summed over them"),
    "hostmem": Metric("%", "Share of the host's memory in use", is_level=True),
    "pwr": Metric("W", "Power"),
    "energy": Metric("J", "Energy since sampling began, where the device counts it", is_level=True),
    "gtemp": Metric("C", "Temperature", is_level=True),
    "busy": Metric("%", "Share of the time with any work on the device"),
    "rdmem": Metric("B/s", "Reads of the device's memory"),
    "wrmem": Metric("B/s", "Writes to it"),
    "rxpci": Metric("B/s", "Received over PCIe"),
    "txpci": Metric("B/s", "Sent over PCIe"),
    "rdrdma": Metric("B/s", "Received from other devices, over NVLink, xGMI, Xe Link or RDMA"),
    "wrrdma": Metric("B/s", "Sent to them"),
    "pt_act": Metric("%", "Spyre only: activity of the matrix units, estimated from power"),
    "actmem": Metric("B", "Device memory in use", is_level=True),
    "peakmem": Metric("B", "The most of it that has been seen in use", is_level=True),
    "smact": Metric("%", "Share of the time that an SM had a warp, averaged over the SMs"),
    "smocc": Metric("%", "Resident warps, as a share of the most that the SMs can hold"),
    "tensor": Metric("%", "Share of the time that the tensor cores were active"),
    "dram": Metric("%", "Share of the memory's bandwidth in use"),
}

_ONLY_UPSTREAM_SAMPLES = {"freq": "MHz", "compute": "%", "copy": "%", "memuse": "%"}
UNITS = _ONLY_UPSTREAM_SAMPLES | {name: metric.unit for name, metric in METRICS.items()}
