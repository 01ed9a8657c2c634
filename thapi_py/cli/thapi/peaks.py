"""``thapi peaks``."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from thapi_py.cli import console

if TYPE_CHECKING:
    from thapi_py.modelling.peaks import Peaks

SUMMARY = "measure this machine's peak FLOP rate and memory bandwidth"


def add_to(parser: argparse.ArgumentParser) -> None:
    add_cpus(parser)
    parser.add_argument("--refresh", action="store_true", help="measure again, even if the peaks are cached")
    parser.add_argument("--json", action="store_true", help="print JSON, with rates in GFLOP/s and GB/s")
    parser.set_defaults(run=_peaks)


def add_cpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-C",
        "--cpus",
        type=_cpus,
        help="the CPUs to use, as in 0-3,8 (default: all that this process may use)",
    )


def obtain(cpus: Collection[int], refresh: bool = False) -> Peaks:
    from thapi_py.modelling import peaks_cache

    found = None if refresh else peaks_cache.load(cpus)
    if found is None:
        found = _measure(cpus)
        peaks_cache.save(cpus, found)
    for doubt in found.doubts:
        console.log.warning("%s", doubt)
    return found


def describe(peaks: Peaks) -> str:
    return f"{peaks.processor}, {peaks.cpus} CPU{'s' * (peaks.cpus != 1)}"


def _cpus(text: str) -> list[int]:
    allowed, chosen = os.sched_getaffinity(0), set()
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", part.strip())
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
        if not span:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of CPUs such as 0-3,8")
        chosen |= set(span)
    if chosen - allowed:
        raise argparse.ArgumentTypeError(f"this process may not use CPU {min(chosen - allowed)}")
    return sorted(chosen)


def _measure(cpus: Collection[int]) -> Peaks:
    from rich.console import Console
    from rich.progress import Progress

    from thapi_py.modelling.peaks import measure

    if not os.isatty(2):
        return measure(cpus, lambda *_: None)
    # Drawing takes time from the CPUs under test, so it is done only between benchmarks.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Measuring the peaks")
        return measure(
            cpus,
            lambda name, done, total: bar.update(
                task, description=f"Measuring {name}", completed=done, total=total, refresh=True
            ),
        )


def _peaks(options: argparse.Namespace) -> int:
    import json
    from dataclasses import asdict

    from thapi_py.base import units

    peaks = obtain(options.cpus or os.sched_getaffinity(0), options.refresh)
    if options.json:
        console.write(json.dumps(asdict(peaks), indent=2) + "\n")
        return 0
    lines = [f"{describe(peaks)}, measured on {peaks.date}"]
    for name, peak, unit in (
        ("Double precision", peaks.double, "GFLOP/s"),
        ("Single precision", peaks.single, "GFLOP/s"),
        ("Memory", peaks.memory, "GB/s"),
    ):
        lines.append(f"{name:<16} {peak.rate:9.1f} {unit:<7}  {peak.benchmark} on {units.size(peak.size)}")
    console.write("\n".join(lines) + "\n")
    return 0
