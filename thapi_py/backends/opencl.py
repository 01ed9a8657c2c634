"""OpenCL: device rows from profiling events, in our traces and in upstream's."""

from __future__ import annotations

import functools

import polars as pl

from thapi_py.backends.base import Analysis, Context, Records
from thapi_py.backends.joins import HandleJoin, Latest
from thapi_py.reader.plan import Field, Part, Record, argument, elements, signed, text
from thapi_py.tables import Batch

_COMMAND_EVENT = "lttng_ust_opencl_profiling:event_profiling"
_DEVICE_NOT_AVAILABLE = -2
_SUCCESSES = (0, _DEVICE_NOT_AVAILABLE)

_TIMING = {
    "outcome": signed("event_command_exec_status"),
    "start_status": signed("start_status"),
    "end_status": signed("end_status"),
    "queued": signed("queued"),
    "began": signed("start"),
    "ended": signed("end"),
}


def analysis(context: Context, own_trace: bool) -> Analysis:
    return _Own(context) if own_trace else _Upstream(context)


class _OpenCL(Analysis):
    result_field = "errcode_ret_val"
    successes = _SUCCESSES

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        """With ``is_kernel`` and ``kernel_name``."""
        raise NotImplementedError

    def _rows(self, commands: pl.DataFrame) -> Batch:
        queued, began, ended = pl.col("queued"), pl.col("began"), pl.col("ended")
        failed = (pl.col("outcome") < 0).fill_null(False)
        timed = ~failed & (pl.col("start_status") == 0) & (pl.col("end_status") == 0) & (ended >= began)
        # Device clocks have their own origins, so a start is placed by its delay from the enqueue.
        delay = pl.when((queued != 0) & (began >= queued)).then(began - queued).otherwise(0)
        function = self.context.function_name()
        rows = self._named(commands.lazy()).with_columns(
            raw_name=pl.coalesce("kernel_name", function, pl.lit("(unknown)")),
            kind=pl.when("is_kernel").then(pl.lit("kernel")).otherwise(self._kind),
            start=pl.when(timed).then(pl.coalesce("call_start", "time") + delay),
            duration=pl.when(timed).then(ended - began),
            error=failed,
            geometry=pl.concat_str(_braces("global"), _braces("local").fill_null("{auto}"), separator=", "),
        )
        return Batch(device=[rows])

    @functools.cached_property
    def _kind(self) -> pl.Expr:
        name = pl.col("name")
        kinds = self.context.functions.to_frame("name").select(
            pl.when(name.str.contains("Kernel|Task"))
            .then(pl.lit("kernel"))
            .when(name.str.contains("Read|Write|Copy|Memcpy"))
            .then(pl.lit("copy"))
            .when(name.str.contains("Fill|Memset"))
            .then(pl.lit("fill"))
            .when(name.str.contains("Barrier|Marker|WaitForEvents"))
            .then(pl.lit("barrier"))
            .otherwise(pl.lit("other"))
        )
        return pl.lit(kinds.to_series()).gather(pl.col("function"))


def _braces(column: str) -> pl.Expr:
    sizes = pl.concat_str([f"{column}{i}" for i in range(3)], separator=",", ignore_nulls=True)
    return pl.when(pl.col(f"{column}0").is_not_null()).then("{" + sizes + "}")


class _Own(_OpenCL):
    RESULTS = Record([f"{_COMMAND_EVENT}_results"], {"command_id": Field("command_id"), **_TIMING})
    COMMANDS = Record(
        [_COMMAND_EVENT],
        {name: Field(name) for name in ("command_id", "name_id", "device", "subdevice", "queue")},
        needs_call=True,
        details=elements("global", "global_size", 3) | elements("local", "local_size", 3),
        answers=RESULTS,
    )
    records = (COMMANDS, RESULTS)

    def feed(self, records: Records) -> Batch:
        self.context.count("unmatched_records", records[self.RESULTS].height)
        return self._rows(records[self.COMMANDS])

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(
            is_kernel=pl.col("name_id") != 0, kernel_name=self.context.name_of_id(), command="command_id"
        )


def _exit(function: str) -> list[str]:
    return [f"lttng_ust_opencl:{function}_exit"]


class _Upstream(_OpenCL):
    """Upstream writes only handles, so what they stood for is rebuilt from the calls that made them."""

    QUEUES = Record(
        _exit("clCreate*CommandQueue*"), {"queue": Field("command_queue"), "subdevice": argument("device")}
    )
    SUBDEVICES = Record(
        _exit("clCreateSubDevices*"),
        {"child": Field("out_devices_vals", Part.EACH), "parent": argument("in_device")},
    )
    KERNELS = Record(
        ["lttng_ust_opencl_arguments:kernel_info"],
        {"kernel": Field("kernel"), "kernel_name": text("function_name")},
    )
    CLONES = Record(_exit("clCloneKernel"), {"kernel": Field("kernel"), "parent": argument("source_kernel")})
    COMMANDS = Record(
        [_COMMAND_EVENT],
        {"handle": Field("event"), "queue": argument("command_queue"), "kernel": argument("kernel")}
        | elements("global", "global_work_size_vals", 3, of_entry=True)
        | elements("local", "local_work_size_vals", 3, of_entry=True),
    )
    RESULTS = Record([f"{_COMMAND_EVENT}_results"], {"handle": Field("event"), **_TIMING})
    ENQUEUES = Record(
        _exit("clEnqueue*"),
        {"status": signed("errcode_ret_val"), "size": argument("size")}
        | elements("region", "region_vals", 3, of_entry=True),
    )
    records = (QUEUES, SUBDEVICES, KERNELS, CLONES, COMMANDS, RESULTS, ENQUEUES)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._join = HandleJoin(list(_TIMING))
        self._queues = Latest("subdevice", pl.UInt64)
        self._roots = Latest("device", pl.UInt64)
        self._kernels = Latest("kernel_name", pl.String)

    def feed(self, records: Records) -> Batch:
        self._queues.define(records[self.QUEUES], "queue")
        self._kernels.define(records[self.KERNELS], "kernel")
        self._kernels.inherit(records[self.CLONES], "kernel", "parent")
        self._roots.inherit(records[self.SUBDEVICES].with_columns(device="parent"), "child", "parent")

        commands = self._kernels.look_up(self._queues.look_up(records[self.COMMANDS], "queue"), "kernel")
        commands = self._roots.look_up(commands, "subdevice").with_columns(
            pl.col("device").fill_null(pl.col("subdevice"))
        )
        batch = self._rows(self._join.feed(commands, records[self.RESULTS]))
        batch.traffic.append(self._traffic(records[self.ENQUEUES]))
        return batch

    def finish(self) -> Batch:
        commands, results = self._join.commands, self._join.results
        assert commands is not None and results is not None
        self.context.count("unmatched_records", results.height)
        return self._rows(commands.with_columns(pl.lit(None, pl.Int64).alias(name) for name in _TIMING))

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(is_kernel=pl.col("kernel").is_not_null())

    def _traffic(self, enqueues: pl.DataFrame) -> pl.LazyFrame:
        name = pl.col("name")
        done = enqueues.filter(pl.col("status") == 0).with_columns(name=self.context.function_name())
        # An image's region is in pixels, and upstream does not record their size.
        self.context.count("transfers_without_size", done.filter(name.str.contains("Image")).height)
        volume = pl.col("region0") * pl.col("region1") * pl.col("region2")
        size = (
            pl.when(name.str.ends_with("Rect")).then(volume).when(~name.str.contains("Advise")).then("size")
        )
        return done.lazy().with_columns(bytes=size, start="call_start").drop_nulls("bytes")
