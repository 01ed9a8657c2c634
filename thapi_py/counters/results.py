"""The results of ``thapi metrics``, for GPU kernels and CPU regions alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from thapi_py.base.errors import ThapiError
from thapi_py.regions import region_totals

# The metrics that a roofline needs, per launch of a kernel or per call of a region.
FLOPS = {"gpu": "compute.total_flops", "cpu": region_totals.FLOPS}
BYTES = {"gpu": "memory.bytes_transferred_hbm", "cpu": region_totals.BYTES}


class Value(NamedTuple):
    """A quantity's minimum, mean and maximum over the replays and over the launches in a row."""

    min: float
    avg: float
    max: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Value:
        return cls(min(values), sum(values) / len(values), max(values))


@dataclass
class Kernel:
    """One row of results: a GPU kernel or a CPU region."""

    name: str
    calls: int = 1
    duration_us: Value | None = None  # of one call
    metrics: dict[str, Value] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why each of the other metrics has no value
    counters: dict[str, Value] = field(default_factory=dict)  # what the metrics were computed from
    # The average launch's work on tensor or matrix cores, by source type, as in "bf16" or "sparse int8".
    matrix_operations: dict[str, float] = field(default_factory=dict)


@dataclass
class Results:
    kind: Literal["gpu", "cpu"]
    kernels: list[Kernel] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)  # by metric
    device: str | None = None  # as in "MI300X"
    architecture: str | None = None  # as in "gfx942"
    threads: int | None = None  # the number of CPUs that the regions ran on
    peak_gflops: float | None = None  # from the table of known GPUs
    peak_gbytes_per_s: float | None = None
    notes: list[str] = field(default_factory=list)  # warnings, for stderr
    peak_matrix_gflops: dict[str, float] = field(default_factory=dict)  # by source type


class Unfinished(ThapiError):
    """The program failed or ran out of time. ``results`` has the passes or calls that had finished."""

    def __init__(self, message: str, results: Results, status: int = 1) -> None:
        super().__init__(message, status)
        self.results = results
