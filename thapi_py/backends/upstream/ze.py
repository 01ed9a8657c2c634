"""Imports upstream's Level Zero traces: makes device and traffic rows from handles and raw ticks."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.upstream.ze_event_bindings import Changes, EventBindings
from thapi_py.backends.upstream.ze_objects import (
    Devices,
    Kernels,
    Lists,
    Memory,
    entries,
    exits,
    halves,
    member,
    pair,
    succeeded,
)
from thapi_py.backends.ze import NOT_READY, LevelZero
from thapi_py.reader.plan import Field, Record, argument
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_COMMAND_EVENT = "lttng_ust_ze_profiling:event_profiling"
_MEMORY_KINDS = {"M": "pageable", "H": "host", "D": "device", "S": "shared"}
_KINDS = {"Launch": "kernel", "Copy": "copy", "Fill": "fill", "Barrier": "barrier"}  # by part of the name

# On stock LTTng, upstream's structs end at their first NUL. No real device has 0 in either of these fields.
_STRUCTS_LOST = ((pl.col("ns_per_tick") == 0) | ~pl.col("valid_bits").is_between(1, 64)).fill_null(False)


class UpstreamLevelZero(LevelZero):
    COMMANDS = Record(
        [_COMMAND_EVENT],
        {
            "event": Field("hEvent"),
            "list": argument("hCommandList"),
            "kernel": argument("hKernel"),
            "groups_xy": pair("pLaunchFuncArgs_val", 0),
            "groups_z": member("pLaunchFuncArgs_val", 8, 4, of_entry=True),
            "read_from": argument("srcptr"),
            "written_to": argument("dstptr"),
            "filled": argument("ptr"),
            "size": argument("size"),
            "region_xy": pair("srcRegion_val", 12),
            "region_z": member("srcRegion_val", 20, 4, of_entry=True),
        },
    )
    RESULTS = Record(
        [f"{_COMMAND_EVENT}_results"],
        {
            "event": Field("hEvent"),
            "status": Field("status"),
            "timestamp_status": Field("timestampStatus"),
            "began": Field("globalStart"),
            "ended": Field("globalEnd"),
        },
    )
    SIGNALS = entries("zeEventHostSignal", event=Field("hEvent"))
    DESTROYS = exits("zeEventDestroy", event=argument("hEvent"))
    UNTIMED_TRANSFERS = exits(
        *("zeCommandListAppendMemoryPrefetch", "zeContextMakeMemoryResident", "zeContextEvictMemory"),
        *("zetDebugReadMemory", "zetDebugWriteMemory"),
        bytes=argument("size"),
    )
    _OF_BINDINGS = (COMMANDS, RESULTS, SIGNALS, DESTROYS, Lists.RUNS, Lists.RUN_EXITS)
    records = (
        *(COMMANDS, RESULTS, SIGNALS, DESTROYS, UNTIMED_TRANSFERS),
        *(*Devices.records, *Kernels.records, *Lists.records, *Memory.records),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._devices, self._kernels, self._lists = Devices(context), Kernels(), Lists()
        self._memory = Memory(context)
        self._bindings = EventBindings()

    def feed(self, records: Records) -> Batch:
        for objects in (self._devices, self._kernels, self._lists, self._memory):
            objects.feed(records)
        batch = Batch()
        if (transfers := succeeded(records, self.UNTIMED_TRANSFERS)).height:
            name = self.context.function_name()
            batch.traffic.append(transfers.lazy().with_columns(name=name, start="call_start"))
        if all(records[record].is_empty() for record in self._OF_BINDINGS):
            return batch

        results = records[self.RESULTS].filter(pl.col("status") != NOT_READY)
        runs, accepted_runs = self._lists.runs(records)
        outcome = self._bindings.feed(
            Changes(
                commands=self._described(records[self.COMMANDS]),
                results=results.with_columns(
                    result=pl.struct("status", "timestamp_status", "began", "ended", "time")
                ),
                signals=records[self.SIGNALS],
                destroys=succeeded(records, self.DESTROYS),
                runs=runs,
                accepted_runs=accepted_runs,
                lives=self._lists.lives(),
            )
        )
        self.context.count(Diagnostic.UNMATCHED_RECORDS, outcome.strays)
        self._add_executions(batch, outcome.executions)
        self._add_unanswered(batch, outcome.unanswered)
        return batch

    def finish(self) -> Batch:
        batch = Batch()
        if (unanswered := self._bindings.finish()) is not None:
            self._add_unanswered(batch, unanswered)
        return batch

    def _described(self, commands: pl.DataFrame) -> pl.DataFrame:
        """Adds each command's list, device, kernel and memory kinds, as they were when it was appended."""
        commands = self._kernels.describe(self._devices.describe(self._lists.describe(commands)))
        commands = commands.with_columns(written_to=pl.coalesce("written_to", "filled"))
        return commands.with_columns(
            read_from=self._memory.letters(commands, "read_from"),
            written_to=self._memory.letters(commands, "written_to"),
        )

    def _add_executions(self, batch: Batch, executions: pl.DataFrame) -> None:
        if executions.is_empty():
            return
        run, result = pl.col("run").struct, pl.col("result").struct
        rows = self._named(executions).with_columns(
            queue=pl.when("immediate").then("list").otherwise(run["queue"]),
            engine=pl.coalesce("engine", run["engine"]),
            error=(result["status"] != 0) | (result["timestamp_status"] != 0),
        )
        moved = rows.filter(pl.col("kind").is_in(["copy", "fill"]), result["status"] == 0)
        batch.traffic.append(self._traffic(moved))

        rows = self._with_timers(rows)
        is_unscaled = pl.col("ns_per_tick").is_null() & (result["began"] != result["ended"])
        self.context.count(
            Diagnostic.COMMANDS_TIMED_IN_TICKS, rows.filter(is_unscaled, ~pl.col("error")).height
        )
        batch.device.append(_timed(rows.lazy()).with_columns(geometry=_geometry()))

    def _add_unanswered(self, batch: Batch, commands: pl.DataFrame) -> None:
        if commands.height:
            rows = self._with_timers(self._named(commands)).lazy()
            batch.device.append(
                rows.with_columns(
                    queue=pl.when("immediate").then("list"),
                    duration=pl.lit(None, pl.Int64),
                    error=False,
                    geometry=_geometry(),
                )
            )

    def _with_timers(self, rows: pl.DataFrame) -> pl.DataFrame:
        usable = rows.filter(~_STRUCTS_LOST)
        self.context.count(Diagnostic.COMMANDS_WITHOUT_TIMER, rows.height - usable.height)
        return usable

    def _named(self, commands: pl.DataFrame) -> pl.DataFrame:
        """Adds ``raw_name`` and ``kind``, and drops the commands that only signal.

        ``read_from`` and ``written_to`` are kept only where the name shows them: for memory copies and fills.
        """
        name = pl.col("name")
        functions = self.context.functions.to_frame("name").select(
            "name",
            is_command=name.str.contains("Append") & ~name.str.ends_with("SignalEvent"),
            kind=name.str.extract("|".join(_KINDS), 0).replace_strict(_KINDS, default="other"),
            is_copy=name.str.contains("AppendMemoryCopy"),
            is_fill=name.str.contains("AppendMemoryFill"),
        )
        ends = pl.concat_str("read_from", "written_to", separator="2", ignore_nulls=True)
        return (
            commands.hstack(functions.select(pl.all().gather(commands["function"])))
            .filter("is_command")
            .with_columns(
                read_from=pl.when("is_copy").then("read_from"),
                written_to=pl.when(pl.col("is_copy") | pl.col("is_fill")).then("written_to"),
            )
            .with_columns(
                raw_name=pl.when(pl.col("written_to").is_not_null())
                .then(pl.format("{}({})", name, ends))
                .otherwise(pl.coalesce("kernel_name", name))
            )
        )

    def _traffic(self, commands: pl.DataFrame) -> pl.LazyFrame:
        width, height = halves("region_xy")
        volume = width * height * pl.col("region_z").clip(1)  # a 2D region has a depth of 0
        rows = commands.with_columns(bytes=pl.coalesce("size", pl.when(~_STRUCTS_LOST).then(volume)))
        # An image's region is in pixels, and upstream does not record the size of a pixel.
        self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, rows["bytes"].null_count())
        return (
            rows.lazy()
            .drop_nulls("bytes")
            .with_columns(
                name="raw_name",
                start="call_start",
                source=pl.col("read_from").replace(_MEMORY_KINDS),
                destination=pl.col("written_to").replace(_MEMORY_KINDS),
                detail=pl.when(~_STRUCTS_LOST).then(_engine()),
            )
        )


def _timed(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Adds ``start`` and ``duration``. With no device properties, a tick counts as a nanosecond."""
    result, timer = pl.col("result").struct, pl.col("timer").struct
    masks = pl.Series([2**bits - 1 for bits in range(65)], dtype=pl.UInt64)
    mask = pl.lit(masks).gather(pl.col("valid_bits").fill_null(64))

    def elapsed(since: pl.Expr, until: pl.Expr) -> pl.Expr:
        return ((until - since) & mask).cast(pl.Int128) * pl.col("ns_per_tick").fill_null(1).cast(pl.Int128)

    # The timer wraps, so a tick count matches many moments, a period apart. Take the first one between
    # submission and result. If clock drift leaves none there, take whichever of those two is nearer to one.
    earliest = pl.coalesce(pl.col("run").struct["time"], "call_start")
    latest = result["time"]
    period = (mask.cast(pl.Int128) + 1) * pl.col("ns_per_tick").cast(pl.Int128)
    delay = (timer["time"] - earliest + elapsed(timer["ticks"], result["began"])) % period
    window = latest - earliest
    delay = (
        pl.when(delay - window > period - delay).then(0).when(delay > window).then(window).otherwise(delay)
    )

    duration = pl.when(~pl.col("error")).then(elapsed(result["began"], result["ended"]))
    return rows.with_columns(duration=duration.cast(pl.Int64, strict=False)).with_columns(
        start=pl.when(pl.col("duration").is_not_null()).then(earliest + delay.fill_null(0))
    )


def _braces(*items: pl.Expr) -> pl.Expr:
    return "{" + pl.concat_str(items, separator=",") + "}"


def _engine() -> pl.Expr:
    ordinal, index = halves("engine")
    return pl.concat_str(pl.lit("{ordinal: "), ordinal, pl.lit(", index: "), index, pl.lit("}"))


def _geometry() -> pl.Expr:
    is_direct_launch = pl.col("groups_xy").is_not_null()
    size = pl.col("group_size").struct
    text = pl.concat_str(
        pl.when(is_direct_launch).then(pl.format("SIMD{}", "simd")),
        _braces(*halves("groups_xy"), pl.col("groups_z")),
        pl.when(is_direct_launch).then(_braces(size["x"], size["y"], size["z"])),
        _engine(),
        separator=", ",
        ignore_nulls=True,
    )
    return pl.when(text != "").then(text)
