"""Reads the files of rocprofv3 and rocprofiler-compute."""

from __future__ import annotations

import math
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters.csv_input import CsvTable, cell, key, read_csv_table
from thapi_py.counters.gpu.devices import Device
from thapi_py.counters.gpu.dispatches import Dispatch, Recording, one_device, one_launch

_COUNTER = re.compile(
    r"(sq[cg]?|tc[cpa]|t[ad]|grbm|gl[12]c|cp[cf]|spi)_\w+|(fetch|write)_size"
    r"|l2cachehit|occupancypercent|ldsbankconflict"
)


def _name(kernel: str) -> str:
    return re.sub(r"( \[clone \.kd\]| \(\.kd\)|\.kd)$", "", kernel)


def _duration(start: Decimal | None, end: Decimal | None) -> float | None:
    if start is None or end is None or end <= start:
        return None
    # A spreadsheet may round a timestamp to 1.62068E+14, which is too coarse to time most kernels.
    step = 10 ** max(int(start.as_tuple().exponent), int(end.as_tuple().exponent))
    return float(end - start) if step <= 1 or end - start >= 100 * step else None


def read_csv(table: CsvTable) -> Recording:
    kernel, dispatch = table.require("Kernel_Name"), table.require("Dispatch_Id", "Index")
    start, end = table.column("Start_Timestamp", "BeginNs"), table.column("End_Timestamp", "EndNs")
    agent, process = table.column("Agent_Id", "GPU_ID"), table.column("Process_Id", "pid")
    grid, value = table.column("Grid_Size"), table.column("Counter_Value")
    counter = table.column("Counter_Name")
    if counter is not None or value is not None:
        counter, value = table.require("Counter_Name"), table.require("Counter_Value")
    headings = (re.sub(r"[\s-]", "_", heading.lower()) for heading in table.header)
    wide = {column: heading for column, heading in enumerate(headings) if _COUNTER.fullmatch(heading)}
    numbers = table.numbers([dispatch, start, end, value, grid, *wide])
    width = max(column for column, heading in enumerate(table.header) if heading) + 1
    launches: dict[tuple[str, str, int, str], dict[object, Dispatch]] = defaultdict(dict)
    for line, row in table.rows:
        where = table.where(line)
        if len(row) < width:
            raise ThapiError(f"{where}: {len(row)} cells under {width} headings; was the file cut short?")
        number = numbers.read(row[dispatch], where)
        if number is None or not row[kernel]:
            raise ThapiError(f"{where}: the row has no dispatch id or no kernel name")
        times = numbers.read(cell(row, start), where), numbers.read(cell(row, end), where)
        size = numbers.read(cell(row, grid), where)
        name = _name(row[kernel])
        part = launches[cell(row, process), cell(row, agent), int(number), name].setdefault(
            times, Dispatch(name, int(number), _duration(*times), grid=str(int(size)) if size else "")
        )
        columns = wide if value is None else {value: cell(row, counter).lower()}
        for column, heading in columns.items():
            count = numbers.read(row[column], where)
            if count is not None and part.counters.setdefault(heading, float(count)) != float(count):
                raise ThapiError(f"{where}: a second, different {heading.upper()} for dispatch {number}")
    dispatches = [one_launch(list(parts.values())) for parts in launches.values()]
    dispatches.sort(key=lambda launch: launch.id)
    return Recording(dispatches, _device_beside(table.path, {launch[1] for launch in launches}))


def _device_beside(path: Path, agents: set[str]) -> Device | None:
    prefix = re.split("counter_collection|kernel_trace", path.name)[0]
    for name in (f"{prefix}agent_info.csv", "sysinfo.csv"):
        if (beside := path.with_name(name)).is_file():
            table = read_csv_table(beside, lambda keys: bool(keys & {"gpuarch", "agenttype"}))
            if table is None:
                raise ThapiError(f"{beside} has no column gpu_arch or Agent_Type; mend or remove it")
            return _device(table, {re.sub(r"\D", "", agent) for agent in agents})
    return None


def _device(table: CsvTable, agents: set[str]) -> Device | None:
    columns = [
        table.column("cu_per_gpu", "Cu_Count"),
        table.column("max_sclk", "Max_Engine_Clk_Fcompute"),
        table.column("num_xcd", "Num_Xcc"),
        table.column("hbm_bw"),
    ]
    numbers, kind = table.numbers(columns), table.column("Agent_Type")
    gpus = [(line, row) for line, row in table.rows if kind is None or key(cell(row, kind)) == "gpu"]
    used = [(line, row) for line, row in gpus if cell(row, table.column("Logical_Node_Id")) in agents]
    devices = []
    for line, row in used or gpus:
        units, mhz, dies, peak = (float(numbers.read(cell(row, c), table.where(line)) or 0) for c in columns)
        name = cell(row, table.column("gpu_model", "Product_Name")) or None
        architecture = cell(row, table.column("gpu_arch", "Name")).lower() or None
        devices.append(
            Device(name, architecture, int(units) or None, mhz or None, int(dies) or None, peak or None)
        )
    return one_device(devices)


def read_rocpd(path: Path) -> Recording:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.row_factory = sqlite3.Row
            return _rocpd(database)
    except (sqlite3.Error, IndexError, TypeError, ValueError) as error:
        raise ThapiError(f"{path} is not a readable rocpd database: {error}") from None


def _rocpd(database: sqlite3.Connection) -> Recording:
    tables = {row["name"] for row in database.execute("SELECT name FROM sqlite_master")}
    launches: dict[tuple[object, ...], Dispatch] = {}

    def launch(row: sqlite3.Row, name: str) -> Dispatch:
        columns = dict(row)
        duration = float(max(0, (row["end"] or 0) - (row["start"] or 0))) or None
        # The kernels view has no grid_size, only the three dimensions.
        size = columns.get("grid_size") or math.prod(int(columns.get(f"grid_{axis}") or 0) for axis in "xyz")
        new = Dispatch(_name(name), int(row["dispatch_id"]), duration, grid=str(size or ""))
        return launches.setdefault((columns.get("guid"), columns.get("pid"), new.id), new)

    if "counters_collection" in tables or "kernels" not in tables:
        for row in database.execute("SELECT * FROM counters_collection"):
            counters, name = launch(row, row["kernel_name"]).counters, row["counter_name"].lower()
            if row["value"] is not None:
                counters[name] = counters.get(name, 0) + float(row["value"])
    if not launches and "kernels" in tables:
        for row in database.execute("SELECT * FROM kernels"):
            launch(row, row["name"])
    gpus = set()
    if "rocpd_info_agent" in tables:
        for row in database.execute("SELECT * FROM rocpd_info_agent WHERE type = 'GPU'"):
            gpus.add(Device(dict(row).get("product_name"), dict(row).get("name")))
    # If the machine has different GPUs, choose none: a guess could pick the wrong formulas.
    device = gpus.pop() if len(gpus) == 1 else None
    return Recording(sorted(launches.values(), key=lambda dispatch: dispatch.id), device)
