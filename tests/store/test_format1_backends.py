"""Level Zero, HIP, MPI, OpenMP and the markers, as the first release recorded them. Never made again.

Expected values come from the programs that fixtures/format1/record-backends names, as they were at commit
91d1cff, from what they printed, and from the ground truth of the stand-ins that they ran on.
"""

import json
from collections import Counter

import pytest
from support import FIXTURES, counts, extract, messages, summed

import thapi_py


def calls(prefix, once, times=1, **more):
    found = Counter(once.split(), **more)
    return Counter({prefix + name: times * count for name, count in found.items()})


ZE_SET_UP = calls("ze", "Init DriverGet DeviceGet ContextCreate", 3, DriverGetExtensionFunctionAddress=2)
ZE_APPENDS = """MemoryFill MemoryCopyRegion MemoryCopyRegion MemoryRangesBarrier MemoryCopy
    MemoryCopyFromContext WriteGlobalTimestamp MemoryPrefetch LaunchKernel LaunchCooperativeKernel
    LaunchKernelIndirect QueryKernelTimestamps Barrier Barrier"""
ZE_OBJECTS = """CommandQueueCreate MemAllocDevice MemAllocShared ModuleCreate KernelCreate CommandListDestroy
    CommandQueueDestroy KernelDestroy ModuleDestroy ContextDestroy"""
ZE_REGULAR = "CommandListCreate CommandListClose CommandQueueExecuteCommandLists CommandQueueSynchronize"
ZE = (
    ZE_SET_UP
    + calls("zeCommandListAppend", ZE_APPENDS, 4)
    + calls(
        "ze", ZE_OBJECTS, 2, EventPoolCreate=2, EventPoolDestroy=2, EventCreate=12, EventDestroy=12, MemFree=2
    )
    + calls("ze", ZE_REGULAR, CommandListCreateImmediate=2, CommandListHostSynchronize=2)
    + calls("ze", "DeviceGetSubDevices ModuleCreate", KernelCreate=2, CommandListAppendLaunchKernel=3)
)
ZE_CHATTY = Counter(zeKernelSetArgumentValue=2, zeDeviceGetProperties=1, zesDeviceGetProperties=1)
ZE_TRANSFERS = 4 * [
    *[("zeMemoryFill(D)", 64), ("zeMemoryCopyRegion(MD)", 3 * 2), ("zeMemoryCopyRegion(MD)", 2 * 2 * 2)],
    *[("zeMemoryCopy(DM)", 63), ("zeMemoryCopy(DS)", 5), ("zeCommandListAppendMemoryPrefetch", 8)],
]
# These recordings are frozen, so their rules are kept apart from support.ze.ground_truth, which may change.
ZE_COMMANDS = {
    "kernel": ("{name}", "kernel"),
    "copy": ("zeMemoryCopy({source}{destination})", "copy"),
    "region": ("zeMemoryCopyRegion({source}{destination})", "copy"),
    "fill": ("zeMemoryFill({destination})", "fill"),
    "barrier": ("zeCommandListAppendBarrier", "barrier"),
    "ranges_barrier": ("zeCommandListAppendMemoryRangesBarrier", "barrier"),
    "timestamp": ("zeCommandListAppendWriteGlobalTimestamp", "other"),
    "query": ("zeCommandListAppendQueryKernelTimestamps", "other"),
}

HIP = calls("__hipRegister", "FatBinary Function") + calls(
    "hip",
    """StreamCreate Malloc HostMalloc Memcpy MemsetAsync StreamBeginCapture StreamEndCapture
    GraphInstantiateWithFlags StreamSynchronize DeviceSynchronize""",
    LaunchKernel=5,
    MemcpyAsync=2,
    GraphLaunch=2,
    SetDevice=2,
)
# Format 1 does not have a graph's copies.
HIP_TRANSFERS = [("hipMemcpy(MD)", 1000), ("hipMemsetAsync(D)", 512), ("hipMemcpyAsync(DH)", 24)]

MPI_RANK = calls(
    "MPI_",
    """Initialized Init Comm_rank Finalize Finalized Type_vector Type_free Irecv Send Recv_init Start Sendrecv
    Sendrecv_replace Isend Issend Comm_create_errhandler Error_class Win_allocate Get Accumulate Fetch_and_op
    Compare_and_swap Win_free File_open File_write_at_all File_iread_at File_close""",
    **dict.fromkeys(["Type_commit", "Type_contiguous", "Send_init", "Recv", "Mprobe", "Mrecv"], 2),
    **dict.fromkeys(["Ssend", "Win_fence", "Put", "Get_accumulate"], 2),
    **dict.fromkeys(["Comm_set_errhandler", "Startall", "Waitall", "Request_free"], 3),
    Wait=5,
)
MPI = Counter({name: 4 * count for name, count in MPI_RANK.items()})


def mpi_transfers(rank):
    sizes = {"Irecv": [144], "Send": [96], "Startall": [48, 56] * 3, "Sendrecv": [(4, 44, 44, 40)[rank]]}
    sizes |= {"Sendrecv_replace": [20], "Isend": [0], "Mrecv": [12], "Issend": [0], "Recv": [6 << 30]}
    sizes |= {"Put": [20], "Get": [24], "Accumulate": [28], "Get_accumulate": [16, 12], "Fetch_and_op": [8]}
    sizes |= {"Compare_and_swap": [12], "File_write_at_all": [80], "File_iread_at": [32]}
    return [(f"MPI_{name}", size) for name in sizes for size in sizes[name]]


MPI_TRANSFERS = [each for rank in range(4) for each in mpi_transfers(rank)]

TARGET, OP = "ompt_callback_target_emi:", "ompt_callback_target_data_op_emi:"
TO, FROM = f"{OP}transfer_to_device", f"{OP}transfer_from_device"
OMP_REGION = calls(OP, "transfer_to_device transfer_from_device", alloc=2, delete=2) + calls(
    "ompt_callback_", "target_emi:target target_submit_emi"
)
OMP_REGION_TRANSFERS = [(TO, 4000), (FROM, 2000)]
OMP_TARGET = (
    (OMP_REGION + OMP_REGION + OMP_REGION)
    + calls(TARGET, "enter_data update exit_data")
    + calls(OP, "transfer_from_device", alloc=2, delete=2, transfer_to_device=2)
)
OMP_TARGET_TRANSFERS = [*3 * OMP_REGION_TRANSFERS, (TO, 40), (FROM, 400), (TO, 24)]
OMP_HOST = (
    OMP_REGION
    + calls("ompt_callback_", "parallel masked sync_region:taskgroup sync_region:taskwait")
    + calls("ompt_callback_", "implicit_task work mutex_acquire:critical", 2)
    + calls("ompt_callback_sync_region:", "barrier_explicit barrier_implicit_parallel", 2)
)
OMP_NOWAIT = calls(TARGET, "update", nowait=3) + Counter([f"{TO}_async"])
PLAIN_OP = "ompt_callback_target_data_op:"
OMP_PLAIN = calls(PLAIN_OP, "alloc transfer_to_device transfer_from_device") + calls(
    "ompt_callback_", "target:target target_submit"
)
OMP_PLAIN_TRANSFERS = [(f"{PLAIN_OP}transfer_to_device", 100), (f"{PLAIN_OP}transfer_from_device", 30)]

NVTX = Counter(["a", "net:send", "é€😀", "ex", "handed over", "wide:w", "child", r"bad\xff"])
NVTX += {"net:".ljust(16384, "x"): 1, "range": 2, "mark": 2, "(unnamed)": 3}
ROCTX = Counter(["early", "outer", "inner", "range", "(unnamed)"])
ITT = calls("app:", "early outer inner first second late") + Counter(["lib:other", "video:frame"], event=2)

# By trace: its calls by level, and its transfers, which are of the first level.
EXPECTED = {
    **{f"ze-{form}": ({1: ZE, 5: {"solve": 1}}, ZE_TRANSFERS) for form in ("default", "timing", "summary")},
    "ze-full": ({1: ZE + ZE_CHATTY, 5: {"solve": 1}}, ZE_TRANSFERS),
    **{
        f"hip-{form}": ({1: HIP, 5: {"solve": 1}}, HIP_TRANSFERS) for form in ("default", "timing", "summary")
    },
    **{f"mpi-{form}": ({3: MPI}, MPI_TRANSFERS) for form in ("default", "timing", "summary")},
    "mpi-full": ({3: MPI + Counter(MPI_Wtime=8)}, MPI_TRANSFERS),
    **{
        f"omp_target-{form}": ({2: OMP_TARGET}, OMP_TARGET_TRANSFERS)
        for form in ("default", "timing", "summary")
    },
    **{f"omp_host-{form}": ({2: OMP_HOST}, OMP_REGION_TRANSFERS) for form in ("full", "summary")},
    "omp_nowait-default": ({2: OMP_NOWAIT}, [(f"{TO}_async", 5 << 30)]),
    "omp_plain-default": ({2: OMP_PLAIN}, OMP_PLAIN_TRANSFERS),
    **{f"nvtx-{form}": ({5: NVTX}, []) for form in ("default", "summary")},
    **{f"roctx-{form}": ({5: ROCTX}, []) for form in ("default", "summary")},
    **{f"itt-{form}": ({5: ITT}, []) for form in ("default", "summary")},
}
# Four readings of each are too slow for all.
FOR_EVERY_READER = ("ze-default", "hip-default", "mpi-default", "omp_host-full", "itt-default")


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1_backends")
    for name in ("ze", "hip", "mpi", "omp", "markers"):
        extract(FIXTURES / "format1" / f"{name}.tar.xz", folder)
    assert {each.name for each in folder.iterdir() if each.is_dir()} == EXPECTED.keys()
    return folder


def printed(trace):
    return trace.with_suffix(".txt").read_text().splitlines()


def ground_truth(trace):
    """The pid, name, kind and duration of each of the program's commands."""
    file = trace.with_suffix(".jsonl")
    lines = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    commands = [each for each in lines if each["record"] == "command"]
    if trace.name.startswith("hip"):
        names = {"kernel": "saxpy", "other": "{name}"}
        return [
            (
                each["pid"],
                names.get(each["kind"], "{name}({source}{destination})").format(**each),
                each["kind"],
                each["duration"],
            )
            for each in commands
        ]
    return [
        (each["pid"], name.format(**each), kind, 52 * each["ticks"])
        for each in commands
        if not is_the_tracers(each)
        for name, kind in [ZE_COMMANDS[each["kind"]]]
    ]


def is_the_tracers(command):
    """The program queries timestamps into shared memory, and each of its barriers is given an event."""
    if command["kind"] == "query":
        return command["destination"] != "S"
    return command["kind"] == "barrier" and not command["signals"]


@pytest.mark.parametrize("name", EXPECTED)
def test_tally(traces, replay, name):
    levels, transfers = EXPECTED[name]
    done = replay("-j", traces / name)
    tally = json.loads(done.stdout)
    assert {int(level): counts(block) for level, block in tally["host"].items()} == levels
    traffic = tally.get("traffic", {}).get(str(min(levels)), {"data": {}})
    assert counts(traffic) == Counter(copy for copy, _ in transfers)
    assert counts(traffic, "time") == summed(transfers)
    device, executed = tally.get("device", {"data": {}}), ground_truth(traces / name)
    assert counts(device) == Counter(command for _, command, _, _ in executed)
    assert counts(device, "time") == summed((command, time) for _, command, _, time in executed)
    assert len(messages(done.stderr)) == (name == "omp_plain-default")
    assert all("does not report when data operations" in each for each in messages(done.stderr))


def assert_whole(trace, folder):
    levels, transfers = EXPECTED[folder.name]
    assert Counter(trace.calls["name"]) == sum(map(Counter, levels.values()), Counter())
    assert set(trace.calls["host"]) == {"node"}
    assert trace.calls["duration"].null_count() == 0
    assert Counter(trace.traffic["name", "bytes"].rows()) == Counter(transfers)
    assert Counter(trace.device["pid", "name", "kind", "duration"].rows()) == Counter(ground_truth(folder))
    assert set(trace.diagnostics["name"]) == ({"recording_problems"} if "plain" in folder.name else set())


@pytest.fixture
def whole(traces, read):
    """The checked tables of a raw trace."""

    def tables(name):
        trace = (read if name in FOR_EVERY_READER else thapi_py.open)(traces / name)
        assert_whole(trace, traces / name)
        return trace

    return tables


@pytest.mark.parametrize("mode", ["default", "timing", "full"])
def test_level_zero(traces, whole, mode):
    trace = whole(f"ze-{mode}")
    result = int(printed(traces / f"ze-{mode}")[-1])
    assert trace.calls.filter("error")["name", "result"].rows() == [("zeKernelCreate", result)]
    assert trace.device.height == 4 * 13 + 3  # all appends but the prefetches
    assert trace.device.drop_nulls("region")["name", "region"].rows() == [("onTile", "solve")] * 3
    assert trace.device.drop_nulls("subdevice")["name"].to_list() == ["onTile"] * 3
    assert trace.device["device"].n_unique() == 1
    ends = trace.traffic.filter(name="zeMemoryCopy(DS)")["source", "destination"]
    assert set(ends.rows()) == {("device", "shared")}


@pytest.mark.parametrize("mode", ["default", "timing"])
def test_hip(whole, mode):
    trace = whole(f"hip-{mode}")
    assert trace.calls.filter("error")["name", "result"].rows() == [("hipSetDevice", 101)]
    in_region = trace.device.filter(region="solve")["raw_name", "geometry"]
    assert in_region.rows() == [("_Z5saxpyPf", "{4,2,1}, {32,1,1}")] * 3
    assert sorted(Counter(trace.device["device"]).values()) == [1, 8]
    assert trace.traffic["source"].to_list() == ["pageable", None, "device"]
    assert trace.traffic["destination"].to_list() == ["device", "device", "host"]


@pytest.mark.parametrize("mode", ["default", "timing", "full"])
def test_mpi(whole, mode):
    trace = whole(f"mpi-{mode}")
    for rank in range(4):
        own = trace.calls.filter(rank=rank)
        assert Counter(own["name"]) == MPI_RANK + Counter(MPI_Wtime=2 * (mode == "full"))
        assert own.filter("error")["name"].to_list() == ["MPI_Ssend"] * 2
        assert Counter(trace.traffic.filter(rank=rank)["name", "bytes"].rows()) == Counter(
            mpi_transfers(rank)
        )


@pytest.mark.parametrize("options", [[], ["--by-rank"], ["-e"]])
def test_a_jobs_summary_gives_the_tally_of_its_raw_trace(traces, replay, options):
    job = traces / "mpi-default"
    assert (job / "node" / "thapi_summary.parquet").exists()
    assert replay("-j", *options, job).stdout == replay("-j", *options, "--reader", "direct", job).stdout


@pytest.mark.parametrize("mode", ["default", "timing"])
def test_openmp_offload(whole, mode):
    trace = whole(f"omp_target-{mode}")
    ends = set(trace.traffic["name", "source", "destination"].rows())
    assert ends == {(TO, "pageable", "device"), (FROM, "device", "pageable")}
    # Six constructs and the three omp_target_* calls are outermost.
    assert Counter(trace.calls["depth"]) == ({0: 9, 1: 25} if mode == "default" else {None: 34})


def test_openmp_on_the_host(whole):
    rows = whole("omp_host-full").calls
    assert rows["tid"].n_unique() == 2
    depths = dict(rows.filter(rows["pid"] == rows["tid"])["name", "depth"].rows())
    nest = ["parallel", "implicit_task", "masked", "target_emi:target", "target_submit_emi"]
    assert [depths[f"ompt_callback_{name}"] for name in nest] == [0, 1, 2, 3, 4]


def test_openmp_scopes_that_overlap(traces, whole):
    bounds = sorted(tuple(map(int, line.split())) for line in printed(traces / "omp_nowait-default"))
    for (_, least, most), duration in zip(bounds, whole("omp_nowait-default").calls["duration"], strict=True):
        assert least <= duration <= most


def test_openmp_without_the_emi_callbacks(whole):
    ends = whole("omp_plain-default").traffic["source", "destination"]
    assert ends.rows() == [("pageable", "device"), ("device", "device")]


@pytest.mark.parametrize(
    ("api", "inner", "outer", "processes"),
    [("nvtx", "net:send", "a", 2), ("roctx", "inner", "outer", 1), ("itt", "app:inner", "lib:other", 1)],
)
def test_markers(whole, api, inner, outer, processes):
    rows = whole(f"{api}-default").calls
    assert (set(rows["backend"]), rows["pid"].n_unique()) == ({api}, processes)
    within, around = (rows.filter(name=name).row(0, named=True) for name in (inner, outer))
    assert within["region"] == outer
    assert 0 < within["start"] - around["start"] < around["duration"] - within["duration"]
