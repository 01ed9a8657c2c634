"""Every view of a trace whose graph launches have activities."""

import csv
import io
import json
from collections import Counter

import polars as pl
import pytest
from support import REPOSITORY, counts, messages
from support.activity_writer import (
    ACTIVITY,
    COPY,
    DEVICE,
    FILL,
    FLUSHER,
    HIP,
    HOST,
    KERNEL,
    PAGEABLE,
    TIMED,
    UNKNOWN_SIZE,
    ActivityWriter,
)
from support.trace_processor import load

from thapi_py.analysis.timeseries import curves
from thapi_py.counters.gpu import timing
from thapi_py.ingest import ReadOptions, pipeline, save_summary
from thapi_py.store.sources import discover
from thapi_py.tables import schemas

US = 1000
OUT = "cuGraphLaunch(D2H)"
# Name, kind, start after the launch's, duration and bytes. The two kernels overlap, and the copies run
# in another order than that of the graph's nodes.
NODES = [
    ("cuGraphLaunch(D)", FILL, 10, 2, 512),
    ("_Z4leftv", KERNEL, 20, 30, 0),
    ("_Z5rightv", KERNEL, 30, 40, 0),
    (OUT, COPY, 70, 8, 64_000),
    (OUT, COPY, 80, 1, 1000),
]
ENDS = {FILL: (0, DEVICE), KERNEL: (0, 0), COPY: (DEVICE, HOST)}
LAUNCHES = {1000 * US: "warm", 2000 * US: "solve", 3000 * US: "solve"}


def launch(trace, nodes=NODES):
    with trace.call("cuGraphLaunch", 5 * US) as began:
        number = trace.command("cuGraphLaunch")
        for name, kind, _, _, size in reversed(nodes):
            if kind != KERNEL:
                trace.traffic(name, kind, size, ENDS[kind])
    return number, began


def deliver(trace, number, began, nodes=NODES):
    for name, kind, delay, runs, size in nodes:
        geometry = ([2, 1, 1], [64, 1, 1]) if kind == KERNEL else ([], [])
        trace.activity(number, name, kind, began + delay * US, runs * US, size, ENDS[kind], geometry=geometry)
    trace.close(number)


def program(host="node", rank=0, launches=LAUNCHES, whole_calls=False):
    """Its first event is at time 10. All the records come at the end."""
    trace = ActivityWriter(host, whole_calls)
    trace.write("thapi:rank", rank=rank)
    trace.timer(ACTIVITY, "/lib/libcupti.so.13")
    trace.tid, issued = 101, []
    for at, region in launches.items():
        with trace.region(region):
            trace.now = at - 10
            issued.append(launch(trace))
    trace.now = 9000 * US
    for each in issued:
        deliver(trace, *each)
    return trace


@pytest.fixture(params=[False, True], ids=["default", "timing"])
def folder(tmp_path, request):
    program(whole_calls=request.param).save(tmp_path / "trace" / "node")
    return tmp_path / "trace"


def device_times(launches):
    each = {"left": 30, "right": 40, "cuGraphLaunch(DH)": 9, "cuGraphLaunch(D)": 2}
    return {name: launches * time * US for name, time in each.items()}


def traffic(launches):
    return {"cuGraphLaunch(DH)": launches * 65_000, "cuGraphLaunch(D)": launches * 512}


@pytest.mark.parametrize(
    ("options", "launches"),
    [([], 3), (["--region", "solve"], 2), (["--region", "warm"], 1), (["--time-range", "1.5ms:2.5ms"], 1)],
)
def test_the_tally(replay, folder, options, launches):
    done = replay("-j", *options, folder)
    tally = json.loads(done.stdout)
    assert counts(tally["device"], "time") == device_times(launches)
    assert counts(tally["device"])["cuGraphLaunch(DH)"] == 2 * launches
    assert counts(tally["traffic"]["1"], "time") == traffic(launches)
    assert counts(tally["host"]["1"]) == {"cuGraphLaunch": launches}
    assert messages(done.stderr) == []


def test_the_tallys_other_forms(replay, folder):
    text = replay("-k", folder).stdout
    [row] = [line for line in text.splitlines() if "right[{2,1,1}, {64,1,1}]" in line]
    assert [cell.strip() for cell in row.split("|")][1:4:2] == ["120.00us", "3"]
    assert text.count("1 Threads") == 4  # regions, calls, device and traffic
    rows = csv.DictReader(io.StringIO(replay("--csv", "-e", folder).stdout))
    on_device = [row for row in rows if row["section"] == "device"]
    assert {row["name"]: int(row["total"]) for row in on_device} == device_times(3)
    assert {row["tid"] for row in on_device} == {"101"}


def test_ranks_and_summaries(replay, tmp_path):
    job = tmp_path / "job"
    program("a", 0).save(job / "a" / "ust")
    program("b", 1, {1000 * US: "solve"}).save(job / "b" / "ust")
    raw = replay("-j", "--by-rank", job).stdout
    left = json.loads(raw)["device"]["data"]["left"]
    assert (left["time"], left["by_rank"]["min"], left["by_rank"]["max"]) == (120 * US, 30 * US, 90 * US)
    for host in job.iterdir():
        save_summary(host)
        (host / "ust").rename(tmp_path / host.name)
    assert replay("-j", "--by-rank", job).stdout == raw


def test_a_process_that_calls_no_api(replay, in_process, tmp_path):
    trace = ActivityWriter(backend=HIP)
    with trace.thread(101), trace.region("offload"):
        parent = trace.command(None, device=0, queue=0)
    trace.activity(parent, "target", KERNEL, 1000, 700)
    trace.activity(0, "memcpy(H2D)", COPY, 2000, 300, 64, (HOST, DEVICE), is_traffic=True)
    trace.close(parent)
    folder = trace.save(tmp_path / "trace")

    done = replay("-j", "-e", folder)
    tally = json.loads(done.stdout)
    assert [(each["Thread"], counts(each, "time")) for each in tally["device"]] == [
        (100, {"memcpy(HD)": 300}),
        (101, {"target": 700}),
    ]
    assert [counts(each, "time") for each in tally["traffic"]["1"]] == [{"memcpy(HD)": 64}]
    assert messages(done.stderr) == []
    assert counts(json.loads(replay("-j", "--region", "offload", folder).stdout)["device"]) == {"target": 1}
    [use] = json.loads(in_process("advise", "--json", folder).out)["devices"]
    assert (use["busy"], use["idle"]) == (1000, 300)
    in_process("report", folder, "-o", tmp_path / "report.html")
    replay("-l", tmp_path / "out.pftrace", folder)
    drawn = {each.name: each.arguments for each in load(tmp_path / "out.pftrace").slices}
    assert drawn["target"] == {"kind": "kernel", "region": "offload"}
    assert drawn["memcpy(HD)"] == {"kind": "copy", "bytes": 64, "direction": "host to device"}


def listed(replay, folder, *options):
    lines = replay("-t", *options, folder).stdout.splitlines()
    return [line.partition("_profiling:")[2] for line in lines if "_profiling:" in line]


def test_the_listing_spells_out_names_and_codes(replay, tmp_path):
    trace = ActivityWriter()
    trace.timer(ACTIVITY, "/lib/libcupti.so.13")
    trace.activity(5, "odd\x1b", COPY, 100, 20, UNKNOWN_SIZE, (DEVICE, PAGEABLE))
    trace.close(5)
    trace.timer(9, None)
    assert listed(replay, trace.save(tmp_path / "trace")) == [
        'timer: { backend: cuda, timer: activity, name_id: 0x0000000000000001, name: "/lib/libcupti.so.13" }',
        "activity: { parent_id: 5, outcome: timed, start: 100, duration: 20, backend: cuda, kind: copy, "
        r'name_id: 0x0000000000000002, name: "odd\e", device: 7, subdevice: 7, queue: 1, bytes: unknown, '
        "source: device, destination: pageable, is_traffic: 0, grid: [], block: [] }",
        "timing: { command_id: 5, outcome: in_parts, start: 0, duration: 0 }",
        "timer: { backend: cuda, timer: 9, name_id: 0x0000000000000000 }",
    ]


def test_the_listing_keeps_activities_with_their_launch(replay, tmp_path):
    trace = program()
    with trace.thread(FLUSHER), trace.region("solve"):
        trace.activity(0, "no one's", KERNEL, 0, 1)
    folder = trace.save(tmp_path / "trace")

    def starts(*options):
        lines = [line for line in listed(replay, folder, *options) if line.startswith("activity")]
        return [int(line.partition("start: ")[2].partition(",")[0]) for line in lines]

    def of(*launches):
        return [at * US + delay * US for at in launches for _, _, delay, _, _ in NODES]

    assert starts("--region", "solve") == of(2000, 3000)
    assert starts("--region", "warm") == of(1000)
    assert starts("-b", "cuda") == [*of(1000, 2000, 3000), 0]
    assert listed(replay, folder, "-b", "hip,region") == []


@pytest.mark.quick
def test_the_timeline(replay, folder, tmp_path):
    replay("-l", tmp_path / "out.pftrace", "--copy-names", "long", folder)
    timeline = load(tmp_path / "out.pftrace")
    shown = {"_Z4leftv": "left", "_Z5rightv": "right"}
    assert Counter(
        (call.name, call.start, part.name, part.start, part.duration, part.arguments.get("bytes"))
        for call, part in timeline.arrows
    ) == Counter(
        ("cuGraphLaunch", at, shown.get(name, name), at + delay * US, runs * US, size or None)
        for at in LAUNCHES
        for name, _, delay, runs, size in NODES
    )
    for call, part in timeline.arrows:
        assert (call.arguments["bytes"], part.arguments["region"]) == (65_512, LAUNCHES[call.start])
        assert part.parent is None
    assert not [each for each in timeline.slices if str(FLUSHER) in each.track[-1]]


def test_export_query_and_diff(in_process, folder, tmp_path):
    in_process("export", folder, "-o", "out", "--region", "solve")
    device = pl.read_parquet(tmp_path / "out" / "device.parquet")
    assert device.schema == schemas.DEVICE
    assert dict(device.group_by("name").agg(pl.col("duration").sum()).rows()) == device_times(2)

    manual = (REPOSITORY / "docs" / "reference" / "queries.md").read_text()
    query = manual.partition("```sql")[2].partition("```")[0]
    launches = json.loads(in_process("query", folder, "--json", query).out)
    assert [(each["nodes"], each["ns"]) for each in launches] == [(5, 71 * US)] * 3

    before = program(launches={1000 * US: "solve"}).save(tmp_path / "before")
    changes = csv.DictReader(io.StringIO(in_process("diff", before, folder, "--csv").out))
    assert {row["name"]: int(row["change"]) for row in changes if row["section"] == "device"} == device_times(
        2
    )


def test_kernel_times_for_metrics(folder):
    results = timing.read([folder], aggregate=True)
    assert [(each.name, each.calls, each.duration_us.avg) for each in results.kernels] == [
        ("left", 3, 30),
        ("right", 3, 40),
    ]


@pytest.mark.parametrize("batch_size", [1, ReadOptions.batch_size])
def test_the_reports_bandwidths(folder, batch_size):
    [found] = pipeline.fold(discover([folder]), curves.of, ReadOptions(batch_size=batch_size)).results
    assert found.rates.sort("bin")["direction", "copies", "bytes", "time"].rows() == [
        ("device to host", 3, 3 * 1000, 3 * 1 * US),
        ("device to host", 3, 3 * 64_000, 3 * 8 * US),
    ]
    assert found.busy.rows.filter(table="device")["busy"].sum() == 3 * (2 + 50 + 8 + 1) * US


@pytest.fixture
def advice(in_process, tmp_path):
    def run(trace, *options):
        folder = trace.save(tmp_path / f"trace{len(list(tmp_path.iterdir()))}")
        return json.loads(in_process("advise", "--json", *options, folder).out)

    return run


def bandwidths(advice):
    return [(each["direction"], each["copies"], each["bytes"], each["time"]) for each in advice["bandwidths"]]


@pytest.mark.quick
def test_advice_sees_inside_a_graph(advice):
    found = advice(program())
    [use] = found["devices"]
    assert (use["busy"], use["computing"], use["copying"]) == (3 * 61 * US, 3 * 50 * US, 3 * 9 * US)
    assert bandwidths(found) == [("device to host", 6, 3 * 65_000, 3 * 9 * US)]


def test_advice_in_a_region_has_the_gaps_of_work_without_a_call(advice):
    trace = ActivityWriter(backend=HIP)
    for at in (1000, 9000):
        trace.now = at
        with trace.region("offload"):
            for start in (at + 500, at + 800):
                parent = trace.command(None, device=0, queue=0)
                trace.activity(parent, "target", KERNEL, start, 100)
                trace.close(parent)
    [use] = advice(trace, "--region", "offload")["devices"]
    assert (use["busy"], use["idle"]) == (4 * 100, 2 * 200)


def test_bandwidth_needs_the_time_of_every_byte(advice):
    trace = ActivityWriter()
    as_kernel = [*NODES[:4], ("memcpy32_post", KERNEL, 80, 1, 0)]
    deliver(trace, *launch(trace), as_kernel)
    for ends, name, sizes in (((HOST, DEVICE), "H2D", [100, 200]), ((PAGEABLE, DEVICE), "M2D", [100])):
        with trace.call("cuMemcpy") as began:
            copy = trace.command(f"cuMemcpy({name})", COPY, 300, ends)
        for size in sizes:  # the job is killed before the second copy is over
            trace.activity(copy, f"cuMemcpy({name})", COPY, began + size, 7, size, ends)
    assert bandwidths(advice(trace)) == [("host to device", 1, 300, 14)]


@pytest.mark.parametrize("is_graph", [False, True])
def test_a_graph_of_one_kernel_is_not_a_kernel_launch(advice, is_graph):
    trace = ActivityWriter()
    for _ in range(150):
        if is_graph:
            with trace.call("cuGraphLaunch", 20 * US) as began:
                number = trace.command("cuGraphLaunch")
            deliver(trace, number, began, [("k", KERNEL, 25, 2, 0)])
        else:
            with trace.call("cuLaunchKernel", 20 * US) as began:
                trace.close(trace.command("k", KERNEL), TIMED, began + 25 * US, 2 * US)
        with trace.call("cuCtxSynchronize", 20 * US):
            pass
    rules = {each["rule"] for each in advice(trace)["findings"]}
    assert rules == (set() if is_graph else {"short-kernels", "wait-after-launch"})


def test_a_graphs_small_copies_are_already_batched(advice):
    trace, nodes = ActivityWriter(), [(OUT, COPY, 10 + 20 * n, 19, 8) for n in range(100)]
    for n in range(3):
        trace.now = 3000 * US * n
        deliver(trace, *launch(trace, nodes), nodes)
    assert advice(trace)["findings"] == []
