"""Applies ``--region`` and ``--time-range`` to rows."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.ingest.options import ReadOptions


def filtered(frame: pl.LazyFrame, context: Context, options: ReadOptions) -> pl.LazyFrame:
    region, (begin, end) = options.region, options.window
    if region is None and (begin, end) == (None, None):
        return frame
    present = frame.collect_schema()
    if region is not None:
        is_inside = context.paths.is_inside_wanted() if "path" in present else pl.lit(False)
        frame = frame.filter(is_inside | (pl.col("name") == region) if "is_region" in present else is_inside)
    if (begin, end) != (None, None) and "start" not in present:
        return frame.clear()  # as for a null start
    if begin is not None:
        frame = frame.filter(pl.col("start") >= begin)
    return frame if end is None else frame.filter(pl.col("start") < end)


def is_selected(path: str, start: str, context: Context, options: ReadOptions) -> pl.Expr:
    """Returns whether the filters select the call that has these two columns."""
    (begin, end), conditions = options.window, [pl.lit(True)]
    conditions += [] if options.region is None else [context.paths.is_inside_wanted(path)]
    conditions += [] if begin is None else [pl.col(start) >= begin]
    conditions += [] if end is None else [pl.col(start) < end]
    return pl.all_horizontal(conditions).fill_null(False)
