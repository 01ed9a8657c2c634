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
