"""Finds the recordings at a path and tells their formats apart."""

from __future__ import annotations

import os
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters.csv_input import read_csv_table
from thapi_py.counters.gpu import ncu_files, rocm_files
from thapi_py.counters.gpu.dispatches import Recording, join

_FORMATS = (
    "rocprofv3 CSV or rocpd, rocprofiler-compute's pmc_perf.csv, ncu --csv, or one file of likwid-perfctr"
)


def read(path: str | os.PathLike[str]) -> Recording:
    """Reads a file, or a folder that holds the passes of one replay."""
    path = Path(path)
    found = _folder(path) if path.is_dir() else [recording] if (recording := _file(path)) else []
    if not found:
        raise ThapiError(f"{path} holds no kernels' counters: no column Kernel_Name; expected {_FORMATS}")
    return join(found)


def _is_header(keys: set[str]) -> bool:
    return "kernelname" in keys and bool(keys & {"dispatchid", "id", "index", "countername", "metricname"})


def _file(path: Path) -> Recording | None:
    if path.suffix == ".ncu-rep":
        raise ThapiError(f"export {path} first: ncu --import {path} --csv --page raw --print-units base")
    try:
        with path.open("rb") as file:
            magic = file.read(15)
    except OSError as error:
        raise ThapiError(f"cannot read {path}: {error.strerror}") from None
    if magic == b"SQLite format 3":
        return rocm_files.read_rocpd(path)
    table = read_csv_table(path, _is_header)
    if table is None:
        return None
    is_ncu = table.column("ID", "Metric Name") is not None
    return ncu_files.read_csv(table) if is_ncu else rocm_files.read_csv(table)


def _folder(folder: Path) -> list[Recording]:
    paths = sorted(p for p in folder.rglob("*") if p.is_file() and not p.name.startswith("."))
    tables = [path for path in paths if path.suffix.lower() in (".csv", ".tsv")]
    # rocprofiler-compute keeps the single passes beside the table that joins them.
    tables = [path for path in tables if path.name == "pmc_perf.csv"] or tables
    found = {path: recording for path in tables if (recording := _file(path))}
    # Use the databases only if there is no CSV, since rocprofv3 can write one run in both formats.
    if not found:
        found = {path: recording for path in paths if path.suffix == ".db" and (recording := _file(path))}
    for path in list(found):
        trace = path.with_name(path.name.replace("counter_collection", "kernel_trace"))
        if trace != path and trace in found:
            durations = {(d.id, d.name): d.duration_ns for d in found.pop(trace).dispatches}
            for dispatch in found[path].dispatches:
                dispatch.duration_ns = dispatch.duration_ns or durations.get((dispatch.id, dispatch.name))
    return list(found.values())
