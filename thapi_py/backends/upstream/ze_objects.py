"""Resolves handles and addresses in upstream's Level Zero traces, from the calls that created them.

The byte offsets are those of ze_api.h.
"""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.backends.upstream.joins import EntryJoin, Latest, Ranges
from thapi_py.reader.plan import Field, Part, Record, argument, signed, text

_PROPERTIES = "lttng_ust_ze_properties:"
_NAME = [f"name{at}" for at in range(10)]  # the start of a device's name, eight bytes in each


def entries(*functions: str, **columns: Field) -> Record:
    return Record([f"lttng_ust_ze:{function}_entry" for function in functions], columns)


def exits(*functions: str, **columns: Field) -> Record:
    events = [f"lttng_ust_ze*:{function}_exit" for function in functions]
    return Record(events, {"status": signed("zeResult"), **columns})


def member(struct: str, offset: int, size: int, *, of_entry: bool = False) -> Field:
    return Field(struct, Part.BYTES, offset, size, of_entry=of_entry)


def pair(struct: str, offset: int) -> Field:
    """Reads two 32-bit members of an argument as one value, since the reader saves few values per call."""
    return member(struct, offset, 8, of_entry=True)


def halves(column: str) -> tuple[pl.Expr, pl.Expr]:
    """Returns the two members of a ``pair`` column."""
    return pl.col(column) % 2**32, pl.col(column) // 2**32


def succeeded(records: Records, record: Record) -> pl.DataFrame:
    frame = records[record]
    return frame.filter(status=0) if frame.height else frame


def _text(words: tuple[int, ...]) -> str:
    return b"".join(each.to_bytes(8, "little") for each in words).partition(b"\0")[0].decode(errors="replace")


class _Handles(Latest):
    def update(self, *sources: tuple[pl.DataFrame, pl.Expr | str | None]) -> None:
        """Defines handles. Each source is (rows with a ``handle``, the new value); None ends the handle."""
        dtype = self._rows.schema[self._value]
        frames = [
            rows.with_columns(value=value).select(
                "pid", "handle", "order", pl.col("value").cast(dtype).alias(self._value)
            )
            for rows, value in sources
            if rows.height
        ]
        if frames:
            self.define(pl.concat(frames), "handle")

    def current(self) -> pl.Series:
        return self._rows.unique(["pid", "key"], keep="last")[self._value].drop_nulls()


class Devices:
    PROPERTIES = Record(
        [f"{_PROPERTIES}device", f"{_PROPERTIES}subdevice"],
        {
            "parent": Field("hDevice"),
            "child": Field("hSubDevice"),
            "ns_per_tick": member("pDeviceProperties_val", 80, 8),
            "valid_bits": member("pDeviceProperties_val", 92, 4),
            "uuid_low": member("pDeviceProperties_val", 96, 8),
            "uuid_high": member("pDeviceProperties_val", 104, 8),
            **{word: member("pDeviceProperties_val", 112 + 8 * at, 8) for at, word in enumerate(_NAME)},
        },
    )
    TIMERS = Record(
        [f"{_PROPERTIES}device_timer"], {"handle": Field("hDevice"), "ticks": Field("deviceTimestamp")}
    )
    records = (PROPERTIES, TIMERS)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._roots = _Handles("root", pl.UInt64)
        fields = dict.fromkeys(["device", "subdevice", "ns_per_tick", "valid_bits"], pl.UInt64)
        self._properties = _Handles("properties", pl.Struct(fields))
        self._timers = _Handles("timer", pl.Struct({"time": pl.Int64, "ticks": pl.UInt64}))

    def feed(self, records: Records) -> None:
        self._timers.update((records[self.TIMERS], pl.struct("time", "ticks")))
        if records[self.PROPERTIES].is_empty():
            return
        is_root = pl.col("child").is_null()
        rows = records[self.PROPERTIES].with_columns(
            handle=pl.coalesce("child", "parent"), id=pl.col("uuid_low") + pl.col("uuid_high")
        )
        roots = rows.filter(is_root)
        self._roots.update((roots, "id"))
        names = pl.Series(map(_text, roots.select(_NAME).fill_null(0).iter_rows()), dtype=pl.String)
        self._context.name_devices(roots.select("id").with_columns(device="id", text=names))
        rows = self._roots.look_up(rows, "parent").with_columns(
            device=pl.when(is_root).then("id").otherwise("root"), subdevice=pl.when(~is_root).then("id")
        )
        self._properties.update((rows, pl.struct("device", "subdevice", "ns_per_tick", "valid_bits")))

    def describe(self, commands: pl.DataFrame) -> pl.DataFrame:
        """Adds ``device``, ``subdevice``, ``ns_per_tick``, ``valid_bits`` and the latest ``timer``."""
        commands = self._properties.look_up(commands, "device_handle").unnest("properties")
        return self._timers.look_up(commands, "device_handle")


class Kernels:
    CREATES = exits(
        "zeKernelCreate", handle=Field("phKernel_val"), name=text("desc__pKernelName_val", of_entry=True)
    )
    NAMES = exits("zeKernelGetName", handle=argument("hKernel"), name=text("pName_val"))
    DESTROYS = entries("zeKernelDestroy", handle=Field("hKernel"))
    PROPERTIES = Record(
        [f"{_PROPERTIES}kernel"], {"handle": Field("hKernel"), "simd": member("pKernelProperties_val", 40, 4)}
    )
    SIZES = entries(
        "zeKernelSetGroupSize",
        handle=Field("hKernel"),
        **{axis: Field(f"groupSize{axis.upper()}") for axis in "xyz"},
    )
    SIZE_EXITS = exits("zeKernelSetGroupSize")
    records = (CREATES, NAMES, DESTROYS, PROPERTIES, SIZES, SIZE_EXITS)

    def __init__(self) -> None:
        self._names = _Handles("kernel_name", pl.String)
        self._widths = _Handles("simd", pl.UInt64)
        self._sizes = _Handles("group_size", pl.Struct(dict.fromkeys("xyz", pl.UInt64)))
        self._setting = EntryJoin()

    def feed(self, records: Records) -> None:
        destroys = (records[self.DESTROYS], None)
        names = records[self.NAMES].filter(pl.col("name") != "", status=0)  # skip queries of the length
        self._names.update((succeeded(records, self.CREATES), "name"), (names, "name"), destroys)
        self._widths.update((records[self.PROPERTIES], "simd"), destroys)
        sizes = self._setting.succeeded(records[self.SIZES], records[self.SIZE_EXITS])
        self._sizes.update((sizes, pl.struct(*"xyz")), destroys)

    def describe(self, commands: pl.DataFrame) -> pl.DataFrame:
        """Adds ``kernel_name``, ``simd`` and ``group_size``."""
        for known in (self._names, self._widths, self._sizes):
            commands = known.look_up(commands, "kernel")
        return commands


class Lists:
    """Command lists and queues. An engine is a ``pair``: a queue's ordinal and index."""

    QUEUES = exits("zeCommandQueueCreate", handle=Field("phCommandQueue_val"), engine=pair("desc_val", 16))
    CREATES = exits(
        "zeCommandListCreate",
        "zeCommandListCreateImmediate",
        handle=Field("phCommandList_val"),
        device_handle=argument("hDevice"),
        engine=pair("altdesc_val", 16),
    )
    RESETS = exits("zeCommandListReset", handle=argument("hCommandList"))
    DESTROYS = entries("zeCommandListDestroy", handle=Field("hCommandList"))
    QUEUE_DESTROYS = entries("zeCommandQueueDestroy", handle=Field("hCommandQueue"))
    _SUBMISSIONS = ("zeCommandQueueExecuteCommandLists", "zeCommandListImmediateAppendCommandListsExp")
    RUNS = entries(
        *_SUBMISSIONS,
        list=Field("phCommandLists_vals", Part.EACH),
        queue=Field("hCommandQueue"),
        immediate_list=Field("hCommandListImmediate"),
    )
    RUN_EXITS = exits(*_SUBMISSIONS)
    records = (QUEUES, CREATES, RESETS, DESTROYS, QUEUE_DESTROYS, RUNS, RUN_EXITS)

    def __init__(self) -> None:
        self._engines = _Handles("engine", pl.UInt64)
        self._devices = _Handles("device_handle", pl.UInt64)
        self._lives = _Handles("life", pl.UInt64)
        self._running = EntryJoin()

    def feed(self, records: Records) -> None:
        creates, destroys = succeeded(records, self.CREATES), (records[self.DESTROYS], None)
        self._devices.update((creates, "device_handle"), destroys)
        self._lives.update((creates, "order"), (succeeded(records, self.RESETS), "order"), destroys)
        self._engines.update(
            (succeeded(records, self.QUEUES), "engine"),
            (creates, "engine"),
            (records[self.QUEUE_DESTROYS], None),
            destroys,
        )

    def describe(self, commands: pl.DataFrame) -> pl.DataFrame:
        """Adds ``life``, ``device_handle``, ``immediate`` and an immediate list's ``engine``."""
        commands = self._engines.look_up(self._devices.look_up(self._with_life(commands), "list"), "list")
        return commands.with_columns(immediate=pl.col("engine").is_not_null())

    def runs(self, records: Records) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the lists submitted in this batch, and those whose submission succeeded in it."""
        runs = records[self.RUNS].with_columns(queue=pl.coalesce("queue", "immediate_list"))
        runs = self._engines.look_up(self._with_life(runs), "queue").with_columns(
            run=pl.struct("call", "order", "time", "queue", "engine")
        )
        return runs, self._running.succeeded(runs, records[self.RUN_EXITS])

    def lives(self) -> pl.Series:
        return self._lives.current()

    def _with_life(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds ``life``: the order of the list's creation or last reset, or else the list's handle."""
        return self._lives.look_up(rows, "list").with_columns(pl.col("life").fill_null(pl.col("list")))


class Memory:
    ALLOCATIONS = exits("zeMemAlloc[HDS]*", first=Field("pptr_val"), size=argument("size"))
    GLOBALS = exits(
        "zeModuleGetGlobalPointer",
        first=Field("pptr_val"),
        size=Field("pSize_val"),
        owner=argument("hModule"),
    )
    # Memory that another process allocated gives one record of each of the next two kinds, on the same
    # thread.
    IMPORT_TYPES = Record(
        [f"{_PROPERTIES}memory_info_properties"], {"type": member("pMemAllocProperties_val", 16, 4)}
    )
    IMPORTS = Record([f"{_PROPERTIES}memory_info_range"], {"first": Field("base"), "size": Field("size")})
    FREES = exits(
        *("zeMemFree", "zeMemFreeExt", "zeMemCloseIpcHandle", "zeModuleDestroy"),
        pointer=argument("ptr"),
        module=argument("hModule"),
    )
    records = (ALLOCATIONS, GLOBALS, IMPORT_TYPES, IMPORTS, FREES)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ranges = Ranges("letter", pl.String)
        self._import_types = _Handles("type", pl.UInt64)

    def feed(self, records: Records) -> None:
        if all(records[record].is_empty() for record in self.records):
            return
        thread = pl.col("tid").cast(pl.UInt64, wrap_numerical=True)
        self._import_types.update((records[self.IMPORT_TYPES].with_columns(handle=thread), "type"))
        imports = self._import_types.look_up(records[self.IMPORTS].with_columns(thread=thread), "thread")
        by_type = pl.col("type").replace_strict(
            {1: "H", 2: "D", 3: "S"}, default=None, return_dtype=pl.String
        )
        by_function = self._context.function_name().str.slice(len("zeMemAlloc"), 1)
        added = [
            succeeded(records, self.ALLOCATIONS).with_columns(owner="first", letter=by_function),
            succeeded(records, self.GLOBALS).with_columns(letter=pl.lit("S")),
            imports.with_columns(owner="first", letter=by_type).drop_nulls("letter"),
        ]
        frees = succeeded(records, self.FREES).with_columns(owner=pl.coalesce("pointer", "module"))
        self._ranges.update(pl.concat(added, how="diagonal"), frees)

    def letters(self, rows: pl.DataFrame, address: str) -> pl.Series:
        """Returns each address's kind: H, D or S for a Level Zero allocation, and M for any other memory."""
        return self._ranges.look_up(rows, address).fill_null("M")
