"""The arithmetic of advice, on traces whose every time is stated here, in microseconds."""

import itertools
import json

import polars as pl
import pytest
from support.advice_writer import (
    BARRIER,
    COPY,
    DEVICE,
    HOST,
    KERNEL,
    OTHER,
    US,
    Program,
    stakes,
)

from thapi_py.analysis import intervals, long_rows
from thapi_py.analysis.advice.findings import Bandwidth, DeviceUse, Gap
from thapi_py.analysis.advice.hosts import advise
from thapi_py.analysis.advice.roles import role_of
from thapi_py.analysis.report import gather
from thapi_py.base.filters import Filters
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import discover


def test_device_use_gaps_and_bandwidth(advised):
    p = Program()
    p.copy(4000, 10, 0, 40)  # 0 to 40
    p.launch(10, 20, 70)  # 30 to 100
    p.call("cuCtxSynchronize", 90)
    p.call("cuModuleLoad", 280)  # 110 to 390
    p.launch(10, 10, 50)  # 400 to 450
    with p.inside("cuStreamWaitEvent"):
        p.command("barrier", BARRIER, 0, 500)
        p.command("lost", KERNEL, 0, 0, outcome=1)
    p.tid = 2
    p.call("cuMemAlloc_v2", 200)  # on a thread that the device is not waiting for
    p.tid = 1
    p.copy(1000, 10, 0, 20, (DEVICE, HOST))  # 600 to 620
    advice = advised(p, batch_sizes=[1])
    gaps = [
        Gap(100 * US, 300 * US, "cuModuleLoad", 280 * US, in_calls=300 * US),
        Gap(450 * US, 150 * US, None),
    ]
    assert advice.devices == [DeviceUse("node", 7, 170 * US, 450 * US, 60 * US, 120 * US, 10 * US, gaps, 1)]
    assert advice.bandwidths == [
        Bandwidth("pageable to device", 1, 4000, 40 * US),
        Bandwidth("device to host", 1, 1000, 20 * US),
    ]


def test_the_time_between_two_visits_to_a_region_is_not_idle(advised):
    p = Program()
    for _ in range(2):
        with p.region("solve"):
            p.launch(30, 0, 10)
            p.launch(30, 0, 10)
        p.launch(1000, 0, 1000)
    (device,) = advised(p, region="solve").devices
    assert (device.busy, device.idle) == (40 * US, 40 * US)


@pytest.mark.parametrize(
    ("count", "size", "expected"), [(100, 4096, {"tiny-copies": 99 * 20}), (99, 4096, {}), (100, 4097, {})]
)
def test_tiny_copies(advised, count, size, expected):
    p = Program()
    for _ in range(count):
        p.copy(size, 20, 5, 10)
    assert stakes(advised(p)) == expected


def test_tiny_copies_behind_a_kernel_cost_nothing(advised):
    p = Program()
    p.launch(10, 10, 10_000)
    for _ in range(200):
        p.copy(8, 20, 5, 10)
    assert stakes(advised(p)) == {}


def test_tiny_copies_that_each_feed_a_graph_cannot_be_packed(advised):
    p = Program()
    for _ in range(100):
        p.copy(8, 20, 5, 10)
        with p.inside("cuGraphLaunch"):
            p.command("cuGraphLaunch", OTHER, 5, 10)
            p.now += 20
    assert stakes(advised(p)) == {}


def test_layers_count_once(advised):
    p = Program()
    for _ in range(100):
        with p.inside("hipMemcpy"):
            p.copy(8, 20, 5, 10, function="zeCommandListAppendMemoryCopy")
            p.call("zeEventHostSynchronize", 10)
    with p.inside("hipMalloc", 2):
        p.call("zeMemAllocDevice", 7, 5)
    with p.inside("hipFree"):
        p.call("zeMemFree", 9, 5)
    p.call("hipGetDeviceCount", 11, 100)
    advice = advised(p, batch_sizes=[97])
    assert stakes(advice) == {"tiny-copies": 99 * 30, "failed-calls": 7}
    assert [each.evidence.split(": ")[1] for each in advice.findings] == ["hipMemcpy x100", "hipMalloc x1"]


@pytest.mark.parametrize("on_level_zero", [False, True])
def test_openmp_transfers_count_unless_the_layer_below_has_them(advised, on_level_zero):
    p = Program()
    p.event("thapi:name", name_id=99, text="ours")
    for _ in range(100):
        with p.inside("ompt_callback_target_data_op_emi__transfer_to_device"):
            p.event("ompt:transfer", start=p.now * US, optype=2, bytes=8, is_emi=1, source=1, destination=3)
            if on_level_zero:
                p.copy(8, 0, 5, 10, function="zeCommandListAppendMemoryCopy")
            p.now += 20
    advice = advised(p)
    assert stakes(advice) == {"tiny-copies": 99 * 20}
    assert advice.bandwidths == [
        Bandwidth("pageable to device", 100, 800, (1000 if on_level_zero else 2000) * US)
    ]


@pytest.mark.parametrize(
    ("rounds", "pinned", "at_stake"), [(10, None, 4000), (10, 100, 3000), (10, 400, None), (9, None, None)]
)
def test_pageable_copies(advised, rounds, pinned, at_stake):
    p = Program()
    for _ in range(rounds):
        p.copy(1 << 20, 400, 0, 400)
        p.launch(100, 0, 100)
    if pinned:
        p.copy(1 << 20, pinned, 0, pinned, (HOST, DEVICE))
    assert stakes(advised(p)).get("pageable-copies") == at_stake


@pytest.mark.parametrize(("runs", "reads", "at_stake"), [(60, 0, 100 * 30), (60, 1, None), (6000, 0, None)])
def test_wait_after_launch(advised, runs, reads, at_stake):
    """The device is idle for 20 before each kernel and 10 after. The first and last launch do not count."""
    p = Program()
    for _ in range(102):
        p.launch(5, 20, runs)
        p.call("cuStreamSynchronize", 15 + runs + 10)
        if reads:
            p.copy(8, 10, 0, 5, (DEVICE, HOST))
    # Before the first kernel that counts, only the wait's 15 of those 20 do.
    assert stakes(advised(p)) == ({"wait-after-launch": at_stake + 15} if at_stake else {})


@pytest.mark.parametrize(
    ("delay", "runs", "expected"), [(20, 3, {"short-kernels": 100 * 17}), (20, 20, {}), (2, 17, {})]
)
def test_short_kernels(advised, delay, runs, expected):
    """In the last case each launch is long only because it waits for its kernel."""
    p = Program()
    for _ in range(101):
        p.launch(20, delay, runs)
    assert stakes(advised(p)) == expected


@pytest.mark.parametrize(
    ("suffix", "frees", "expected"),
    [("_v2", True, {"allocation-in-loop": 10 * (100 + 30)}), ("_v2", False, {}), ("Async", True, {})],
)
def test_allocation_in_loop(advised, suffix, frees, expected):
    p = Program()
    for _ in range(11):
        p.call(f"cuMemAlloc{suffix}", 100)
        p.launch(10, 10, 500)
        p.call(f"cuMemFree{suffix}" if frees else "cuCtxSynchronize", 500 + 30)
    assert stakes(advised(p)) == expected


@pytest.mark.parametrize(("names", "expected"), [("aaaaaa", {"compilation-in-loop": 5000}), ("abcdefgh", {})])
def test_compilation_in_loop(advised, names, expected):
    p = Program()
    for name in names:
        p.call("cuModuleLoadData", 1000)
        p.launch(20, 0, 10, name)
        p.launch(20, 0, 10, "shared")
    assert stakes(advised(p)) == expected


def ranks(*works):
    """One on each host, and the hosts' clocks disagree."""
    for rank, work in enumerate(works):
        p = Program(f"node{rank}")
        p.now = rank * 7_000_000
        p.event("thapi:rank", rank=rank)
        p.call("MPI_Init", 50_000 * (rank + 1))
        p.now += work * 1000
        p.call("MPI_Allreduce", (max(works) - work + 1) * 1000)
        p.call("MPI_Finalize", 10)
        yield p


def test_rank_imbalance_across_hosts(advised):
    (finding,) = advised(*ranks(100, 400, 100)).findings
    assert (finding.rule, finding.where, finding.at_stake) == (
        "rank-imbalance",
        "rank 1 on node1",
        200_000_000,
    )


@pytest.mark.parametrize("works", [(1000, 1050, 990), (0, 900, 900), (1, 40)])
def test_even_ranks_a_manager_and_noise_are_no_imbalance(advised, works):
    assert advised(*ranks(*works)).findings == []


def test_processes_do_not_add_up(advised):
    programs = [Program("a"), Program("b")]
    for p, lasts in zip(programs, (20, 30), strict=True):
        for _ in range(100):
            p.copy(8, lasts, 5, 10)
    (finding,) = advised(*programs).findings
    assert (finding.at_stake, finding.where, finding.processes) == (99 * 30 * US, "process 1 on b", 2)


def test_processes_with_a_fault_each_in_parts_of_a_few_rows(advised, monkeypatch):
    """The programs of the tests above run at once, each on its own device. Two have the tiny copies."""
    monkeypatch.setattr(long_rows, "PART_ROWS", 64)
    p = Program()

    def turns(pid, count):
        p.now, p.pid, p.tid, p.device = 0, pid, pid, pid
        return range(count)

    for pid, lasts in ((1, 20), (2, 30)):
        for _ in turns(pid, 100):
            p.copy(8, lasts, 5, 10)
    for _ in turns(3, 102):
        p.launch(5, 20, 60)
        p.call("cuStreamSynchronize", 85)
    for _ in turns(4, 101):
        p.launch(20, 20, 3)
    for _ in turns(5, 41):
        p.call("cuMemAlloc_v2", 100)
        p.launch(10, 10, 500)
        p.call("cuMemFree_v2", 530)
    for _ in turns(6, 41):
        p.call("cuModuleLoadData", 1000)
        p.launch(20, 0, 10)
    for _ in turns(7, 70):
        p.copy(1 << 20, 400, 0, 400)
        p.launch(100, 0, 100)
    found = {each.rule: (each.at_stake / US, each.where, each.processes) for each in advised(p).findings}
    assert found == {
        "tiny-copies": (99 * 30, "process 2 on node", 2),
        "wait-after-launch": (100 * 30 + 15, "process 3 on node", 1),
        "short-kernels": (100 * 17, "process 4 on node", 1),
        "allocation-in-loop": (40 * 130, "process 5 on node", 1),
        "compilation-in-loop": (40 * 1000, "process 6 on node", 1),
        "pageable-copies": (70 * 400, "process 7 on node", 1),
    }


def test_another_processs_kernel_hides_a_fault_only_on_a_shared_device(advised):
    p = Program()
    for p.pid, devices in ((1, (7, 8)), (2, (8, 8))):
        p.now, p.tid = 0, p.pid
        for p.device in devices * 50:
            p.copy(8, 10 + 10 * p.pid, 5, 10)
    p.now, p.pid, p.tid, p.device = 0, 3, 3, 7
    p.launch(1, 0, 10_000)
    (finding,) = advised(p).findings
    assert (finding.at_stake, finding.where, finding.processes) == (99 * 30 * US, "process 2 on node", 1)


def test_the_medians_of_short_kernels(advised):
    p = Program()
    for turn in range(101):
        p.launch(200 - turn, 300, 1 + turn // 51 * 3)
    assert "100 kernels ran for a median of 2.50us, and took 149.50us" in advised(p).findings[0].evidence


def test_folded_polls_count_as_their_calls(tmp_path):
    p = Program()
    for _ in range(102):
        p.launch(5, 20, 60)
        p.polls("zeEventHostSynchronize", [1, 10, 10, 10, 54], result=1)  # ZE_RESULT_NOT_READY
    p.polls("MPI_Test", [2, 3, 4], result=5)
    report = gather(discover([p.save(tmp_path / "trace")]), Filters())
    assert [(each.at_stake / US, each.evidence.split(": ")[1]) for each in report.advice.findings] == [
        (100 * 30 + 15, "zeEventHostSynchronize x500"),
        (9, "MPI_Test x3"),
    ]
    polls = report.curves.durations.filter(name="zeEventHostSynchronize")
    assert dict(polls["bin", "count"].rows()) == {30: 102, 40: 3 * 102, 47: 102}
    assert polls["total"].sum() == 102 * 85 * US


def test_intervals_unite_and_one_that_ends_before_it_starts_takes_no_time():
    rows = pl.DataFrame({"start": [30, 0, 2, 10, 90, 5], "end": [40, 10, 3, 12, 70, None]})
    assert intervals.merged(rows).rows() == [(0, 12), (30, 40)]


def test_interleaved_threads_and_processes_are_kept_apart(advised):
    p = Program()
    for p.pid, p.tid in itertools.product((2, 1), (2, 1)):
        p.now = 0
        p.call("cuMemAlloc_v2", 10 * p.pid + p.tid, 2)
    (finding,) = advised(p).findings
    assert (finding.evidence, finding.processes) == ("2 call(s) failed: cuMemAlloc_v2 x2", 2)
    assert (finding.at_stake, finding.where) == (22 * US, "process 2 on node")


def test_roles():
    expected = {
        "wait": "clFinish zeFenceHostSynchronize zeCommandQueueSynchronize hipDeviceSynchronize",
        "allocate": "clSVMAlloc zeMemAllocShared hipHostMalloc cuMemHostAlloc hipMallocManaged",
        "free": "zeMemFree hipFree cuMemFreeHost ompt_callback_target_data_op_emi:delete",
        "compile": "clBuildProgram zeModuleCreate hipModuleLoadData cuLibraryLoadData",
        "issue": "hipModuleLaunchKernel cuGraphLaunch hipMemcpyAsync zeCommandQueueExecuteCommandLists",
        "mpi_wait": "MPI_Waitall MPI_Send MPI_Recv_c MPI_Alltoallv",
        None: "hipMallocAsync cuMemAllocFromPoolAsync MPI_Send_init MPI_Initialized MPI_File_write_all",
    }
    for role, names in expected.items():
        assert {name: role_of(name) for name in names.split()} == dict.fromkeys(names.split(), role)


def test_the_command(in_process, tmp_path):
    p = Program()
    for _ in range(201):
        p.launch(20, 20, 3, "k\x1b[2J")
    folder = p.save(tmp_path / "trace")
    text = in_process("advise", folder).out
    assert "[short-kernels]: 3.40ms (85%) at stake" in text and "k\\x1b[2J x200" in text
    # Ten kernels start from 20 us to 200 us.
    filtered = json.loads(in_process("advise", folder, "--json", "--time-range", ":210us").out)
    assert (filtered["findings"], filtered["devices"][0]["busy"]) == ([], 30 * US)
    assert "no region named 'absent'" in in_process("advise", folder, "--region", "absent", status=1).err


def test_upstreams_trace(upstream):
    """By upstream's own listing, two writes moved 32768 bytes, and one read failed."""
    advice, *_ = advise(discover([upstream("cl_basic") / "trace"]), ReadOptions(), lambda _: None)
    assert [each.evidence for each in advice.findings] == ["1 call(s) failed: clEnqueueReadBuffer x1"]
    assert ("unknown to device", 2, 32768) in [(b.direction, b.copies, b.bytes) for b in advice.bandwidths]


def test_bytes_past_64_bits(advised):
    program, size = Program(), 2**62
    for _ in range(8):
        program.copy(size, 1000, 0, 1000)
        program.launch(10, 0, 5)
    with program.inside("cuGraphLaunch"):
        for _ in range(4):
            program.command("node(H2D)", COPY, 0, 1000, size, (HOST, DEVICE))
    advice = advised(program)
    assert [(each.copies, each.bytes) for each in advice.bandwidths] == [(8, 8 * size), (4, 4 * size)]
