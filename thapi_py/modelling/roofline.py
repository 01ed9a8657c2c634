"""The roofline model: finds whether each kernel or region is bound by memory or by compute."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from thapi_py.counters.gpu.matrix import is_integer
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results


class Roof(NamedTuple):
    gflops: float
    gbytes_per_s: float
    title: str
    matrix: Mapping[str, float] = {}  # GFLOP/s by source type. If there are none, ``gflops`` serves all work

    @property
    def ridge(self) -> float:
        """The arithmetic intensity, in FLOP per byte, at which the two limits meet."""
        return self.gflops / self.gbytes_per_s


@dataclass(frozen=True)
class Point:
    name: str
    intensity: float  # FLOP per byte
    bound: Literal["memory", "compute"]
    gflops: float | None = None  # these three need a duration
    gbytes_per_s: float | None = None
    share: float | None = None  # the fraction that it reaches of the peak that bounds it
    matrix_kind: str | None = None  # the matrix type whose peak limits it; None for the vector peak

    @property
    def why_not_drawn(self) -> str | None:
        if self.gflops is None:
            return "it has no duration"
        if not self.intensity:
            return "it does no FLOPs, and the axes are logarithmic"
        if self.intensity == math.inf:
            return "it moves no bytes, so its intensity is infinite"
        return None


class LeftOut(NamedTuple):
    name: str
    reason: str


class Work(NamedTuple):
    """The work and duration of one call."""

    name: str
    flops: float
    bytes: float
    microseconds: float | None
    matrix: Mapping[str, float] = {}  # the part of the FLOPs on tensor or matrix cores, by source type


def work_of(results: Results, is_peak_given: bool) -> tuple[list[Work], list[LeftOut]]:
    """Returns each kernel's work, the most total time first, and the kernels that cannot be placed."""
    found, left_out = [], []
    for kernel in sorted(results.kernels, key=lambda each: -(_microseconds(each) or 0) * each.calls):
        reason = _why_left_out(kernel, results.kind)
        if unfit := _why_no_peak_fits(kernel, results, is_peak_given):
            left_out.append(LeftOut(kernel.name, unfit))
        elif reason and (second := _from_rates(kernel)):
            found.append(second)
        elif reason:
            left_out.append(LeftOut(kernel.name, reason))
        else:
            flops, moved = (kernel.metrics[each[results.kind]].avg for each in (FLOPS, BYTES))
            found.append(Work(kernel.name, flops, moved, _microseconds(kernel), kernel.matrix_operations))
    return found, left_out


def place(work: Work, roof: Roof) -> Point:
    intensity = work.flops / work.bytes if work.bytes else math.inf
    peak, kind = _compute_peak(work, roof)
    bound: Literal["memory", "compute"] = "memory" if intensity < peak / roof.gbytes_per_s else "compute"
    if work.microseconds is None:
        return Point(work.name, intensity, bound, matrix_kind=kind)
    gflops, gbytes = (each / work.microseconds / 1000 for each in (work.flops, work.bytes))
    share = gbytes / roof.gbytes_per_s if bound == "memory" else gflops / peak
    return Point(work.name, intensity, bound, gflops, gbytes, share, kind)


def _compute_peak(work: Work, roof: Roof) -> tuple[float, str | None]:
    """Returns the peak GFLOP/s for this mix of work, and the matrix type that limits it, if any.

    The matrix types run one after another, and vector work runs in parallel with them.
    """
    if not (roof.matrix and work.matrix and work.flops):
        return roof.gflops, None
    nanoseconds = {kind: flops / roof.matrix[kind] for kind, flops in work.matrix.items()}
    vector = (work.flops - sum(work.matrix.values())) / roof.gflops
    if vector > sum(nanoseconds.values()):
        return work.flops / vector, None
    return work.flops / sum(nanoseconds.values()), max(nanoseconds, key=nanoseconds.__getitem__)


def _why_no_peak_fits(kernel: Kernel, results: Results, is_peak_given: bool) -> str | None:
    if integers := list(filter(is_integer, kernel.matrix_operations)):
        cores = "matrix" if (results.architecture or "").startswith(("gfx", "cdna")) else "tensor"
        return f"its {' and '.join(integers)} work on {cores} cores is not FLOPs, so no roof here fits it"
    unknown = [kind for kind in kernel.matrix_operations if kind not in results.peak_matrix_gflops]
    if unknown and not is_peak_given:
        return f"this GPU's peak for {' and '.join(unknown)} matrix work is unknown; give --peak-gflops"
    return None


def _from_rates(kernel: Kernel) -> Work | None:
    """Returns the work of one second, for ncu's roofline section, which has rates and no totals."""
    gflops, intensity = map(kernel.metrics.get, ("compute.hbm_gflops", "compute.hbm_arithmetic_intensity"))
    if not (gflops and intensity and 0 < gflops.avg < math.inf and 0 < intensity.avg < math.inf):
        return None
    flops, total = gflops.avg * 1e9, kernel.metrics.get(FLOPS["gpu"])
    matrix = {}
    if kernel.matrix_operations:
        if not (total and total.avg > 0):  # the matrix share of the work is then unknown
            return None
        matrix = {kind: flops * count / total.avg for kind, count in kernel.matrix_operations.items()}
    return Work(kernel.name, flops, flops / intensity.avg, 1e6, matrix)


def _microseconds(kernel: Kernel) -> float | None:
    return kernel.duration_us.avg if kernel.duration_us and 0 < kernel.duration_us.avg < math.inf else None


def _why_left_out(kernel: Kernel, kind: str) -> str | None:
    reasons = []
    for word, metric in (("FLOPs", FLOPS[kind]), ("bytes", BYTES[kind])):
        if metric not in kernel.metrics:
            usual = "not measured" if kind == "gpu" else f"declare them with region(..., {word.lower()}=)"
            reasons.append(f"its {word} are unknown ({kernel.missing.get(metric, usual)})")
        elif not 0 <= kernel.metrics[metric].avg < math.inf:
            reasons.append(f"its {word} are {kernel.metrics[metric].avg:g}")
    if not reasons and not any(kernel.metrics[each[kind]].avg for each in (FLOPS, BYTES)):
        return "it does no FLOPs and moves no bytes"
    return ", and ".join(reasons) or None
