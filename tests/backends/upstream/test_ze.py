"""Upstream's Level Zero events carry only handles, addresses and ticks."""

import random
import struct

import polars as pl
import pytest
from support import diagnostics
from support.ze.upstream_writer import DEVICE, DEVICE_LOST, NOT_READY, ZeWriter, packed

import thapi_py
from thapi_py.backends.upstream.joins import Ranges

EVENT = 0xE1


@pytest.fixture
def trace():
    trace = ZeWriter()
    trace.device()
    return trace


@pytest.fixture
def read_once(tmp_path):
    """For what does not hang on state between batches."""
    return lambda trace: thapi_py.open(trace.save(tmp_path / "trace"))


@pytest.mark.quick
def test_host_signal_suspends_a_binding_until_its_list_runs_again(read, trace):
    queue, command_list, other_list = trace.queue(), trace.regular_list(), trace.regular_list()
    trace.append("Barrier", command_list, EVENT)
    trace.execute(queue, command_list)
    trace.reset(EVENT, 1)
    trace.execute(queue, command_list)
    trace.reset(EVENT, 0, start=0)  # a real zero
    trace.signal(EVENT)
    trace.reset(EVENT, 90)
    trace.execute(queue, other_list)
    trace.reset(EVENT, 91)
    trace.execute(queue, other_list, command_list)
    trace.reset(EVENT, 3)
    trace.signal(EVENT)
    trace.call("zeCommandListReset", hCommandList=command_list)
    trace.execute(queue, command_list)  # which no longer holds the barrier
    trace.reset(EVENT, 92)
    tables = read(trace)
    assert tables.device["duration"].to_list() == [1, 0, 3]
    assert diagnostics(tables) == []


def test_result_read_before_the_signal_returns_is_no_commands(read, trace):
    trace.append("Barrier", trace.immediate_list(), EVENT)
    trace.reset(EVENT, 5)
    with trace.inside("zeEventHostSignal", hEvent=EVENT):
        trace.tid = 2
        trace.reset(EVENT, 0)
    assert read(trace).device["duration"].to_list() == [5]


def test_signal_command_takes_the_event_and_has_no_row(read, trace):
    command_list = trace.immediate_list()
    trace.append("Barrier", command_list, EVENT)
    trace.reset(EVENT, 5)
    trace.append("SignalEvent", command_list, EVENT)
    trace.reset(EVENT, 6)
    trace.append("SignalEvent", command_list, EVENT)
    tables = read(trace)
    assert tables.device["duration"].to_list() == [5]
    assert diagnostics(tables) == []


def test_destroy_ends_a_binding_but_not_that_of_the_handles_next_owner(read, trace):
    command_list = trace.immediate_list()
    trace.append("Barrier", command_list, EVENT)
    trace.call("zeEventDestroy", None, DEVICE_LOST, hEvent=EVENT)
    with trace.inside("zeEventDestroy", hEvent=EVENT):
        trace.result(EVENT, 1)
        trace.tid = 2
        trace.append("Barrier", command_list, EVENT)
    with trace.inside("zeEventDestroy", hEvent=EVENT):
        trace.result(EVENT, 2)
    trace.result(EVENT, 90)
    tables = read(trace)
    assert tables.device.select("duration", "tid").rows() == [(1, 1), (2, 2)]
    assert diagnostics(tables) == [("unmatched_records", None, 1)]


def test_only_commands_that_ran_lack_a_timing(read, trace):
    queue, immediate = trace.queue(), trace.immediate_list()
    lists = {name: trace.regular_list() for name in ("ran", "overwritten", "refused", "reset", "idle")}
    for event, (name, command_list) in enumerate(lists.items(), 1):
        trace.launch(command_list, event, trace.kernel(name))
    trace.launch(immediate, 2, trace.kernel("immediate"))
    trace.call("zeCommandListReset", hCommandList=lists["reset"])
    trace.execute(queue, lists["ran"], lists["overwritten"], lists["reset"])
    trace.execute(queue, lists["refused"], status=DEVICE_LOST)
    trace.reset(1, 0, status=NOT_READY, timestamp_status=NOT_READY)
    tables = read(trace)
    names = ["ran", "overwritten", "immediate"]
    assert tables.device.select("name", "duration", "error").rows() == [(n, None, False) for n in names]
    assert diagnostics(tables) == [("commands_without_timing", name, 1) for name in sorted(names)]


def test_each_result_is_credited_to_the_appending_thread_and_its_runs_queue(read, trace):
    first, second, command_list = trace.queue(1, 2), trace.queue(3, 0), trace.regular_list()
    trace.allocate("Device", 0x1000, 16)
    trace.copy(command_list, EVENT, 0x9000, 0x1000, 16)
    trace.call("zeMemFree", ptr=0x1000)
    trace.tid = 2
    trace.execute(first, command_list)
    with trace.executing(second, command_list):
        trace.result(EVENT, 1)
    trace.result(EVENT, 2)
    tables = read(trace)
    texts = ["{ordinal: 1, index: 2}", "{ordinal: 3, index: 0}"]
    assert tables.device.select("tid", "duration", "queue", "geometry").rows() == [
        (1, 1, first, texts[0]),
        (1, 2, second, texts[1]),
    ]
    assert tables.traffic.select("tid", "name", "bytes", "source", "destination", "detail").rows() == [
        (1, "zeMemoryCopy(MD)", 16, "pageable", "device", text) for text in texts
    ]
    [append] = tables.calls.filter(name="zeCommandListAppendMemoryCopy")["id"]
    assert {*tables.device["call"], *tables.traffic["call"]} == {append}


def test_processes_do_not_share_handles_or_addresses(read):
    trace = ZeWriter()
    for trace.pid, kind in ((1, "Host"), (2, "Shared")):
        trace.handles = iter([0x50])
        trace.device(ns_per_tick=trace.pid)
        trace.allocate(kind, 0x1000, 16)
        trace.immediate_list()
    for trace.pid in (1, 2):
        trace.copy(0x50, EVENT, 0x1000, 0x9000)
    for trace.pid in (1, 2):
        trace.result(EVENT, 10)
    assert read(trace).device.select("pid", "name", "duration").rows() == [
        (1, "zeMemoryCopy(HM)", 10),
        (2, "zeMemoryCopy(SM)", 20),
    ]


def test_failed_results_are_errors(read_once, trace):
    command_list = trace.immediate_list()
    for size, statuses in enumerate([{"status": DEVICE_LOST}, {"timestamp_status": DEVICE_LOST}], 1):
        trace.copy(command_list, EVENT, 0x1000, 0x2000, size)
        trace.result(EVENT, 5, **statuses)
    tables = read_once(trace)
    assert tables.device.select("duration", "error").rows() == [(None, True)] * 2
    assert tables.traffic["bytes"].to_list() == [2]  # that copy ran; only its timing failed
    assert diagnostics(tables) == []


@pytest.mark.parametrize("bits", [8, 32, 36, 63, 64])
def test_timer_wraps_at_its_valid_bits(read_once, bits):
    trace = ZeWriter()
    trace.device(ns_per_tick=52, bits=bits)
    command_list = trace.immediate_list()
    with trace.inside("zeCommandListAppendBarrier", hCommandList=command_list):
        trace.timer(2**64 - 5, at=1000)
        trace.event("lttng_ust_ze_profiling:event_profiling", hEvent=EVENT)
    trace.result(EVENT, 7 - 2**bits, start=2**bits - 3, at=5000)
    assert read_once(trace).device.select("start", "duration").rows() == [(1000 + 2 * 52, 7 * 52)]


@pytest.mark.parametrize(
    ("ticks", "start"),
    [
        (40, 103_800),  # 40 periods after the append
        (9, 103_500),  # 10 ns before the submission, by drift: not a period later
        (130, 104_500),  # likewise after the result
    ],
)
def test_start_is_placed_by_the_submission(read_once, ticks, start):
    trace = ZeWriter()
    trace.device(ns_per_tick=10, bits=8)
    queue, command_list = trace.queue(), trace.regular_list()
    trace.timer(0, at=1000)
    trace.append("Barrier", command_list, EVENT)
    trace.now = 103_490
    trace.execute(queue, command_list)
    trace.result(EVENT, 1, start=ticks, at=104_500)
    assert read_once(trace).device["start"].to_list() == [start]


def test_subdevice_has_its_own_id_and_timer(read):
    trace = ZeWriter()
    trace.device(uuid=(2**64 - 1, 6))
    trace.device(0xD1, ns_per_tick=3, uuid=(7, 1), parent=DEVICE)
    for device in (DEVICE, 0xD1):
        trace.append("Barrier", trace.immediate_list(device), EVENT)
        trace.result(EVENT, 10)
    assert read(trace).device.select("device", "subdevice", "duration").rows() == [(5, None, 10), (5, 8, 30)]


def test_device_without_properties_is_timed_in_ticks_and_says_so(read_once):
    trace = ZeWriter()
    trace.append("Barrier", trace.immediate_list(), EVENT)
    trace.result(EVENT, 10)
    tables = read_once(trace)
    assert tables.device.select("device", "duration").rows() == [(None, 10)]
    assert diagnostics(tables) == [("commands_timed_in_ticks", None, 1)]


def test_kernels_have_the_name_and_sizes_of_their_append(read, trace):
    command_list, kernel = trace.immediate_list(ordinal=1, index=2), trace.kernel("first", simd=16)
    for size, status in ((8, 0), (9, DEVICE_LOST)):
        trace.call(
            "zeKernelSetGroupSize", None, status, hKernel=kernel, groupSizeX=size, groupSizeY=4, groupSizeZ=2
        )
    trace.launch(command_list, 1, kernel, (5, 6, 7))
    trace.append("LaunchKernelIndirect", command_list, 2, hKernel=kernel)
    trace.call("zeKernelDestroy", hKernel=kernel)
    trace.launch(command_list, 3, kernel)
    for name in (b"second", b""):
        trace.call("zeKernelGetName", {"pName_val": name}, hKernel=kernel)
    trace.launch(command_list, 4, kernel)
    for event in range(1, 5):
        trace.result(event, 1)
    engine = "{ordinal: 1, index: 2}"
    assert read(trace).device.select("name", "kind", "geometry").rows() == [
        ("first", "kernel", f"SIMD16, {{5,6,7}}, {{8,4,2}}, {engine}"),
        ("first", "kernel", engine),
        ("zeCommandListAppendLaunchKernel", "kernel", f"{{1,1,1}}, {engine}"),
        ("second", "kernel", f"{{1,1,1}}, {engine}"),
    ]


def test_every_kind_of_command(read_once, trace):
    command_list = trace.immediate_list()
    trace.allocate("Host", 0x1000, 16)
    flat, deep = (struct.pack("<6I", 0, 0, 0, 3, 5, depth) for depth in (0, 2))
    for command, arguments in [
        ("MemoryCopyRegion", {"dstptr": 0x1000, "srcptr": 0x9000, "srcRegion_val": flat}),
        ("MemoryCopyRegion", {"dstptr": 0x9000, "srcptr": 0x1000, "srcRegion_val": deep}),
        ("MemoryCopyFromContext", {"dstptr": 0x1000, "srcptr": 0x1008, "size": 8}),
        ("MemoryFill", {"ptr": 0x1000, "size": 4}),
        ("MemoryRangesBarrier", {}),
        ("ImageCopyToMemory", {"dstptr": 0x1000}),
        ("QueryKernelTimestamps", {"dstptr": 0x1000}),
    ]:
        trace.append(command, command_list, EVENT, **arguments)
        trace.result(EVENT, 1)
    for status in (0, DEVICE_LOST):
        trace.call("zeCommandListAppendMemoryPrefetch", None, status, ptr=0x1000, size=9)
    tables = read_once(trace)
    assert tables.device.select("name", "kind").rows() == [
        ("zeMemoryCopyRegion(MH)", "copy"),
        ("zeMemoryCopyRegion(HM)", "copy"),
        ("zeMemoryCopyFromContext(HH)", "copy"),
        ("zeMemoryFill(H)", "fill"),
        ("zeCommandListAppendMemoryRangesBarrier", "barrier"),
        ("zeCommandListAppendImageCopyToMemory", "copy"),
        ("zeCommandListAppendQueryKernelTimestamps", "other"),
    ]
    assert tables.traffic.select("name", "bytes", "source", "destination").rows() == [
        ("zeMemoryCopyRegion(MH)", 15, "pageable", "host"),
        ("zeMemoryCopyRegion(HM)", 30, "host", "pageable"),
        ("zeMemoryCopyFromContext(HH)", 8, "host", "host"),
        ("zeMemoryFill(H)", 4, None, "host"),
        ("zeCommandListAppendMemoryPrefetch", 9, None, None),
    ]
    assert diagnostics(tables) == [("transfers_without_size", None, 1)]


def test_ends_follow_the_allocations_alive_at_the_append(read, trace):
    command_list, expected = trace.immediate_list(), []

    def expect(address, kind):
        trace.copy(command_list, EVENT, address, 0x9000)
        trace.result(EVENT, 1)
        expected.append(kind)

    trace.allocate("Device", 0x1000, 0x100)
    trace.allocate("Host", 0x1100, 0x100, status=DEVICE_LOST)
    trace.call("zeMemFree", None, DEVICE_LOST, ptr=0x1000)
    expect(0x10FF, "device")
    expect(0x1100, "pageable")
    with trace.inside("zeMemFree", ptr=0x1000):
        trace.tid = 2
        trace.allocate("Host", 0x1000, 0x10)
    expect(0x1000, "host")
    expect(0x1010, "pageable")

    trace.call("zeModuleGetGlobalPointer", {"pSize_val": 4, "pptr_val": 0x2000}, hModule=7)
    expect(0x2003, "shared")
    trace.call("zeModuleDestroy", hModule=7)
    expect(0x2003, "pageable")

    device_memory = packed(40, (16, "i", 2))
    trace.event("lttng_ust_ze_properties:memory_info_properties", pMemAllocProperties_val=device_memory)
    trace.event("lttng_ust_ze_properties:memory_info_range", base=0x3000, size=8)
    expect(0x3004, "device")
    trace.call("zeMemCloseIpcHandle", ptr=0x3000)
    expect(0x3004, "pageable")
    assert read(trace).traffic["source"].to_list() == expected


@pytest.mark.parametrize("batch_size", [50, 2000])
@pytest.mark.parametrize("base", [1, 2**63 - 100, 2**64 - 300])
def test_ranges_agree_with_a_plain_heap(base, batch_size):
    chance, heap, steps = random.Random(base), {}, []
    for order in range(2000):
        address, size = base + chance.randrange(200), chance.choice([1, 2, 7, 16, 33, 90])
        step = {"order": order, "first": address, "size": size, "owner": address, "is": "query"}
        overlaps = [first for first, (end, _) in heap.items() if first < address + size and address < end]
        if chance.random() < 0.5:
            step["value"] = next((n for first, (end, n) in heap.items() if first <= address < end), None)
        elif overlaps:
            del heap[overlaps[0]]
            step |= {"is": "free", "owner": overlaps[0]}
        else:
            heap[address] = address + size, order
            step |= {"is": "add", "value": order}
        steps.append(step)
    schema = dict.fromkeys(["order", "first", "size", "owner", "value"], pl.UInt64) | {"is": pl.String}
    time = pl.col("order").cast(pl.Int64)
    frame = pl.DataFrame(steps, schema).with_columns(pid=pl.lit(1, pl.Int32), time=time, call_start=time)
    ranges = Ranges("value", pl.UInt64)
    for batch in frame.iter_slices(batch_size):
        added, frees, queries = (batch.filter(pl.col("is") == each) for each in ("add", "free", "query"))
        ranges.update(added, frees)
        assert ranges.look_up(queries, "first").to_list() == queries["value"].to_list()
