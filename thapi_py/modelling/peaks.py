"""Measures the peak FLOP rates and memory bandwidth of a set of this machine's CPUs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from thapi_py.base import units
from thapi_py.base.errors import ThapiError
from thapi_py.modelling import likwid_bench
from thapi_py.modelling.likwid_bench import Cache

# Widest first: the ending of a benchmark's name, and the CPU flags that it needs.
_INSTRUCTIONS: tuple[tuple[str, set[str]], ...] = (
    ("_avx512_fma", {"avx512f"}),
    ("_avx512", {"avx512f"}),
    ("_avx_fma", {"avx", "fma"}),
    ("_avx", {"avx"}),
    ("_sse", {"sse2"}),
    ("_sve_fma", {"sve"}),
    ("_sve", {"sve"}),
    ("_neon_fma", {"asimd"}),
    ("_neon", {"asimd"}),
    ("", set()),
)
_BEYOND_CACHES = 10
_LEAST_MEMORY_SET = 512_000_000  # a virtual machine may report less cache than it has
_BYTES_PER_THREAD = 4_000_000_000  # about 0.4 s of any of the benchmarks
_BUSY_PERCENT = 20


@dataclass(frozen=True)
class Peak:
    rate: float  # GFLOP/s or GB/s
    benchmark: str
    size: int  # of the working set


@dataclass(frozen=True)
class Peaks:
    processor: str
    cpus: int
    double: Peak
    single: Peak
    memory: Peak
    date: str
    doubts: list[str]  # reasons why the peaks may be too low


class Step(NamedTuple):
    benchmark: str
    size: int


def processor() -> str:
    return _cpu_info("model name") or _cpu_info("CPU part") or "CPU"


def plan(
    cpus: Collection[int], caches: list[Cache], flags: set[str], benchmarks: Collection[str]
) -> list[Step]:
    """Returns the benchmarks to run: double precision, single precision, then two for memory bandwidth."""

    def widest(*families: str) -> str:
        for family in families:
            for ending, needed in _INSTRUCTIONS:
                if needed <= flags and family + ending in benchmarks:
                    return family + ending
        raise ThapiError(f"likwid-bench has no {families[-1]} benchmark for this CPU; a newer LIKWID may")

    def instances(cache: Cache) -> int:
        return max(1, sum(not group.isdisjoint(cpus) for group in cache.groups))

    sharing = max(1, *(len(group.intersection(cpus)) for group in caches[0].groups))
    small = caches[0].size // 2 // sharing * len(cpus)
    large = max(_LEAST_MEMORY_SET, _BEYOND_CACHES * sum(each.size * instances(each) for each in caches))
    return [
        Step(widest("peakflops"), small),
        Step(widest("peakflops_sp"), small),
        Step(widest("load"), large),
        # Prefer non-temporal stores: an ordinary store first reads its line, which likwid-bench does not
        # count.
        Step(widest("stream_mem", "stream"), large),
    ]


def measure(cpus: Collection[int], tell: Callable[[str, int, int], None]) -> Peaks:
    """Returns the peaks. Calls ``tell(benchmark, number done, number in all)`` before each benchmark."""
    flags = set((_cpu_info("flags") or _cpu_info("Features")).split())
    steps = plan(cpus, likwid_bench.caches(cpus), flags, likwid_bench.benchmarks(cpus))
    free = psutil.virtual_memory().available
    if steps[-1].size > free:
        needed = units.size(steps[-1].size)
        raise ThapiError(f"measuring the bandwidth takes {needed} of memory, and {units.size(free)} is free")
    doubts = _busy(cpus)
    if steps[0].benchmark == "peakflops":
        doubts.append("likwid-bench has no vector benchmark for this CPU, so the FLOP peaks are scalar")
    found = []
    for index, (benchmark, size) in enumerate(steps):
        tell(benchmark, index, len(steps))
        rates = likwid_bench.run(benchmark, size, max(4, _BYTES_PER_THREAD * len(cpus) // size), cpus)
        rate = rates.gflops if benchmark.startswith("peakflops") else rates.gbytes_per_s
        if not rate:
            raise ThapiError(f"likwid-bench measured a rate of 0 with {benchmark}")
        found.append(Peak(rate, benchmark, size // 1000 * 1000))
    memory = max(found[2:], key=lambda each: each.rate)
    return Peaks(processor(), len(cpus), found[0], found[1], memory, time.strftime("%Y-%m-%d"), doubts)


def _busy(cpus: Collection[int]) -> list[str]:
    loads = psutil.cpu_percent(0.25, percpu=True)
    # likwid-bench waits for its slowest thread, so one busy CPU lowers the result.
    load = max((loads[each] for each in cpus if each < len(loads)), default=0)
    if load < _BUSY_PERCENT:
        return []
    return [
        f"a CPU was {load:.0f}% busy when the peaks were measured, so they may be too low; "
        "run `thapi peaks --refresh` when the machine is idle"
    ]


def _cpu_info(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)$", Path("/proc/cpuinfo").read_text(errors="replace"), re.MULTILINE)
    return found[1].strip() if found else ""
