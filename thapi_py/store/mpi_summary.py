"""Reads and writes the file in which a host's summary keeps MPI's messages and a sample of its operations.

As in ``summary``, every name and type of the file is spelled out here. docs/internals/trace-format.md
describes its rows.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import polars as pl

from thapi_py.base import atomic_write
from thapi_py.store.folders import MPI_SUMMARY_NAME
from thapi_py.store.summary import read_parquet
from thapi_py.tables.mpi import MpiSummary
from thapi_py.tables.schemas import conform

_STORED = pl.Schema(
    {"table": pl.String(), "host": pl.String(), "share": pl.Float32()}
    | dict.fromkeys(["kind", "size_class"], pl.UInt8())
    | dict.fromkeys(["clock", "together"], pl.UInt32())
    | dict.fromkeys(["pid", "rank", "size", "source", "destination", "peer", "position"], pl.Int32())
    | dict.fromkeys(["launch", "communicator", "call", "end_call", "return_call"], pl.UInt64())
    | dict.fromkeys(["began", "messages", "bytes", "blocked", "tag", "number"], pl.Int64())
    | dict.fromkeys(["start", "end_start", "end", "idle"], pl.Int64())
    | dict.fromkeys(["absence", "return_start", "return_absence"], pl.Int64())
    | {"is_collective": pl.Boolean()}
)
# The values of ``table``. They are also the fields of MpiSummary.
_TABLES = ("worlds", "pairs", "sizes", "blocked", "sample")


def write(summary: MpiSummary, folder: Path) -> None:
    parts = (getattr(summary, name).lazy().with_columns(table=pl.lit(name)) for name in _TABLES)
    file = io.BytesIO()
    pl.concat(conform(each, _STORED) for each in parts).collect().write_parquet(file, statistics=False)
    atomic_write.write(folder / MPI_SUMMARY_NAME, file.getvalue())


def read(hosts: Sequence[Path], first_clock: int) -> MpiSummary:
    """Returns those that the hosts' folders have as one, with its clocks numbered from ``first_clock``."""
    files = [each / MPI_SUMMARY_NAME for each in hosts if (each / MPI_SUMMARY_NAME).exists()]
    if not files:
        return MpiSummary()
    rows = pl.concat(read_parquet([each], _STORED).with_columns(file=at) for at, each in enumerate(files))
    clock = (pl.col("file").cast(pl.Int64) * 2**32 + pl.col("clock")).rank("dense") - 1 + first_clock
    rows = rows.with_columns(clock=clock, is_selected=True, is_end_selected=True)
    empty = MpiSummary()
    return MpiSummary(
        *(
            conform(rows.lazy().filter(table=each.name), getattr(empty, each.name).schema).collect()
            for each in fields(empty)
        )
    )
