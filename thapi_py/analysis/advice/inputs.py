"""Extracts the rows and columns of a host's trace that advice needs, in compact types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from thapi_py.analysis.advice.roles import ROLE, is_question, role_of
from thapi_py.registry import BACKENDS, MARKERS
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

END = (pl.col("start") + pl.col("duration")).alias("end")

_DEVICE_APIS = [each.name for each in BACKENDS if each.level == 1]
_KIND = pl.Enum(["kernel", "copy", "fill", "barrier", "other"])
_MEMORY = pl.Enum(["pageable", "host", "device", "shared", "unknown"])
_NAME = pl.col("name").cast(pl.Categorical)
_SITE = pl.col("site").cast(pl.Categorical)
_RAW_NAME = pl.col("raw_name").cast(pl.Categorical)


@dataclass(frozen=True)
class Inputs:
    calls: pl.DataFrame  # those with a role, and those that failed: pid, tid, id, name, role, start, end...
    commands: pl.DataFrame  # pid, tid, call, name, raw_name, kind, device, start, end, error, bytes
    transfers: pl.DataFrame  # copies only: pid, call, raw_name, bytes, source, destination, is_device_api
    regions: pl.DataFrame  # the regions that --region selects: pid, tid, start, end
    extents: pl.DataFrame  # the time span of each process's calls: pid, rank, start, end
    cpu_samples: pl.DataFrame  # pid, tid, time, duration, function, site


def gathered(batches: Iterator[Batch], region: str | None) -> Inputs:
    return joined([_kept(batch, region) for batch in batches])


def joined(parts: list[Inputs]) -> Inputs:
    return Inputs(
        pl.concat(each.calls for each in parts),
        pl.concat(each.commands for each in parts),
        pl.concat(each.transfers for each in parts),
        pl.concat(each.regions for each in parts),
        _extents(pl.concat(each.extents for each in parts)),
        pl.concat(each.cpu_samples for each in parts),
    )


def arrange(inputs: Inputs) -> None:
    """Sorts the calls by process, thread and time, callers first, and gives every column one chunk.

    It works in place, a column at a time, where Polars would copy whole tables.
    """
    for rows in (inputs.calls, inputs.commands, inputs.transfers):
        for at in range(rows.width):
            rows.replace_column(at, rows.to_series(at).rechunk())
    calls = inputs.calls
    by = pl.arg_sort_by("pid", "tid", "start", "end", "id", descending=[False, False, False, True, False])
    order = calls.select(by).to_series()
    for at in range(calls.width):
        calls.replace_column(at, calls.to_series(at).gather(order))


def whole(frames: Iterable[pl.LazyFrame], schema: pl.Schema) -> pl.LazyFrame:
    return pl.concat([schema.to_frame().lazy(), *frames])


def _kept(batch: Batch, region: str | None) -> Inputs:
    columns = ("pid", "rank", "tid", "id", _NAME, "start", END, "error", "api_depth", _SITE)
    is_marker = pl.col("backend").is_in(MARKERS).alias("is_marker")
    calls = whole(batch.calls, schemas.BATCHED_CALLS).select(*columns, is_marker).collect()
    regions = calls.filter("is_marker", pl.col("name") == region) if region is not None else calls.clear()
    calls = calls.filter(~pl.col("is_marker")).drop_nulls("end")
    return Inputs(
        _copied(_calls(calls)),
        _copied(_commands(whole(batch.device, schemas.SIZED_DEVICE))),
        _copied(_transfers(whole(batch.traffic, schemas.TRAFFIC))),
        regions.select("pid", "tid", "start", "end"),
        _extents(calls),
        whole(batch.cpu_samples, schemas.CPU_SAMPLES)
        .select("pid", "tid", "time", "duration", pl.col("function").cast(pl.Categorical), _SITE)
        .collect(),
    )


def _copied(rows: pl.DataFrame) -> pl.DataFrame:
    """Copies the rows, since a column that shares the reader's buffer keeps its whole batch in memory."""
    return pl.concat([rows[:1], rows[1:]], rechunk=True)


def _extents(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("pid").agg(pl.col("rank").max(), pl.col("start").min(), pl.col("end").max())


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    names = calls["name"].unique().drop_nulls()
    known = pl.DataFrame(
        [(name, role_of(name), is_question(name)) for name in names],
        {"name": pl.Categorical, "role": ROLE, "is_question": pl.Boolean},
        orient="row",
    )
    # Only outermost calls count as failed: a layer that gets an error from below either handles it or fails
    # too.
    failed = pl.col("error") & ~pl.col("is_question") & (pl.col("api_depth").fill_null(0) == 0)
    return (
        calls.join(known, on="name")
        .select("pid", "tid", "id", "name", "role", "start", "end", "error", "site", failed=failed)
        .filter(pl.col("role").is_not_null() | pl.col("failed"))
    )


def _commands(device: pl.LazyFrame) -> pl.DataFrame:
    size = pl.when("knows_size").then("bytes")
    columns = ("pid", "tid", "call", _NAME, _RAW_NAME, "kind", "device", "start", END, "error", size, _SITE)
    rows = device.select(columns).collect()
    if rows["kind"].has_nulls():  # upstream's interval traces have only names
        name = pl.col("raw_name").cast(pl.String)
        guess = (
            pl.when(~name.str.contains(r"^(clEnqueue|zeCommandList|zeMemory|cuMem)"))
            .then(pl.lit("kernel"))
            .when(name.str.contains("Read|Write(Buffer|Image)|Copy|Memcpy"))
            .then(pl.lit("copy"))
            .otherwise(pl.lit("other"))
        )
        rows = rows.with_columns(pl.col("kind").fill_null(guess))
    return rows.with_columns(pl.col("kind").cast(_KIND))


def _transfers(traffic: pl.LazyFrame) -> pl.DataFrame:
    name, backend = pl.col("raw_name"), pl.col("backend")
    # A graph's copies are named after its launch, so only the direction in the name marks them as copies.
    is_copy = name.str.contains(r"Read|Write|Copy|Memcpy|transfer_|\(.2.\)$") & ~name.str.contains("Debug")

    def end(column: str, on_device: str) -> pl.Expr:
        """Returns one end's memory kind. Upstream's OpenCL and CUDA traces lack it, so the name is tried."""
        by_name = pl.when(name.str.contains(on_device)).then(pl.lit("device")).otherwise(pl.lit("unknown"))
        return pl.col(column).fill_null(by_name).cast(_MEMORY)

    return (
        traffic.filter(is_copy, backend != "mpi")
        .select(
            *("pid", "call", _RAW_NAME, "bytes"),
            end("source", "clEnqueue(Read|Copy)|Memcpy[DA]to|from_device"),
            end("destination", "clEnqueue(Write|Copy)|Memcpy.to[DA]|to_device"),
            is_device_api=backend.is_in(_DEVICE_APIS),
        )
        .collect()
    )
