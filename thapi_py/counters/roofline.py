"""Places kernels and regions under a roof."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results


class Roof(NamedTuple):
    gflops: float
    gbytes_per_s: float
    title: str

    @property
    def ridge(self) -> float:
        """In FLOP per byte."""
        return self.gflops / self.gbytes_per_s


@dataclass(frozen=True)
class Point:
    name: str
    intensity: float  # FLOP per byte
    bound: Literal["memory", "compute"]
    gflops: float | None = None  # these three need a duration
    gbytes_per_s: float | None = None
    share: float | None = None  # of the peak that bounds it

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
    """Of one call."""

    name: str
    flops: float
    bytes: float
    microseconds: float | None


def work_of(results: Results) -> tuple[list[Work], list[LeftOut]]:
    """What takes most time comes first."""
    found, left_out = [], []
    for kernel in sorted(results.kernels, key=lambda each: -(_microseconds(each) or 0) * each.calls):
        reason = _why_left_out(kernel, results.kind)
        if reason and (second := _from_rates(kernel)):
            found.append(second)
        elif reason:
            left_out.append(LeftOut(kernel.name, reason))
        else:
            flops, moved = (kernel.metrics[each[results.kind]].avg for each in (FLOPS, BYTES))
            found.append(Work(kernel.name, flops, moved, _microseconds(kernel)))
    return found, left_out


def place(work: Work, roof: Roof) -> Point:
    intensity = work.flops / work.bytes if work.bytes else math.inf
    bound: Literal["memory", "compute"] = "memory" if intensity < roof.ridge else "compute"
    if work.microseconds is None:
        return Point(work.name, intensity, bound)
    gflops, gbytes = (each / work.microseconds / 1000 for each in (work.flops, work.bytes))
    share = gbytes / roof.gbytes_per_s if bound == "memory" else gflops / roof.gflops
    return Point(work.name, intensity, bound, gflops, gbytes, share)


def _from_rates(kernel: Kernel) -> Work | None:
    """The work of one second, for ncu's roofline section, which has rates and no totals."""
    gflops, intensity = map(kernel.metrics.get, ("compute.hbm_gflops", "compute.hbm_arithmetic_intensity"))
    if not (gflops and intensity and 0 < gflops.avg < math.inf and 0 < intensity.avg < math.inf):
        return None
    return Work(kernel.name, gflops.avg * 1e9, gflops.avg * 1e9 / intensity.avg, 1e6)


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
