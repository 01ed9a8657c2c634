"""Names OpenMP's rows by callback and kind. tracepoints/omp/rows.h has the same names."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

TARGET_KINDS = {
    1: "target",
    2: "enter_data",
    3: "exit_data",
    4: "update",
    9: "nowait",
    10: "enter_data_nowait",
    11: "exit_data_nowait",
    12: "update_nowait",
}
DATA_OPS = {
    1: "alloc",
    2: "transfer_to_device",
    3: "transfer_from_device",
    4: "delete",
    5: "associate",
    6: "disassociate",
    17: "alloc_async",
    18: "transfer_to_device_async",
    19: "transfer_from_device_async",
    20: "delete_async",
}
SYNC_KINDS = {
    1: "barrier",
    2: "barrier_implicit",
    3: "barrier_explicit",
    4: "barrier_implementation",
    5: "taskwait",
    6: "taskgroup",
    7: "reduction",
    8: "barrier_implicit_workshare",
    9: "barrier_implicit_parallel",
    10: "barrier_teams",
}


def row_name(callback: str, words: Mapping[int, str]) -> pl.Expr:
    """Returns ``callback:word`` for each row's ``kind``, or just ``callback`` if that kind has no word."""
    if not words:
        return pl.lit(callback)
    names = {kind: f"{callback}:{word}" for kind, word in words.items()}
    return pl.col("kind").replace_strict(names, default=callback, return_dtype=pl.String)
