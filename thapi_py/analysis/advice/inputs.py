"""Extracts the rows and columns of a host's trace that advice needs, in compact types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from thapi_py.analysis.advice.roles import ROLE, is_question, role_of
from thapi_py.analysis.long_rows import Rows
from thapi_py.analysis.timeseries.utilisation import Unfinished
from thapi_py.base.parallel import Progress
from thapi_py.registry import BACKENDS, MARKERS
from thapi_py.tables import schemas, slices
from thapi_py.tables.batch import Batch

END = (pl.col("start") + pl.col("duration")).alias("end")
IDS = pl.col("pid", "tid").fill_null(0)
THREAD = (pl.col("pid").cast(pl.Int64) * 2**32 + pl.col("tid")).alias("thread")
NAME = pl.col("name").cast(pl.Categorical)
SITE = pl.col("site").cast(pl.Categorical)

# How rows of ``Inputs.extents`` and of ``Inputs.usage`` merge.
EXTENT = (pl.max("rank"), pl.min("start"), pl.max("end"))
USAGE = (pl.sum("timed", "untimed", "ran"), pl.min("start"), pl.max("end"))

_DEVICE_APIS = [each.name for each in BACKENDS if each.level == 1]
_KIND = pl.Enum(["kernel", "copy", "fill", "barrier", "other"])
_MEMORY = pl.Enum(["pageable", "host", "device", "shared", "unknown"])
_RAW_NAME = pl.col("raw_name").cast(pl.Categorical)


class Inputs:
    def __init__(self, region: str | None, on_progress: Progress) -> None:
        self._region = region
        # Those with a role, and those that failed: pid, tid, call, name, role, start, end, count, error...
        self.calls = Rows(on_progress, key="call")
        # All but barriers, whose time is spent waiting: pid, call, name, raw_name, kind, device, start...
        self.commands = Rows(on_progress, key="call")
        self.commands_without_call = Rows(on_progress)
        # Copies only: pid, call, raw_name, bytes, source, destination, is_device_api.
        self.transfers = Rows(on_progress, key="call")
        self.failed_commands = Rows(on_progress)  # pid, name, site
        self.regions = Rows(on_progress)  # those that --region selects: pid, tid, start, end
        self.cpu_samples = Rows(on_progress)  # pid, tid, time, duration, function, site
        # These have a row per batch and key.
        self.extents = Rows(on_progress)  # the time span of the calls, by pid
        self.usage = Rows(on_progress)  # the commands, by pid, tid and device
        self.copiers = Rows(on_progress)  # the pids whose copies a device API recorded

    def read(self, batches: Iterator[Batch]) -> None:
        """Takes a source's batches, from any thread."""
        unfinished = Unfinished()
        for batch in batches:
            unfinished.feed(batch)
            self._add_calls(whole(batch.calls, schemas.BATCHED_CALLS))
            self._add_commands(_commands(whole(batch.device, schemas.SIZED_DEVICE)))
            transfers = _transfers(whole(batch.traffic, schemas.TRAFFIC))
            self.transfers.add(transfers)
            self.copiers.add(transfers.select(pl.col("pid").filter("is_device_api").unique()))
            function = pl.col("function").cast(pl.Categorical)
            for samples in batch.cpu_samples:
                for rows in slices.computed("cpu_samples", samples):
                    self.cpu_samples.add(rows.select(IDS, "time", "duration", function, SITE))
        self._add_calls(unfinished.lasting().lazy())

    def _add_calls(self, rows: pl.LazyFrame) -> None:
        columns = (IDS, "rank", NAME, "start", END, "count", "error", "api_depth", SITE)
        calls = rows.select(*columns, call="id", is_marker=pl.col("backend").is_in(MARKERS)).collect()
        is_wanted = pl.lit(False) if self._region is None else pl.col("name") == self._region
        self.regions.add(
            calls.select("pid", "tid", "start", "end").filter(
                calls.select(pl.col("is_marker") & is_wanted).to_series()
            )
        )
        calls = calls.filter(~pl.col("is_marker"), pl.col("end").is_not_null())
        self.extents.add(calls.group_by("pid").agg(EXTENT))
        self.calls.add(_calls(calls))

    def _add_commands(self, rows: pl.DataFrame) -> None:
        works, has_end = pl.col("kind") != "barrier", pl.col("end").is_not_null()
        is_sound = works & ~pl.col("error")
        usage = rows.select(
            *("pid", "tid", "device", pl.when(is_sound & has_end).then(pl.col("start", "end"))),
            timed=(is_sound & has_end).cast(pl.Int64),
            untimed=(is_sound & ~has_end).cast(pl.Int64),
            ran=(works & has_end).cast(pl.Int64),
        )
        self.usage.add(usage.group_by("pid", "tid", "device").agg(USAGE))
        self.failed_commands.add(rows.filter("error").select("pid", "name", "site"))
        rows = rows.drop("error", "site").filter(works)
        self.commands.add(rows.drop_nulls("call"))
        self.commands_without_call.add(rows.filter(pl.col("call").is_null()))


def whole(frames: Iterable[pl.LazyFrame], schema: pl.Schema) -> pl.LazyFrame:
    return pl.concat([schema.to_frame().lazy(), *frames])


def matching(names: pl.Series, pattern: str) -> pl.Series:
    """Searches each category once, however many rows have it."""
    distinct = names.unique()
    return names.is_in(distinct.filter(distinct.cast(pl.String).str.contains(pattern)).implode())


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
        .select("pid", "tid", "call", "name", "role", "start", "end", "count", "error", "site", failed=failed)
        .filter(pl.col("role").is_not_null() | pl.col("failed"))
    )


def _commands(device: pl.LazyFrame) -> pl.DataFrame:
    size = pl.when("knows_size").then("bytes")
    columns = (IDS, "call", NAME, _RAW_NAME, "kind", "device", "start", END, "error", size, SITE)
    rows = device.select(columns).collect()
    if rows["kind"].has_nulls():  # upstream's interval traces have only names
        guess = (
            pl.when(~matching(rows["raw_name"], r"^(clEnqueue|zeCommandList|zeMemory|cuMem)"))
            .then(pl.lit("kernel"))
            .when(matching(rows["raw_name"], "Read|Write(Buffer|Image)|Copy|Memcpy"))
            .then(pl.lit("copy"))
            .otherwise(pl.lit("other"))
        )
        rows = rows.with_columns(pl.col("kind").fill_null(guess))
    return rows.with_columns(pl.col("kind").cast(_KIND))


def _transfers(traffic: pl.LazyFrame) -> pl.DataFrame:
    backend = pl.col("backend")
    columns = (pl.col("pid").fill_null(0), "call", _RAW_NAME, "bytes", "source", "destination")
    traffic = traffic.filter(backend != "mpi", pl.col("call").is_not_null())
    rows = traffic.select(*columns, is_device_api=backend.is_in(_DEVICE_APIS)).collect()
    # A graph's copies are named after its launch, so only the direction in the name marks them as copies.
    is_copy = matching(rows["raw_name"], r"Read|Write|Copy|Memcpy|transfer_|\(.2.\)$")
    rows = rows.filter(is_copy & ~matching(rows["raw_name"], "Debug"))

    def end(column: str, on_device: str) -> pl.Expr:
        """Returns one end's memory kind. Upstream's OpenCL and CUDA traces lack it, so the name is tried."""
        by_name = pl.when(matching(rows["raw_name"], on_device)).then(pl.lit("device"))
        return pl.coalesce(column, by_name, pl.lit("unknown")).cast(_MEMORY)

    return rows.with_columns(
        end("source", "clEnqueue(Read|Copy)|Memcpy[DA]to|from_device"),
        end("destination", "clEnqueue(Write|Copy)|Memcpy.to[DA]|to_device"),
    )
