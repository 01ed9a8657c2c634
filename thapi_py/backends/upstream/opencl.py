"""Imports upstream's OpenCL traces."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.needs import OPENCL_COMMAND, OPENCL_TIMING
from thapi_py.backends.opencl import ProfiledCommands
from thapi_py.backends.upstream.joins import HandleJoin, Latest
from thapi_py.reader.plan import Field, Part, Record, argument, elements, signed, text
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic


def _exit(function: str) -> list[str]:
    return [f"lttng_ust_opencl:{function}_exit"]


class UpstreamOpenCL(ProfiledCommands):
    """Upstream writes only handles, so kernels and devices are found from the calls that created them."""

    NAMES = Record(
        ["lttng_ust_opencl_devices:device_name"], {"device": Field("device"), "text": text("name")}
    )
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
        [OPENCL_COMMAND],
        {"handle": Field("event"), "queue": argument("command_queue"), "kernel": argument("kernel")}
        | elements("global", "global_work_size_vals", 3, of_entry=True)
        | elements("local", "local_work_size_vals", 3, of_entry=True),
    )
    RESULTS = Record([f"{OPENCL_COMMAND}_results"], {"handle": Field("event"), **OPENCL_TIMING})
    ENQUEUES = Record(
        _exit("clEnqueue*"),
        {"status": signed("errcode_ret_val"), "size": argument("size")}
        | elements("region", "region_vals", 3, of_entry=True),
    )
    records = (NAMES, QUEUES, SUBDEVICES, KERNELS, CLONES, COMMANDS, RESULTS, ENQUEUES)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._join = HandleJoin(list(OPENCL_TIMING))
        self._queues = Latest("subdevice", pl.UInt64)
        self._roots = Latest("device", pl.UInt64)
        self._kernels = Latest("kernel_name", pl.String)

    def feed(self, records: Records) -> Batch:
        self.context.name_devices(records[self.NAMES])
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
        self.context.count(Diagnostic.UNMATCHED_RECORDS, results.height)
        return self._rows(commands.with_columns(pl.lit(None, pl.Int64).alias(name) for name in OPENCL_TIMING))

    def _named(self, commands: pl.LazyFrame) -> pl.LazyFrame:
        return commands.with_columns(is_kernel=pl.col("kernel").is_not_null())

    def _traffic(self, enqueues: pl.DataFrame) -> pl.LazyFrame:
        name = pl.col("name")
        done = enqueues.filter(pl.col("status") == 0).with_columns(name=self.context.function_name())
        # An image's region is in pixels, and upstream does not record the size of a pixel.
        self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, done.filter(name.str.contains("Image")).height)
        volume = pl.col("region0") * pl.col("region1") * pl.col("region2")
        size = (
            pl.when(name.str.ends_with("Rect")).then(volume).when(~name.str.contains("Advise")).then("size")
        )
        return done.lazy().with_columns(bytes=size, start="call_start").drop_nulls("bytes")
