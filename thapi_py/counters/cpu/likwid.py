"""Turns the tables of likwid-perfctr into regions with metrics."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters.cpu.likwid_tables import Block, Row, has_tables, parse
from thapi_py.counters.csv_input import text_of
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results, Value

WHOLE_PROGRAM = "(whole program)"

_RATES = ("MFLOP/s", "MUOPS/s", "MBytes/s", "GBytes/s", "W")
_AMOUNTS = ("GBytes", "MBytes", "J")
_UNITS = {unit.lower(): unit for unit in (*_RATES, *_AMOUNTS, "MHz", "s", "C", "FLOP/Byte")}
_RUNTIME = "likwid.runtime_rdtsc_s"
_WIDTHS = {"SCALAR": 0, "128B_PACKED": 128, "256B_PACKED": 256, "512B_PACKED": 512}
_FLOP_RATES = ("likwid.dp_mflop_per_s", "likwid.sp_mflop_per_s", "likwid.mflop_per_s")


def recognises(path: str | os.PathLike[str]) -> bool:
    try:
        return Path(path).is_file() and has_tables(text_of(Path(path)))
    except ThapiError:
        return False


def blocks_of(path: Path) -> tuple[str | None, list[Block]]:
    return parse(text_of(path), str(path))


def read(path: str | os.PathLike[str]) -> Results:
    device, blocks = blocks_of(Path(path))
    if not blocks:
        raise ThapiError(f"{path} holds no table of likwid-perfctr; record one with -g GROUP")
    results = Results("cpu", device=device)
    add(results, blocks)
    return results


def add(results: Results, blocks: Iterable[Block]) -> None:
    """Adds a row for each block. Groups are counted at different times, so they are not merged."""
    on_cpus = []
    for block in blocks:
        if block.columns[0].startswith("gpu"):
            results.notes.append(f"{block.region or block.group} was counted on a GPU, and is left out")
        else:
            on_cpus.append(block)
    groups = {block.group for block in on_cpus}
    seen = Counter(kernel.name for kernel in results.kernels)
    for block in on_cpus:
        kernel = region(block, results.units)
        if len(groups) > 1:
            kernel.name += f" ({block.group})"
        seen[kernel.name] += 1
        if seen[kernel.name] > 1:
            kernel.name += f" #{seen[kernel.name]}"
        results.kernels.append(kernel)
    if results.threads is None:
        results.threads = len({column for block in on_cpus for column in block.columns}) or None


def _name_and_unit(label: str) -> tuple[str, str]:
    """Returns a metric's name and unit.

    LIKWID prints ``DP MFLOP/s`` or ``DP [MFLOP/s]``, depending on its release. Both give the same result.
    """
    label = label.lower()
    bracketed = re.search(r"\[(.*)\]$", label)
    unit = bracketed[1] if bracketed else _UNITS.get(label.rpartition(" ")[2], "")
    words = re.findall(r"[a-z0-9]+", label.replace("/", " per ").replace("%", " percent "))
    return "likwid." + "_".join(words), _UNITS.get(unit.lower(), unit)


def _whole(row: Row | None) -> list[float] | None:
    return None if row is None or None in row else [value for value in row if value is not None]


def calls_by_thread(block: Block) -> list[float] | None:
    if block.region is None:
        return [1.0] * len(block.columns)
    return _whole(next((row for label, row in block.info if label.lower() == "call count"), None))


def _events(block: Block) -> dict[str, float | None]:
    """Returns each event's total over the threads and over the memory channels, which repeat an event."""
    totals: dict[str, float | None] = {}
    for label, row in block.events:
        name, values = label.upper(), _whole(row)
        if not name.startswith("RUNTIME") and name != "MERGE":
            before = totals.get(name, 0.0)
            totals[name] = None if values is None or before is None else before + sum(values)
    return totals


def _counted_flops(events: dict[str, float | None]) -> float | None:
    """Returns the FLOP count from the raw events. It is exact, while the printed rate has four decimals."""
    for precision, bits in (("DOUBLE", 64), ("SINGLE", 32)):
        lanes = {f"FP_ARITH_INST_RETIRED_{k}_{precision}": max(w // bits, 1) for k, w in _WIDTHS.items()}
        counts = _whole([events.get(name) for name in lanes])
        if counts and sum(name.startswith("FP_ARITH") for name in events) == len(lanes):
            return sum(count * width for count, width in zip(counts, lanes.values(), strict=True))
    return events.get("RETIRED_SSE_AVX_FLOPS_ALL")


def _integral(rates: Row | None, seconds: list[float] | None) -> float | None:
    millions = _whole(rates)
    if millions is None or seconds is None or not any(seconds):
        return None
    return 1e6 * sum(rate * time for rate, time in zip(millions, seconds, strict=True))


def region(block: Block, units: dict[str, str], *, team: bool = True) -> Kernel:
    """Converts a block to a row. With ``team``, the threads make each call together, as in OpenMP."""
    kernel = Kernel(WHOLE_PROGRAM if block.region is None else block.region)
    counts = calls_by_thread(block)
    if counts is None or any(count != int(count) for count in counts):
        raise ThapiError(f"the call count of region {kernel.name} is missing or not a whole number")
    kernel.calls = int(max(counts) if team else sum(counts))
    rows = {_name_and_unit(label)[0]: row for label, row in block.metrics}
    timed = (*block.info, *block.metrics, *block.events)
    seconds = _whole(next((row for label, row in timed if "rdtsc" in label.lower()), None))
    events = _events(block)
    if kernel.calls and seconds and any(seconds):
        kernel.duration_us = Value.of([1e6 * (max(seconds) if team else sum(seconds)) / kernel.calls])
    if not kernel.calls or (events and not any(events.values())):
        why = "every counter read 0, so none was counting" if kernel.calls else "the region never ended"
        kernel.missing = dict.fromkeys((FLOPS["cpu"], BYTES["cpu"], *rows), why)
        return kernel

    def put(name: str, unit: str, value: Value | None, why: str) -> None:
        units[name] = unit
        if value is None:
            kernel.missing[name] = why
        else:
            kernel.metrics[name] = value

    def per_call(total: float | None) -> Value | None:
        return None if total is None else Value.of([total / kernel.calls])

    flops = _counted_flops(events)
    if flops is None:
        flops = _integral(next((rows[name] for name in _FLOP_RATES if name in rows), None), seconds)
    moved = _integral(rows.get("likwid.memory_bandwidth_mbytes_per_s"), seconds)
    unread = "the memory controllers' counters read 0, so they were not counting" if moved == 0 else ""
    put(FLOPS["cpu"], "FLOP", per_call(flops), f"{block.group} gave no count of FLOPs; FLOPS_DP does")
    no_traffic = f"{block.group} gave no count of memory traffic; MEM_DP and MEM do"
    put(BYTES["cpu"], "bytes", per_call(moved or None), unread or no_traffic)

    absent = "LIKWID gave no value"
    for label, row in block.metrics:
        name, unit = _name_and_unit(label)
        values = _whole([value for value, count in zip(row, counts, strict=True) if count])
        if name == _RUNTIME:
            continue
        if unread and name.startswith(("likwid.memory_", "likwid.operational_intensity")):
            put(name, unit, None, unread)
        elif name.startswith("likwid.operational_intensity") and len(row) > 1:
            # Recompute it, since LIKWID divides one thread's FLOPs by the whole socket's bytes.
            put(name, unit, Value.of([flops / moved]) if flops is not None and moved else None, absent)
        elif values is None:
            put(name, unit, None, absent)
        elif unit in _AMOUNTS or unit == "s":
            put(name, unit, per_call(sum(values)), absent)
        else:
            put(name, unit, Value.of([sum(values)] if team and unit in _RATES else values), absent)
    for name, total in events.items():
        put(f"event.{name}", "events", per_call(total), absent)
    return kernel
