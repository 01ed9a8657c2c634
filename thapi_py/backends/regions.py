"""Imports regions and pauses, which tracepoints/runtime/regions.c writes for every marker API."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Importer, Records
from thapi_py.backends.needs import RegionNeeds
from thapi_py.registry import NAME_BY_NUMBER
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic


class Regions(RegionNeeds, Importer):
    def feed(self, records: Records) -> Batch:
        context = self.context
        paths = records[self.PATHS].select("path_id", "parent_id", "name_id", "ended_id")
        for path, parent, name_id, ended_id in paths.iter_rows():
            context.paths.add(
                path, parent, context.names.get(name_id, "(unknown)"), context.names.get(ended_id)
            )
        context.starts += int(records[self.SWITCHES]["on"].sum())
        context.count(Diagnostic.UNMATCHED_EXITS, records[self.ENDS].height)
        if records[self.BEGINNINGS].is_empty():
            return Batch()

        rows = records[self.BEGINNINGS].with_columns(
            backend=pl.col("backend").replace_strict(NAME_BY_NUMBER, default="unknown"),
            name=context.name_of_id().fill_null("(unknown)"),
            start="time",
            # A mark has id 0, and a duration of 0.
            duration=pl.when(pl.col("id") == 0).then(0).otherwise(pl.col("end") - pl.col("time")),
            error=False,
            is_region=True,
            nests=pl.col("nests").ne_missing(0),
        )
        for name, count in rows.filter(pl.col("duration").is_null())["name"].value_counts().iter_rows():
            context.count(Diagnostic.UNFINISHED_REGIONS, count, name)
        return Batch(calls=[rows.lazy()])
