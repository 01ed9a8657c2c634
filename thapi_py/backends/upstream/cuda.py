"""Imports upstream's CUDA traces. They hold only handles, so kernels and devices are found from the calls."""

from __future__ import annotations

from collections import defaultdict

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.cuda import NOT_READY, Cuda
from thapi_py.backends.upstream.joins import HandleJoin, Latest
from thapi_py.reader.plan import Field, Part, Record, argument, signed, text
from thapi_py.tables.batch import Batch
from thapi_py.tables.diagnostics import Diagnostic

_COMMAND_EVENT = "lttng_ust_cuda_profiling:event_profiling"
_STATUSES = ("startStatus", "stopStatus", "status")
_TIMING = {name: signed(name) for name in _STATUSES} | {"milliseconds": Field("milliseconds", format="g")}
_LAST_DEFAULT_STREAM = 2

# By the pattern of a copy's name: the offset, byte width and number of the extents in its struct.
_EXTENTS = {
    r"^cuMemcpy2D.*_v2": (112, 8, 2),
    r"^cuMemcpy3D(Peer|.*_v2)": (176, 8, 3),
}


def _exits(*functions: str, **columns: Field) -> Record:
    events = [f"lttng_ust_cuda:{function}_exit" for function in functions]
    return Record(events, {"result": signed("cuResult"), **columns})


def _extents(first: int, size: int, count: int) -> dict[str, Field]:
    offsets = range(first, first + size * count, size)
    return {f"at{offset}": Field("pCopy_val", Part.BYTES, offset, size, of_entry=True) for offset in offsets}


class _Devices:
    """Tracks the device of each stream, and of each thread's current context."""

    CHANGES = _exits(
        *("cuCtxCreate*", "cuCtxDestroy*", "cuCtxSetCurrent", "cuCtxPushCurrent*", "cuCtxPopCurrent*"),
        *("cuDevicePrimaryCtxRetain", "cuStreamCreate*"),
        made=Field("pctx_val"),
        given=argument("ctx"),
        ordinal=argument("dev"),
        stream=Field("phStream_val"),
    )

    def __init__(self) -> None:
        self._of_context: dict[tuple[int, int], int] = {}
        self._stacks: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._threads = Latest("of_thread", pl.UInt64)
        self._streams = Latest("of_stream", pl.UInt64)

    def update(self, changes: pl.DataFrame) -> None:
        """Replays context and stream calls. It uses a Python loop, since a join cannot follow a stack."""
        rows = changes.select("name", "pid", "tid", "made", "given", "ordinal").iter_rows()
        current = pl.Series([self._apply(*row) for row in rows], dtype=pl.UInt64)
        changes = changes.with_columns(
            of_thread=current, of_stream=current, thread=pl.col("tid").cast(pl.UInt64, wrap_numerical=True)
        )
        self._threads.define(changes, "thread")
        self._streams.define(changes, "stream")

    def _apply(self, name: str, pid: int, tid: int, made: int, given: int, ordinal: int) -> int | None:
        stack = self._stacks[pid, tid]
        if name.startswith(("cuCtxCreate", "cuDevicePrimaryCtxRetain")):
            self._of_context[pid, made] = ordinal
        destroys_current = name.startswith("cuCtxDestroy") and stack[-1:] == [given]
        if destroys_current or name.startswith(("cuCtxSet", "cuCtxPop")):
            del stack[-1:]
        if name.startswith(("cuCtxCreate", "cuCtxSet", "cuCtxPush")) and (made or given):
            stack.append(made or given)
        return self._of_context.get((pid, stack[-1])) if stack else None

    def look_up(self, commands: pl.DataFrame) -> pl.DataFrame:
        rows = self._threads.look_up(
            commands.with_columns(thread=pl.col("tid").cast(pl.UInt64, wrap_numerical=True)), "thread"
        )
        device = pl.when(pl.col("queue") > _LAST_DEFAULT_STREAM).then("of_stream").otherwise("of_thread")
        return self._streams.look_up(rows, "queue").with_columns(device=device, subdevice=device)


class UpstreamCuda(Cuda):
    KERNELS = _exits(
        *("cuModuleGetFunction", "cuLibraryGetKernel"),
        of_module=Field("hfunc_val"),
        of_library=Field("pKernel_val"),
        kernel_name=text("name_val", of_entry=True),
    )
    NAMES = _exits("cuDeviceGetName", device=argument("dev"), text=text("name_val"))
    FUNCTIONS = _exits("cuKernelGetFunction", kernel=Field("pFunc_val"), parent=argument("kernel"))
    COMMANDS = Record(
        [_COMMAND_EVENT], {"handle": Field("hStart"), "queue": argument("hStream"), "kernel": argument("f")}
    )
    RESULTS = Record([f"{_COMMAND_EVENT}_results"], {"handle": Field("hStart"), **_TIMING})
    COPIES = _exits(
        "cuMemcpy*",
        count=argument("ByteCount"),
        **{name: field for layout in _EXTENTS.values() for name, field in _extents(*layout).items()},
    )
    records = (_Devices.CHANGES, NAMES, KERNELS, FUNCTIONS, COMMANDS, RESULTS, COPIES)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._join = HandleJoin(list(_TIMING))
        self._kernels = Latest("kernel_name", pl.String)
        self._devices = _Devices()

    def feed(self, records: Records) -> Batch:
        def succeeded(record: Record) -> pl.DataFrame:
            return records[record].filter(result=0).with_columns(name=self.context.function_name())

        self.context.name_devices(succeeded(self.NAMES))
        self._devices.update(succeeded(_Devices.CHANGES))
        kernels = succeeded(self.KERNELS).with_columns(kernel=pl.coalesce("of_module", "of_library"))
        self._kernels.define(kernels, "kernel")
        self._kernels.inherit(succeeded(self.FUNCTIONS), "kernel", "parent")
        commands = self._kernels.look_up(self._devices.look_up(records[self.COMMANDS]), "kernel")
        device = self._device(self._join.feed(commands, records[self.RESULTS]))
        return Batch(device=[device], traffic=[self._traffic(succeeded(self.COPIES))])

    def finish(self) -> Batch:
        commands, results = self._join.commands, self._join.results
        assert commands is not None and results is not None
        self.context.count(Diagnostic.UNMATCHED_RECORDS, results.height)
        return Batch(device=[self._device(commands)])

    def _device(self, commands: pl.DataFrame) -> pl.LazyFrame:
        function = self.context.function_name()
        statuses = pl.col(_STATUSES)
        # Check every status: upstream treats unfinished work as a success, with a meaningless duration.
        timed = pl.all_horizontal(statuses == 0)
        kind = (
            pl.when(function.str.contains("Launch"))
            .then(pl.lit("kernel"))
            .when(function.str.contains("Memcpy"))
            .then(pl.lit("copy"))
            .when(function.str.contains("Memset"))
            .then(pl.lit("fill"))
        )
        return commands.lazy().with_columns(
            raw_name=pl.coalesce("kernel_name", function, pl.lit("(unknown)")),
            kind=kind.otherwise(pl.lit("other")),
            start=pl.when(timed).then(pl.coalesce("call_start", "time")),
            duration=pl.when(timed).then((pl.col("milliseconds") * 1e6).cast(pl.Int64, strict=False)),
            error=pl.any_horizontal(~statuses.is_in([0, NOT_READY])).fill_null(False),
        )

    def _traffic(self, copies: pl.DataFrame) -> pl.LazyFrame:
        # Stock LTTng zeroes a struct from its first NUL, so an extent of zero means an unknown size.
        volumes = [
            pl.when(pl.col("name").str.contains(pattern)).then(
                pl.reduce(lambda a, b: a * b, list(_extents(*layout))).replace(0, None)
            )
            for pattern, layout in _EXTENTS.items()
        ]
        copies = copies.with_columns(bytes=pl.coalesce("count", *volumes), start="call_start")
        self.context.count(Diagnostic.TRANSFERS_WITHOUT_SIZE, copies["bytes"].null_count())
        return copies.lazy().drop_nulls("bytes")
