"""Reads a trace host by host, applies the rules, and combines their findings into the advice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from thapi_py.analysis.advice import device_use, idle, imbalance, inputs, late_ranks, rules
from thapi_py.analysis.advice.findings import Advice, Bandwidth, DeviceUse, Finding
from thapi_py.analysis.advice.process import Process
from thapi_py.analysis.mpi.communication import Examined, examine
from thapi_py.base.parallel import Progress, parallel_map
from thapi_py.ingest import ReadOptions, first_time, pipeline, work_units
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostics


@dataclass
class _Host:
    diagnostics: Diagnostics
    starts: int
    is_empty: bool
    findings: list[Finding] = field(default_factory=list)
    loads: list[imbalance.Load] = field(default_factory=list)
    bandwidths: list[Bandwidth] = field(default_factory=list)
    devices: list[DeviceUse] = field(default_factory=list)


class _Open(NamedTuple):
    """What the first pass over a host leaves to the second."""

    gaps: list[pl.DataFrame]
    suspects: list[idle.Suspect]
    cpu_samples: pl.DataFrame


def advise(
    files: TraceFiles, options: ReadOptions, on_progress: Progress, mpi: Examined | None = None
) -> tuple[Advice, Diagnostics, int]:
    """Returns the advice, what was lost, and how often the program resumed the recording.

    ``mpi`` is what ``communication.examine`` gave for these options, if the caller has it already.
    """
    mpi = mpi or examine(files, options, lambda _: on_progress(0))
    options = replace(options, totals_only=False, details=True)
    units = work_units(TraceFiles(files.sources))
    started_paused = any(each.start_paused for each in files.manifests)
    found = list(
        parallel_map(lambda unit, tell: _host(unit, options, started_paused, tell), units, on_progress)
    )
    diagnostics = pipeline.recording_problems(files)
    for host in found:
        diagnostics.update(host.diagnostics)

    findings = _worst([each for host in found for each in host.findings])
    loads = [each for host in found for each in host.loads]
    uneven = late_ranks.finding(mpi, loads, files, options, on_progress) if mpi else None
    # Totals are of no use if recording was paused: a rank's pauses would count as its work.
    if not uneven and not any(host.starts > max(len(host.loads), 1) for host in found):
        uneven = imbalance.finding(loads)
    findings += filter(None, [uneven])
    advice = Advice(
        sorted(findings, key=lambda each: (-each.at_stake, each.rule)),
        sorted((each for host in found for each in host.devices), key=lambda each: each.host or ""),
        _summed([each for host in found for each in host.bandwidths]),
        is_empty=all(host.is_empty for host in found),
        origin=first_time(files, options.reader),
    )
    return advice, diagnostics, sum(host.starts for host in found)


def _host(unit: TraceFiles, options: ReadOptions, started_paused: bool, on_progress: Progress) -> _Host:
    """Analyses one host. It reads the trace again to explain the gaps, rather than keep every call."""

    def tell(count: int) -> None:
        on_progress(count // 2)

    host, (each_devices, suspects, samples) = _examined(unit, options, started_paused, tell)
    if not suspects and not any(each.height for each in each_devices):
        tell(unit.size())
        return host
    gaps = pl.concat(each_devices)

    def explain(batches: Iterator[Batch]) -> pl.DataFrame:
        covers = []
        for calls in map(device_use.api_calls, batches):
            covers.append(device_use.calls_in_gaps(calls, gaps))
            for each in suspects:
                each.note(calls)
        return pl.concat(covers)

    # The call behind a gap may have begun before the region or the time range.
    everything = replace(options, region=None, window=(None, None), details=False, cpu_samples=False)
    calls = pl.concat(pipeline.fold(unit, explain, everything, tell).results)
    sampled = device_use.samples_in_gaps(samples, gaps)
    host.devices = [device_use.explained(use, calls, sampled) for use in host.devices]
    host.findings += [found for each in suspects for found in each.finding(was_sampled=samples.height > 0)]
    return host


def _examined(
    unit: TraceFiles, options: ReadOptions, started_paused: bool, on_progress: Progress
) -> tuple[_Host, _Open]:
    name = unit.sources[0].metadata.hostname
    read = pipeline.fold(unit, lambda each: inputs.gathered(each, options.region), options, on_progress)
    kept = inputs.joined(read.results)
    read.results.clear()
    inputs.arrange(kept)
    pids = pl.concat(each["pid"].unique() for each in (kept.extents, kept.commands, kept.regions))
    host = _Host(read.diagnostics, read.starts, pids.is_empty())
    suspects: list[idle.Suspect] = []
    for pid in pids.unique().sort():
        process = Process(name, pid, kept)
        host.findings += rules.findings(process)
        host.loads += filter(None, [imbalance.load(process)])
        # A pause would look like idle time, and like the program's own code.
        if read.starts <= (pids.n_unique() if started_paused else 0):
            suspects += filter(None, [idle.suspect(process, pid, kept.cpu_samples)])
        timed = process.copies.drop_nulls("time").group_by("source", "destination")
        totals = timed.agg(pl.col("count", "bytes", "time").cast(pl.Int128).sum())
        host.bandwidths += [Bandwidth(f"{row[0]} to {row[1]}", *row[2:]) for row in totals.rows()]
        del process
    measured = list(device_use.measured(name, kept))
    names = {device: " or ".join(sorted(own)) for (_, device), own in read.device_names.items()}
    host.devices = [
        use if use.device is None else replace(use, name=names.get(use.device)) for use, _ in measured
    ]
    return host, _Open([gaps for _, gaps in measured], suspects, kept.cpu_samples)


def _worst(findings: list[Finding]) -> list[Finding]:
    """Keeps each rule's worst finding. Processes run concurrently, so their times do not add up."""
    by_rule = defaultdict(list)
    for each in findings:
        by_rule[each.rule].append(each)
    return [
        replace(min(same, key=lambda each: (-each.at_stake, each.where)), processes=len(same))
        for same in by_rule.values()
    ]


def _summed(bandwidths: list[Bandwidth]) -> list[Bandwidth]:
    sums: dict[str, Bandwidth] = {}
    for each in bandwidths:
        old = sums.get(each.direction, Bandwidth(each.direction, 0, 0, 0))
        sums[each.direction] = replace(
            old, copies=old.copies + each.copies, bytes=old.bytes + each.bytes, time=old.time + each.time
        )
    return sorted(sums.values(), key=lambda each: (-each.bytes, each.direction))
