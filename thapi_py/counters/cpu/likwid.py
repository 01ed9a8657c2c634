"""Turns the tables of likwid-perfctr into regions with metrics."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters import folders, inputs
from thapi_py.counters.cpu import likwid_events
from thapi_py.counters.cpu.likwid_tables import Block, Row, has_tables, parse
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results, Value
from thapi_py.counters.text import mentions, text_of

WHOLE_PROGRAM = "(whole program)"

_RATES = ("MFLOP/s", "MUOPS/s", "MBytes/s", "MByte/s", "GBytes/s", "MegaEvents/s", "misses/s", "W")
_AMOUNTS = ("GBytes", "GByte", "MBytes", "MByte", "J")
_UNITS = {unit.lower(): unit for unit in (*_RATES, *_AMOUNTS, "MHz", "GHz", "GT/s", "s", "C", "FLOP/Byte")}
_COUNTS = re.compile(
    r"likwid\.(number_of_\w+|total_\w*(stalls|slots)|\w+_flops?_ops)"
)  # amounts with no unit
_NO_AVX512 = "FLOP leave out AVX-512, if the CPU has it: its events were not counted"
_LAST_DECIMAL = 1e-4  # of a printed metric
_RUNTIME = "likwid.runtime_rdtsc_s"
# The rates of all of a group's FLOPs. An A64FX's vectors have 512 bits.
_FLOP_RATES = [
    f"likwid.{kind}mflop_per_s"
    for kind in ("dp_", "sp_", "hp_", "bf16_", "", "fp_rate_", *(f"{p}p_fp_sve512_" for p in "dsh"))
]
_TRAFFIC = re.compile(r"likwid\.(memory|ddr|hbm)_bandwidth_mbytes?_per_s")


def recognises(path: inputs.Source) -> bool:
    """Whether the file has LIKWID's tables."""
    if not Path(path).is_file() or inputs.head(path).startswith(b"SQLite"):
        return False
    return mentions(path, rb"group\d") and has_tables(text_of(path))


def blocks_of(path: inputs.Source) -> tuple[str | None, list[Block]]:
    return parse(text_of(path), str(path))


def read(path: inputs.Source) -> Results:
    device, blocks = blocks_of(path)
    if not blocks:
        raise ThapiError(
            f"{path} holds no table of likwid-perfctr; record one with `likwid-perfctr -g GROUP`"
        )
    results = Results("cpu", device=device)
    add(results, blocks)
    return results


def read_folder(root: Path) -> Results | None:
    """Reads each of LIKWID's files under ``root``. With several, each row's name gets its file's."""
    folder, found = folders.Folder(root), {}
    damaged: list[ThapiError] = []
    for path in folder.files:
        try:
            if recognises(path):
                found[path.relative_to(root)] = read(path)
            else:
                folder.leave_out(path, "it has no table of LIKWID's")
        except ThapiError as error:
            folder.leave_out(path, folders.reason_of(error, path))
            damaged += [] if isinstance(error, inputs.Unreadable) else [error]
    if not found:
        if damaged:
            raise damaged[0]
        return None
    devices, threads = (
        {getattr(each, part) for each in found.values()} - {None} for part in ("device", "threads")
    )
    if len(devices) > 1:
        raise ThapiError(
            f"the recordings are of different CPUs ({', '.join(sorted(devices))}); decode each alone"
        )
    results = Results("cpu", device=next(iter(devices), None), notes=folder.notes())
    results.threads = max(threads, default=None)
    if len(threads) > 1:
        results.notes.append(f"the files were recorded on {min(threads)} to {max(threads)} CPUs")
    for name, each in found.items():
        for kernel in each.kernels:
            kernel.name += f" ({name})" if len(found) > 1 else ""
        results.kernels += each.kernels
        results.units |= each.units
        results.notes += [f"{name}: {note}" for note in each.notes]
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
        if (
            not block.metrics
            and likwid_events.lacks_avx512(_events(block))
            and _NO_AVX512 not in results.notes
        ):
            results.notes.append(_NO_AVX512)
    if results.threads is None:
        results.threads = len({column for block in on_cpus for column in block.columns}) or None


def _name_and_unit(label: str) -> tuple[str, str]:
    """Returns a metric's name and unit.

    LIKWID prints ``DP MFLOP/s`` or ``DP [MFLOP/s]``, depending on its release. Both give the same result.
    """
    label = label.lower().replace("mflops/s", "mflop/s")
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


def _seconds(block: Block) -> list[float] | None:
    """Returns each thread's time. LIKWID prints it up to twice, and either may have the more digits."""
    timed = (*block.info, *block.metrics, *block.events)
    rows = [whole for label, row in timed if "rdtsc" in label.lower() and (whole := _whole(row))]
    return [min(times, key=_last_place) for times in zip(*rows, strict=True)] or None


def _last_place(value: float) -> int:
    return int(Decimal(repr(value)).normalize().as_tuple().exponent)


def _moved(block: Block, seconds: list[float] | None) -> float | None:
    """Returns the bytes of memory traffic, from the figures that LIKWID rounded the least."""
    rows = {_name_and_unit(label)[0]: row for label, row in block.metrics}
    names = [name for name in rows if _TRAFFIC.fullmatch(name)]
    names = [name for name in names if "memory" in name] or names
    if not names or seconds is None or not any(seconds):
        return None
    tick = 1e-6 if any("rdtsc" in label.lower() for label, _ in block.info) else _LAST_DECIMAL
    total = rounding = 0.0
    for name in names:
        if (rates := _whole(rows[name])) is None:
            return None
        volumes = _whole(rows.get(name.replace("bandwidth_m", "data_volume_g").removesuffix("_per_s")))
        for rate, time, volume in zip(rates, seconds, volumes or [0.0] * len(rates), strict=True):
            # Each estimate is its possible error and its bytes.
            estimates = [(1e6 * (rate * min(tick, _step(time)) + time * _step(rate)), 1e6 * rate * time)]
            if volume:
                estimates.append((1e9 * _step(volume), 1e9 * volume))
            error, moved = min(estimates)
            total, rounding = total + moved, rounding + error
    # The events are exact. But a group may scale them, as one that counts only some channels does.
    counted = likwid_events.memory_bytes(_events(block))
    return counted if counted is not None and abs(counted - total) <= rounding else total


def _step(metric: float) -> float:
    """Returns the worth of a metric's last digit. A very small or large one is printed with an exponent."""
    return _LAST_DECIMAL if _LAST_DECIMAL / 2 <= metric < 1e6 else metric * 1e-6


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
    seconds = _seconds(block)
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

    flops = likwid_events.flops(events)
    if flops is None:
        flops = _integral(next((rows[name] for name in _FLOP_RATES if name in rows), None), seconds)
    moved = _moved(block, seconds)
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
        elif unit in _AMOUNTS or unit == "s" or _COUNTS.fullmatch(name):
            put(name, unit, per_call(sum(values)), absent)
        else:
            put(name, unit, Value.of([sum(values)] if team and unit in _RATES else values), absent)
    for name, total in events.items():
        put(f"event.{name}", "events", per_call(total), absent)
    return kernel
