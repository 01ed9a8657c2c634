"""Gives rows their ``stack`` and ``site``, and makes the stacks table, from a host's stacks file."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import polars as pl

from thapi_py.backends.base import Context
from thapi_py.backends.region_paths import looked_up
from thapi_py.ingest import frames, sites
from thapi_py.store.stacks import Contents
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.schemas import STACKS
from thapi_py.tables.totals import TotalKind


class Stacks:
    """``first_id`` is added to the file's ids, which makes them unique in the trace."""

    def __init__(self, path: Path, context: Context, first_id: int) -> None:
        self.path, self.contents = path, Contents.read(path)
        self._first_id, self._frames = first_id, frames.Frames(self.contents)
        self._site, self._function = functools.cache(self._site_of), functools.cache(self._function_of)
        context.host = context.host or self.contents.host
        context.count(
            Diagnostic.DAMAGED_BYTES, self.contents.damaged_bytes, f"{path} is corrupt or cut short"
        )

    def of_calls(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows' ``stack`` is the id that the tracer wrote."""
        return self._with_sites(rows.with_columns(looked_up("stack", self.contents.calls, pl.Int64)))

    def of_totals(self, totals: pl.DataFrame) -> tuple[pl.LazyFrame, int]:
        """Takes those of a cut, whose ``site`` is the tracer's id. Also counts the lost stacks."""
        rows = totals.with_columns(stack=pl.col("site").cast(pl.UInt32, strict=False))
        return self.of_calls(rows.lazy()), self.count_unknown(rows.filter(table=TotalKind.HOST))

    def count_unknown(self, calls: pl.DataFrame) -> int:
        unknown = [each for each in calls["stack"].unique() if each and each not in self.contents.calls]
        lost = calls.filter(pl.col("stack").is_in(unknown)) if unknown else calls.clear()
        return int(lost["count"].sum()) if "count" in lost.columns else lost.height

    def of_samples(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return self._with_sites(rows.with_columns(function=_of_each_stack(self._function)))

    def _with_sites(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(site=_of_each_stack(self._site), stack=pl.col("stack") + self._first_id)

    def _site_of(self, stack: int) -> str | None:
        found = self._frames.of(stack)
        return None if (at := sites.site_of(found)) is None else sites.named(found[at])

    def _function_of(self, stack: int) -> str:
        innermost = next((each for each in self._frames.of(stack) if not each.is_inlined), None)
        is_known = innermost and innermost.function != frames.CUT_NAME
        return frames.label(innermost if innermost and is_known else frames.Frame(None))

    def table(self) -> pl.LazyFrame:
        """Returns rows of ``schemas.STACKS``, which are made only if they are used."""
        return pl.defer(self._rows, schema=STACKS)

    def _rows(self) -> pl.DataFrame:
        distinct: dict[frames.Frame, int] = {}
        places, site_depths = [], []
        for stack in self.contents.stacks:
            found = self._frames.of(stack)
            places.append([distinct.setdefault(each, len(distinct)) for each in found])
            site_depths.append(sites.site_of(found))
        described = pl.DataFrame(
            [
                (frames.label(each), each.file, each.line, each.module, each.offset, each.is_inlined)
                for each in distinct
            ],
            {name: STACKS[name] for name in ("function", "file", "line", "module", "offset", "is_inlined")},
            orient="row",
        )
        rows = pl.DataFrame(
            {"stack": list(self.contents.stacks), "frame": places, "site": site_depths},
            {"stack": pl.Int64, "frame": pl.List(pl.UInt32), "site": pl.Int64},
        )
        rows = rows.filter(pl.col("frame").list.len() > 0)
        rows = rows.with_columns(depth=pl.int_ranges(pl.col("frame").list.len())).explode("frame", "depth")
        rows = rows.hstack(described[rows["frame"]]).with_columns(
            pl.col("stack") + self._first_id, is_site=pl.col("depth").eq_missing(pl.col("site"))
        )
        return rows.select(*STACKS).cast(STACKS)


def _of_each_stack(find: Callable[[int], str | None]) -> pl.Expr:
    def look_up(ids: pl.Series) -> pl.Series:
        distinct = ids.unique().drop_nulls()
        found = pl.Series([find(each) for each in distinct], dtype=pl.String)
        return ids.replace_strict(distinct, found, default=None, return_dtype=pl.String).cast(pl.String)

    return pl.col("stack").map_batches(look_up, pl.String, is_elementwise=True)
