"""``thapi peaks``."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

import typer

from thapi_py.base import children
from thapi_py.cli import console
from thapi_py.cli.thapi.options import Cpus

if TYPE_CHECKING:
    from thapi_py.modelling.peaks import Peaks


def obtain(cpus: Collection[int], refresh: bool = False) -> Peaks:
    """Returns the cached peaks of these CPUs, or measures and caches them."""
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


def _measure(cpus: Collection[int]) -> Peaks:
    from thapi_py.cli.progress import drawn_bar
    from thapi_py.modelling.peaks import measure

    if not os.isatty(children.stderr):
        return measure(cpus, lambda *_: None)
    # Drawing takes time from the CPUs under test, so it is done only between benchmarks.
    with drawn_bar("Measuring the peaks") as bar:
        [task] = bar.task_ids
        return measure(
            cpus,
            lambda name, done, total: bar.update(
                task, description=f"Measuring {name}", completed=done, total=total, refresh=True
            ),
        )


def peaks(
    cpus: Cpus = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Measure again, even if the peaks are cached.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with rates in GFLOP/s and GB/s.")
    ] = False,
) -> None:
    """Measure this machine's peak FLOP rate and memory bandwidth."""
    import json
    from dataclasses import asdict

    from thapi_py.base import units
    from thapi_py.views.text.screen import filled

    peaks = obtain(cpus or os.sched_getaffinity(0), refresh)
    if as_json:
        console.write(json.dumps(asdict(peaks), indent=2) + "\n")
        return
    lines = [f"{describe(peaks)}, measured on {peaks.date}"]
    for name, peak, unit in (
        ("Double precision", peaks.double, "GFLOP/s"),
        ("Single precision", peaks.single, "GFLOP/s"),
        ("Memory", peaks.memory, "GB/s"),
    ):
        lines.append(f"{name:<16} {peak.rate:9.1f} {unit:<7}  {peak.benchmark} on {units.size(peak.size)}")
    console.write(filled(lines, console.width()))
