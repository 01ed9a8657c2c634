"""Reads a trace, and says what to fix."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.findings import Advice, DeviceUse, Gap
from thapi_py.backends import pipeline
from thapi_py.backends.pipeline import Progress
from thapi_py.reader.stream import Options
from thapi_py.store.sources import Contents
from thapi_py.tables import Batch, Diagnostics


def advise(contents: Contents, options: Options, on_progress: Progress) -> tuple[Advice, Diagnostics]:
    outcome = pipeline.fold(contents, _devices, options, on_progress)
    return Advice(devices=[each for found in outcome.results for each in found]), outcome.diagnostics


def _devices(batches: Iterator[Batch]) -> list[DeviceUse]:
    end = pl.col("start") + pl.col("duration")
    kept = [f.select("host", "device", "kind", "start", end=end).collect() for b in batches for f in b.device]
    found = []
    for (host, device), rows in pl.concat(kept).drop_nulls("end").group_by("host", "device") if kept else ():
        holes = intervals.holes(rows).select("start", duration=pl.col("end") - pl.col("start"))
        copies, kernels = rows.filter(kind="copy"), rows.filter(kind="kernel")
        copying = intervals.length(copies)
        gaps = [Gap(*row, None) for row in holes.sort("duration", descending=True).head(5).rows()]
        overlap = copying - intervals.outside(kernels, copies)
        busy, idle = intervals.length(rows), int(holes["duration"].sum())
        found.append(DeviceUse(host, device, busy, idle, copying, intervals.length(kernels), overlap, gaps))
    return found
