"""Reads Nsight Compute's CSV, from either its details page or its raw page."""

from __future__ import annotations

import re
from decimal import Decimal

from thapi_py.base.errors import ThapiError
from thapi_py.counters.csv_input import CsvTable, Numbers, cell
from thapi_py.counters.gpu import matrix
from thapi_py.counters.gpu.devices import Device
from thapi_py.counters.gpu.dispatches import Dispatch, Recording, one_device
from thapi_py.counters.gpu.formulas import FORMULAS

_DURATION = "gpu__time_duration.sum"
_USED = {_DURATION, *re.findall(r"\w+__[\w.]+", str(FORMULAS["nvidia"]))}
_LABELS = {
    "duration": _DURATION,
    "dram throughput": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "dram bandwidth": "dram__bytes.sum.per_second",
    "elapsed cycles": "gpc__cycles_elapsed.max",
    "sm active cycles": "sm__cycles_active.avg",
    "l1/tex hit rate": "l1tex__t_sector_hit_rate.pct",
    "l2 hit rate": "lts__t_sector_hit_rate.pct",
    "achieved occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    **{
        f"predicated-on {op} thread instructions executed per cycle": (
            f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum.per_cycle_elapsed"
        )
        for op in ("fadd", "fmul", "ffma", "dadd", "dmul", "dfma")
    },
}
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_SECONDS = {"": 1, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "n": 1e-9}


def _scale(unit: str, where: str) -> float:
    """Returns the factor that converts ``unit`` to seconds, bytes or plain counts."""
    top, slash, bottom = unit.lower().partition("/")
    if slash:
        return _scale(top, where) / _scale(bottom, where)
    if match := re.fullmatch("([mu\u00b5n]?)s(?:econds?)?", top):
        return _SECONDS[match[1]]
    if match := re.fullmatch("([kmgtp]?)(?:(?:byte|cycle|inst|sector|op)s?|hz)|%|", top):
        return _PREFIXES[match[1] or ""]
    raise ThapiError(f"{where}: unknown unit {unit!r}; export with --print-units base")


def _metric(label: str, unit: str, section: str) -> str | None:
    """Returns ncu's metric name for a label, or None if no formula reads that metric."""
    label = label.lower()
    if label == "memory throughput" and "/" in unit:  # the same label is used for a percentage
        return "dram__bytes.sum.per_second"
    if label == "sm frequency" and "roofline" in section.lower():  # elsewhere it means another clock
        return "smsp__cycles_elapsed.avg.per_second"
    if label in _USED or matrix.TENSOR_COUNTER.fullmatch(label):
        return label
    return _LABELS.get(label)


def read_csv(table: CsvTable) -> Recording:
    number, kernel = table.require("ID"), table.require("Kernel Name")
    process, grid, capability = table.column("Process ID"), table.column("Grid Size"), table.column("CC")
    product = table.column("device__attribute_display_name", "Device")
    rows = table.rows
    raw = [column for column, heading in enumerate(table.header) if "__" in heading]
    units: list[str] = []
    if raw:
        if rows and cell(rows[0][1], number):
            raise ThapiError(f"{table.path} lacks the row of units under its header")
        units, rows = (rows[0][1] if rows else []), rows[1:]
        values = raw
    else:
        label, unit, value = (table.require(f"Metric {part}") for part in ("Name", "Unit", "Value"))
        section, values = table.column("Section Name"), [value]
    numbers: Numbers = table.numbers(values)
    launches: dict[tuple[str, str], Dispatch] = {}
    devices = set()
    for line, row in rows:
        where = table.where(line)
        if len(row) <= max(number, kernel, *values) and not (not raw and len(row) > label and not row[label]):
            raise ThapiError(f"{where}: the row ends before its values; was the file cut short?")
        identity = numbers.read(row[number], where)
        if identity is None:
            raise ThapiError(f"{where}: the row has no ID")
        launch = launches.setdefault(
            (cell(row, process), row[number]), Dispatch(row[kernel], int(identity), grid=cell(row, grid))
        )
        devices.add((cell(row, product), cell(row, capability)))
        if raw:
            entries = [(table.header[column], cell(units, column), "", row[column]) for column in raw]
        else:
            entries = [(row[label], cell(row, unit), cell(row, section), cell(row, value))]
        for heading, its_unit, its_section, text in entries:
            name = _metric(heading, its_unit, its_section)
            if name and (amount := numbers.read(text.removesuffix("%"), where)) is not None:
                if not its_unit and (name == _DURATION or name.startswith("dram__bytes")):
                    raise ThapiError(f"{where}: {heading} has no unit")
                launch.counters.setdefault(name, float(amount) * _scale(its_unit, where))
    for launch in launches.values():
        launch.duration_ns = round(launch.counters.pop(_DURATION, 0) * 1e9, 3) or None
        # Set the tensor total only if it is not 0: the counter for this kernel's type may be missing.
        if kinds := matrix.operations(launch.counters):
            launch.counters[matrix.TENSOR_FLOP] = sum(n for k, n in kinds.items() if not matrix.is_integer(k))
    return Recording(
        sorted(launches.values(), key=lambda launch: launch.id),
        one_device([_device(*device) for device in sorted(devices)]),
    )


def _device(product: str, capability: str) -> Device:
    # A spreadsheet turns 12.0 into 12, 12,0 or 1.20E+01.
    is_number = re.fullmatch(r"\d+([.,]\d+)?([eE]\+?0?\d)?", capability)
    architecture = f"sm_{Decimal(capability.replace(',', '.')) * 10:.0f}" if is_number else "nvidia"
    return Device(product if re.search("[A-Za-z]", product) else None, architecture)
