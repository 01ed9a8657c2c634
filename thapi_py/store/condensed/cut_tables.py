"""Packs and unpacks the tables in a cut's file. docs/internals/trace-format.md describes them."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from thapi_py.store import summary
from thapi_py.tables.mpi import MpiProgress
from thapi_py.tables.schemas import conform
from thapi_py.tables.totals import HostSummary

# They are also the fields of MpiProgress.
_OF_MPI = ("channels", "deferred", "blocked_so_far", "returns", "pairs", "sizes", "blocked", "best")


def packed(totals: HostSummary, of_mpi: MpiProgress) -> dict[str, bytes]:
    tables = {"summary": summary.packed(totals)}
    for name in _OF_MPI:
        if (rows := getattr(of_mpi, name)).height:
            rows.write_parquet(file := io.BytesIO(), statistics=False)
            tables[f"mpi_{name}"] = file.getvalue()
    return tables


def totals_in(tables: Mapping[str, bytes], path: Path) -> HostSummary:
    return summary.unpacked(
        summary.read_parquet([path], summary.STORED, [tables.get("summary", b"")]), [path]
    )[0]


def mpi_in(tables: Mapping[str, bytes]) -> MpiProgress:
    """A column that was not stored is null."""
    empty = MpiProgress()
    stored = {name: pl.scan_parquet(tables[key]) for name in _OF_MPI if (key := f"mpi_{name}") in tables}
    return MpiProgress(
        **{name: conform(rows, getattr(empty, name).schema).collect() for name, rows in stored.items()}
    )
