"""The lines of ``thapi smi``, in aiu-smi's layout, so that scripts written for it still work."""

from __future__ import annotations

import csv
import io
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from thapi_py.base.names import printable

_GIB = 2**30
_FORMULA = re.compile(r"'*\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # as in csv_text, which needs Polars


class Column(NamedTuple):
    metric: str
    unit: str
    width: int
    decimals: int
    scale: int = 1


class Listed(NamedTuple):
    id: int
    name: str
    description: str
    is_file: bool


HOST_COLUMNS = (Column("hostcpu", "%", 8, 1), Column("hostmem", "%", 7, 1))
DEVICE_COLUMNS = (Column("pwr", "W", 6, 1), Column("gtemp", "C", 6, 1), Column("busy", "%", 6, 0))
GROUPS = {
    "D": [
        Column(name, "GiB/s", 8, 3, _GIB) for name in ("rdmem", "wrmem", "rxpci", "txpci", "rdrdma", "wrrdma")
    ],
    "U": [Column(name, "GiB", 8, 4, _GIB) for name in ("peakmem", "actmem")],
    "P": [Column("pt_act", "%", 8, 2)],
    "S": [Column(name, "%", 6, 1) for name in ("smact", "smocc")],
    "B": [Column("dram", "%", 6, 1)],
}


def columns(groups: str) -> list[Column]:
    chosen = [column for letter, group in GROUPS.items() if {letter, "A"} & set(groups) for column in group]
    return [*HOST_COLUMNS, *DEVICE_COLUMNS, *chosen]


class Text:
    def __init__(self, shown: Sequence[Column]) -> None:
        self._columns = shown

    def heading(self, devices: Sequence[Listed]) -> str:
        others = [f"# {each.id} {each.name} {each.description}" for each in devices if not each.is_file]
        files = [f"# {each.id} {each.description}" for each in devices if each.is_file]
        lines = [
            *(["#Devices", *others] if others else []),
            *(["#MetricFiles", *files] if files else []),
            "#ID Date      Time    " + self._aligned(column.metric for column in self._columns),
            "#   YYYYMMDD  HH:MM:SS" + self._aligned(column.unit for column in self._columns),
        ]
        return "".join(printable(line).rstrip() + "\n" for line in lines)

    def line(self, device: int | None, when: time.struct_time, values: Mapping[str, float]) -> str:
        cells = self._aligned(_number(column, values) or "-" for column in self._columns)
        return f"{'-' if device is None else device:>3} {time.strftime('%Y%m%d  %H:%M:%S', when)}{cells}\n"

    def _aligned(self, cells: Iterable[str]) -> str:
        return "".join(f" {cell:>{column.width}}" for cell, column in zip(cells, self._columns, strict=True))


class Csv:
    def __init__(self, shown: Sequence[Column]) -> None:
        self._columns = shown

    def heading(self, devices: Sequence[Listed]) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for each in devices:
            start = ["#MetricFile", each.id] if each.is_file else ["#Device", each.id, each.name]
            description = printable(each.description)
            writer.writerow([*start, f"'{description}" if _FORMULA.match(description) else description])
        titles = [f"{column.metric} {column.unit}" for column in self._columns]
        writer.writerow(["ID", "Date (YYYYMMDD)", "Time (HH:MM:SS)", *titles])
        return text.getvalue()

    def line(self, device: int | None, when: time.struct_time, values: Mapping[str, float]) -> str:
        cells = ",".join(_number(column, values) for column in self._columns)
        return f"{'' if device is None else device},{time.strftime('%Y%m%d,%H:%M:%S', when)},{cells}\n"


def _number(column: Column, values: Mapping[str, float]) -> str:
    if column.metric not in values:
        return ""
    value = values[column.metric] / column.scale
    if value > 0:
        value = max(value, 10**-column.decimals)  # so that zero always means none at all
    return f"{value:.{column.decimals}f}"
