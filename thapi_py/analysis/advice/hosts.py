"""Reads a trace host by host, applies the rules, and combines their findings into the advice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from thapi_py.analysis.advice import copy_rules, device_use, gaps, idle, imbalance, late_ranks, rules
from thapi_py.analysis.advice.findings import Advice, Bandwidth, DeviceUse, Finding
from thapi_py.analysis.advice.inputs import Inputs
from thapi_py.analysis.advice.processes import Processes
from thapi_py.analysis.mpi.communication import Examined, examine
from thapi_py.analysis.timeseries.utilisation import Unfinished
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
    findings: list[Finding]
    loads: list[imbalance.Load]
    bandwidths: list[Bandwidth]
    devices: list[DeviceUse]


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

    kept = Inputs(options.region, tell)
    read = pipeline.fold(unit, kept.read, options, tell)
    processes = Processes(unit.sources[0].metadata.hostname, kept, tell)
    del kept  # and its temporary files
    uses, largest = device_use.measured(processes)
    names = {device: " or ".join(sorted(own)) for (_, device), own in read.device_names.items()}
    host = _Host(
        read.diagnostics,
        read.starts,
        not processes.pids,
        list(rules.findings(processes)),
        imbalance.loads(processes),
        copy_rules.bandwidths(processes),
        [use if use.device is None else replace(use, name=names.get(use.device)) for use in uses],
    )
    # A pause would look like idle time, and like the program's own code.
    has_paused = read.starts > (len(processes.pids) if started_paused else 0)
    suspects = None if has_paused or not uses else idle.suspects(processes)
    if not suspects and largest.is_empty():
        tell(unit.size())
        return host
    largest = largest.with_row_index("gap")
    covers = gaps.Covers(largest, tell)

    def note(calls: pl.DataFrame) -> None:
        covers.note(calls)
        if suspects:
            suspects.note(calls)

    def explain(batches: Iterator[Batch]) -> pl.DataFrame:
        unfinished = Unfinished()
        for batch in batches:
            unfinished.feed(batch)
            note(gaps.api_calls(batch.calls))
        lasting, left = [unfinished.lasting().lazy()], unfinished.left()
        note(gaps.api_calls(lasting))
        note(gaps.api_calls(lasting, left))
        return left

    def explain_hidden(batches: Iterator[Batch]) -> None:
        for batch in batches:
            note(gaps.api_calls(batch.calls, left))

    # The call behind a gap may have begun before the region or the time range.
    everything = replace(options, region=None, window=(None, None), details=False, cpu_samples=False)
    left = pl.concat(pipeline.fold(unit, explain, everything, tell).results)
    if left.height:
        pipeline.fold(unit, explain_hidden, everything, lambda _: tell(0))
    sampled = gaps.sampled(processes.cpu_samples, largest, tell)
    host.devices = list(gaps.explained(host.devices, covers.totals(), sampled))
    host.findings += suspects.finding() if suspects else []
    return host


def _worst(findings: list[Finding]) -> list[Finding]:
    """Keeps each rule's worst finding. Processes run concurrently, so their times do not add up."""
    by_rule = defaultdict(list)
    for each in findings:
        by_rule[each.rule].append(each)
    return [
        replace(
            min(same, key=lambda each: (-each.at_stake, each.where)),
            processes=sum(each.processes for each in same),
        )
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
