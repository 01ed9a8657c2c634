"""Reads Nsight Compute's table: the details page or the raw page, of each launch or as a summary."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from thapi_py.base.errors import ThapiError
from thapi_py.counters.csv_input import CsvTable, cell
from thapi_py.counters.gpu import matrix
from thapi_py.counters.gpu.devices import Device
from thapi_py.counters.gpu.dispatches import DURATION, Dispatch, Format, Recording, one_device
from thapi_py.counters.gpu.formulas import FORMULAS

_DURATION, _PRODUCT = "gpu__time_duration.sum", "device__attribute_display_name"
_CLOCKS = [f"{unit}__cycles_elapsed" for unit in ("smsp", "sm", "gpc")]
_USED = {
    _DURATION,
    *re.findall(r"\w+__[\w.]+", str(FORMULAS["sm_100"])),
    *(f"{clock}.{rollup}" for clock in _CLOCKS for rollup in ("avg", "max")),
}
_PER_CYCLE = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum.per_cycle_elapsed"
_LABELS = {
    "duration": _DURATION,
    **dict.fromkeys(
        ("dram throughput", "sol dram", "sol fb"), "dram__throughput.avg.pct_of_peak_sustained_elapsed"
    ),
    "dram bandwidth": "dram__bytes.sum.per_second",
    "elapsed cycles": "gpc__cycles_elapsed.max",
    "sm active cycles": "sm__cycles_active.avg",
    **dict.fromkeys(("l1/tex hit rate", "l1 hit rate"), "l1tex__t_sector_hit_rate.pct"),
    "l2 hit rate": "lts__t_sector_hit_rate.pct",
    "l2 cache sectors": "lts__t_sectors.sum",
    "achieved occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "sm: pipe tensor cycles active": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "tensor (all)": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
}
# Pairs of a pattern and its replacement. The sum over SMs is the sum over their sub-partitions.
_OTHER_NAMES = [
    (r"gpu__time_duration\.(avg|min|max)$", _DURATION),
    (r"sm(?:sp)?__(?:sass_)?(inst_executed_op_shared_\w+\.sum)$", r"smsp__\1"),
    (r"sm__(sass_thread_inst_executed_\w+\.sum(\.per_cycle_elapsed)?|sass_average_data_.*)$", r"smsp__\1"),
    (r"smsp__((inst_executed_pipe_tensor|pipe_tensor_cycles_active)\.sum)$", r"sm__\1"),
]
_SUMMARY = (
    "the recording is a summary: a metric that reads several counters is computed from their averages, "
    "and its range does not show how launches differ"
)
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_SECONDS = {"": 1, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "n": 1e-9}


def _scale(unit: str, where: str) -> float:
    """Returns the factor that converts ``unit`` to seconds, bytes or plain counts."""
    top, slash, bottom = unit.lower().partition("/")
    if slash:
        return _scale(top, where) / _scale(bottom, where)
    if match := re.fullmatch("([mu\u00b5n]?)s(?:econds?)?", top):
        return _SECONDS[match[1]]
    if match := re.fullmatch("([kmgtp]?)(?:(?:byte|cycle|inst|thread|sector|op)s?|hz)|%|", top):
        return _PREFIXES[match[1] or ""]
    raise ThapiError(f"{where}: unknown unit {unit!r}; export with `ncu --print-units base`")


@cache
def _metric(label: str, unit: str, section: str) -> tuple[str, int] | None:
    """Returns ncu's name for the metric with this label, and how many times the value counts it.

    Returns None if no formula reads that metric.
    """
    label = label.lower()
    if named := re.search(r" \((\w+__[\w.]+)\)$", label):  # --print-metric-name label-name
        label = named[1]
    # The roofline sections weight the instructions by their operations.
    if derived := re.fullmatch(r"derived__smsp__sass_thread_inst_executed_op_(\w+)_pred_on_x(\d)", label):
        return _PER_CYCLE.format(derived[1]), int(derived[2])
    if rate := re.fullmatch(
        r"predicated-on (\w+) (operations|thread instructions executed) per cycle", label
    ):
        lanes = 2 if re.fullmatch(r"h\w+|\w+2", rate[1]) else 1
        if rate[2] == "operations":
            return _PER_CYCLE.format(rate[1]), lanes * (2 if "fma" in rate[1] else 1)
        return _PER_CYCLE.format(rate[1]), 1 if "/" in unit else lanes  # only the unit tells these two apart
    if label == "memory throughput" and "/" in unit:  # the same label is used for a percentage
        return "dram__bytes.sum.per_second", 1
    if label == "sm frequency":
        return f"{'smsp' if 'roofline' in section.lower() else 'gpc'}__cycles_elapsed.avg.per_second", 1
    for pattern, replacement in _OTHER_NAMES:
        label = re.sub(f"^{pattern}", replacement, label)
    if label in _USED or matrix.TENSOR_COUNTER.fullmatch(_total(label)):
        return label, 1
    return (_LABELS[label], 1) if label in _LABELS else None


def _total(rate: str) -> str:
    return rate.removesuffix(".per_cycle_elapsed").removesuffix(".per_second")


class _Layout:
    """Where a table keeps its values: in a column for each metric, or in a row for each."""

    def __init__(self, table: CsvTable) -> None:
        self._table = table
        self.is_wide = any("__" in heading for heading in table.header)
        self.units: list[str] | None = None  # of a wide table
        if self.is_wide:
            self.values = [column for column, heading in enumerate(table.header) if "__" in heading]
            return
        self._label, self._unit = table.require("Metric Name"), table.require("Metric Unit")
        self._section = table.column("Section Name")
        names = ["Metric Value"] if table.column("Average") is None else ["Average", "Minimum", "Maximum"]
        self.values = [table.require(name) for name in names]

    def is_rule(self, row: list[str]) -> bool:
        return not self.is_wide and len(row) > self._label and not row[self._label]

    def entries(self, row: list[str]) -> Iterator[tuple[str, str, str, list[str]]]:
        """Yields each metric's label, unit and section, and its value followed by any extremes."""
        if not self.is_wide:
            texts = [cell(row, column) for column in self.values]
            yield row[self._label], cell(row, self._unit), cell(row, self._section), texts
        elif self.units is None:
            raise ThapiError(f"{self._table.path} lacks the row of units under its header")
        else:
            for column in self.values:
                yield self._table.header[column], cell(self.units, column), "", [row[column]]


def read_csv(table: CsvTable) -> Recording:
    kernel, count = table.require("Kernel Name"), table.column("Invocations")
    number = table.require("ID") if count is None else table.column("ID")
    process, grid, capability = table.column("Process ID"), table.column("Grid Size"), table.column("CC")
    product = table.column("Device")
    telling = [product, *map(table.column, ("Host Name", "Process Name", "Block Size"))]
    layout = _Layout(table)
    numbers = table.numbers([*layout.values, count])
    # A summary has no IDs. Its other columns say which launches a row is of.
    of_metric = {
        *layout.values,
        *map(table.column, ("Section Name", "Body Item Label", "Metric Name", "Metric Unit")),
    }
    about = [column for column in range(len(table.header)) if column not in of_metric]
    launches: dict[tuple[str, ...], Dispatch] = {}
    devices, products = set(), set()
    scales: dict[str, float] = {}  # by counter, of its largest unit
    aside = 0  # the width of the row above, if that was not one of this table
    for line, row in table.rows:
        where = table.where(line)
        if layout.is_wide and not cell(row, number) and not cell(row, kernel):
            layout.units = row
            continue
        if len(row) <= max(number or 0, kernel, *layout.values) and not layout.is_rule(row):
            # Some sections print a sentence, or a small table with its own header, between the rows.
            if len(row) != aside and row[0][:1].isdigit():
                raise ThapiError(f"{where}: the row ends before its values; was the file cut short?")
            aside = len(row)
            continue
        aside = 0
        identity = len(launches) if number is None else numbers.read(row[number], where)
        if identity is None or not row[kernel]:
            raise ThapiError(f"{where}: the row has no ID or no kernel name")
        invocations = numbers.read(cell(row, count), where)
        if invocations is not None and (invocations < 1 or invocations % 1):
            raise ThapiError(f"{where}: {invocations} is not a number of invocations")
        launch = launches.setdefault(
            tuple(cell(row, column) for column in (about if number is None else (process, number, kernel))),
            Dispatch(row[kernel], int(identity), grid=cell(row, grid), launches=int(invocations or 1)),
        )
        launch.process, launch.about = cell(row, process), tuple(cell(row, each) for each in telling)
        devices.add((cell(row, product), cell(row, capability)))
        for label, unit, section, texts in layout.entries(row):
            if label.lower() == _PRODUCT:
                products.add((texts[0], cell(row, capability)))
            if not (metric := _metric(label, unit, section)) or metric[0] in launch.counters:
                continue
            name, weight = metric
            # --print-metric-instances lists the instances in brackets.
            amounts = [numbers.read(text.partition("(")[0].removesuffix("%"), where) for text in texts]
            if amounts[0] is None:
                continue
            if not unit and (name == _DURATION or name.startswith("dram__bytes")):
                raise ThapiError(f"{where}: {label} has no unit")
            scale = _scale(unit, where)
            scales[name] = max(scale, scales.get(name, 0))
            average, *ends = (float(each) * scale / weight for each in amounts if each is not None)
            launch.counters[name] = average
            if launch.launches > 1 and ends:
                launch.ranges[name] = min(ends), max(ends)
    for launch in launches.values():
        _complete(launch)
    scales[DURATION] = round(scales.pop(_DURATION, 0) * 1e9)
    return Recording(
        sorted(launches.values(), key=lambda launch: launch.id),
        one_device([_device(*device) for device in sorted(products or devices)]),
        [_SUMMARY] if any(launch.launches > 1 for launch in launches.values()) else [],
        _format(table, layout, max(scales.values()) > 1),
        {name: scale / 100 for name, scale in scales.items()},  # ncu prints at least two decimals
    )


def _format(table: CsvTable, layout: _Layout, is_scaled: bool) -> Format:
    # The table of ncu's text has these columns for every page, but may leave them empty.
    is_summary, has_sections = (
        any(cell(row, column) for _, row in table.rows)
        for column in map(table.column, ("Invocations", "Section Name"))
    )
    container = "text" if table.delimiter == " " else "csv"
    return Format(is_summary, container, is_scaled, has_sections, not layout.is_wide)


def _complete(launch: Dispatch) -> None:
    """Sets the duration and the work on tensor cores."""
    counters = launch.counters
    hertz = next((counters[name] for clock in _CLOCKS if (name := f"{clock}.avg.per_second") in counters), 0)
    names = (f"{clock}.{rollup}" for rollup in ("avg", "max") for clock in _CLOCKS)
    cycles = next((counters[name] for name in names if name in counters), 0)
    seconds = counters.pop(_DURATION, 0) or (cycles / hertz if hertz else 0)
    launch.duration_ns = round(seconds * 1e9, 3) or None
    if ends := launch.ranges.pop(_DURATION, None):
        launch.duration_range = round(ends[0] * 1e9, 3), round(ends[1] * 1e9, 3)
    for name, rate in list(counters.items()):
        span = seconds if name.endswith(".per_second") else seconds * hertz
        if span and matrix.TENSOR_COUNTER.fullmatch(_total(name)):
            counters.setdefault(_total(name), rate * span)
    # Set the tensor total only if it is not 0: the counter for this kernel's type may be missing.
    if kinds := matrix.operations(counters):
        counters[matrix.TENSOR_FLOP] = sum(n for kind, n in kinds.items() if not matrix.is_integer(kind))


def _device(product: str, capability: str) -> Device:
    # A spreadsheet turns 12.0 into 12, 12,0 or 1.20E+01.
    is_number = re.fullmatch(r"\d+([.,]\d+)?([eE]\+?0?\d)?", capability)
    architecture = f"sm_{Decimal(capability.replace(',', '.')) * 10:.0f}" if is_number else "nvidia"
    return Device(product if re.search("[A-Za-z]", product) else None, architecture)
