"""Finds which GPU an AMD recording was made on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from thapi_py.base.errors import ThapiError
from thapi_py.counters import inputs
from thapi_py.counters.csv_input import CsvTable, cell, key, read_csv_table
from thapi_py.counters.gpu.devices import Device
from thapi_py.counters.gpu.dispatches import one_device


def from_properties(agent: Mapping[str, Any]) -> Device:
    """Converts an agent of rocprofv3's JSON or of a rocpd database."""
    units, mhz, dies = (
        int(agent.get(n) or 0) or None for n in ("cu_count", "max_engine_clk_fcompute", "num_xcc")
    )
    name, architecture = (str(agent.get(n) or "") or None for n in ("product_name", "name"))
    return Device(name, architecture, units, mhz, dies)


def file_beside(source: inputs.Source) -> Path | None:
    """Returns the file that describes the GPUs of a CSV recording."""
    path = Path(source)
    prefix = re.split("counter_collection|kernel_trace", path.name)[0]
    names = [
        name + suffix
        for name in (f"{prefix}agent_info.csv", "sysinfo.csv")
        for suffix in ("", *inputs.COMPRESSED_SUFFIXES)
    ]
    return next((path.with_name(name) for name in names if os.path.isfile(path.with_name(name))), None)


def device_beside(source: inputs.Source, agents: set[tuple[str, str]], notes: list[str]) -> Device | None:
    """Returns the GPU of ``agents``. Each is a Guid, which only merged runs have, and an Agent_Id."""
    if (beside := file_beside(source)) is None:
        return None
    table = read_csv_table(beside, lambda keys: bool(keys & {"gpuarch", "agenttype"}))
    if table is None:
        raise ThapiError(f"{beside} has no column gpu_arch or Agent_Type; mend or remove it")
    gpus = _gpus(table)
    used = []
    for run in {guid for guid, _ in agents}:
        machine = [each for each in gpus if cell(each[0], table.column("Guid")) in (run, "") or not run]
        readings = _readings(table, machine, {agent for guid, agent in agents if guid == run})
        if any(set(each) != set(readings[0]) for each in readings):
            notes.append(
                f"the agents of {source} are taken as rocprofv3 numbers them by default; "
                "with `rocprofv3 --agent-index absolute` they would be GPUs of another kind"
            )
        used += readings[0] if readings else [device for _, device in machine]
    return one_device(used)


def _readings(table: CsvTable, gpus: list[tuple[list[str], Device]], agents: set[str]) -> list[list[Device]]:
    """Returns the agents' GPUs under each ``--agent-index`` that fits. The default comes first."""
    numbers = {int(found[0]) for agent in agents if (found := re.search(r"\d+", agent))}
    if all(key(agent).startswith("gpu") for agent in agents):  # type-relative
        numberings = [{index: device for index, (_, device) in enumerate(gpus)}]
    else:
        numberings = [
            {int(found[0]): device for row, device in gpus if (found := re.match(r"\d+", cell(row, column)))}
            for column in (table.column("Logical_Node_Id"), table.column("Node_Id"))
        ]
    return [[each[n] for n in numbers] for each in numberings if numbers and numbers <= each.keys()]


def _gpus(table: CsvTable) -> list[tuple[list[str], Device]]:
    """Returns each GPU with its row, in the order of the nodes."""
    node, kind = table.column("Logical_Node_Id", "Node_Id"), table.column("Agent_Type")
    columns = [
        table.column("cu_per_gpu", "Cu_Count"),
        table.column("max_sclk", "Max_Engine_Clk_Fcompute"),
        table.column("num_xcd", "Num_Xcc"),
        table.column("hbm_bw"),
        node,
    ]
    numbers, gpus = table.numbers(columns), []
    for line, row in table.rows:
        if kind is None or key(cell(row, kind)) == "gpu":
            where = table.where(line)
            units, mhz, dies, peak, order = (float(numbers.read(cell(row, c), where) or 0) for c in columns)
            name = cell(row, table.column("gpu_model", "Product_Name")) or None
            architecture = cell(row, table.column("gpu_arch", "Name")).lower() or None
            device = Device(
                name, architecture, int(units) or None, mhz or None, int(dies) or None, peak or None
            )
            gpus.append((order, row, device))
    return [(row, device) for _, row, device in sorted(gpus, key=lambda each: each[0])]
