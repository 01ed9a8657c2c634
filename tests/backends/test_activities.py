"""Activities, the device records of trace format 2, as rows of the tables."""

import random
from collections import Counter
from contextlib import nullcontext

import pytest
from support import diagnostics, heavy
from support.activity_writer import (
    COPY,
    DEVICE,
    FAILED,
    FILL,
    FLUSHER,
    HIP,
    HOST,
    KERNEL,
    NOT_TIMED,
    TIMED,
    UNKNOWN_SIZE,
    ActivityWriter,
)

from thapi_py.ingest import ReadOptions
from thapi_py.ingest.source_reader import SourceReader
from thapi_py.store.sources import discover

both_modes = pytest.mark.parametrize("whole_calls", [False, True], ids=["default", "timing"])


@pytest.mark.quick
@both_modes
def test_a_part_has_its_own_work_and_its_parents_origin(read, whole_calls):
    trace = ActivityWriter(whole_calls=whole_calls)
    with trace.thread(101), trace.region("step"), trace.call("cuGraphLaunch") as began:
        launch = trace.command("cuGraphLaunch")
        trace.traffic("cuGraphLaunch(D2H)", COPY, 4096, (DEVICE, HOST))
    with trace.thread(FLUSHER), trace.region("not the program's"), trace.call("cuCtxSynchronize"):
        trace.activity(launch, "_Z1kPf", KERNEL, 1000, 30, device=8, geometry=([4, 2, 1], [32, 1, 1]))
        trace.activity(launch, "cuGraphLaunch(D2H)", COPY, 1040, 50, 4096, (DEVICE, HOST), queue=2)
        trace.close(launch)

    tables = read(trace)
    [call] = tables.calls.filter(name="cuGraphLaunch")["id"]
    columns = ("name", "kind", "device", "queue", "start", "duration", "geometry")
    assert tables.device[columns].rows() == [
        ("k", "kernel", 8, 1, 1000, 30, "{4,2,1}, {32,1,1}"),
        ("cuGraphLaunch(DH)", "copy", 7, 2, 1040, 50, None),
    ]
    origin = ("pid", "tid", "backend", "call", "region", "command")
    assert set(tables.device[origin].rows()) == {(100, 101, "cuda", call, "step", launch)}
    assert tables.traffic[(*origin, "bytes", "start")].rows() == [
        (100, 101, "cuda", call, "step", None, 4096, began)
    ]
    assert diagnostics(tables) == []


@both_modes
@pytest.mark.parametrize("parent", [0, 77])
def test_a_part_without_a_parent_is_the_processs(read, whole_calls, parent):
    trace = ActivityWriter(whole_calls=whole_calls)
    trace.pid = 200
    with trace.call("cuGraphLaunch"):
        trace.command("cuGraphLaunch", number=77)
    trace.pid = 100
    with trace.thread(FLUSHER), trace.region("not the program's"), trace.call("cuCtxSynchronize"):
        trace.activity(parent, "memcpy(H2D)", COPY, 500, 20, 64, (HOST, DEVICE), is_traffic=True)
    trace.pid = 200
    trace.close(77)

    tables = read(trace)
    for table in (tables.device, tables.traffic):
        rows = table["pid", "tid", "call", "region", "command", "name", "start"].rows()
        assert rows == [(100, 100, None, None, parent or None, "memcpy(HD)", 500)]


@both_modes
def test_the_ways_that_a_parent_ends(read, whole_calls):
    trace = ActivityWriter(whole_calls=whole_calls)
    ids = {}
    for name in ("empty", "timed", "failed", "untimed", "killed", "killed early"):
        with trace.call("cuGraphLaunch"):
            ids[name] = trace.command(name)
    for at, name in enumerate(("timed", "failed", "untimed", "killed")):
        trace.activity(ids[name], f"part of {name}", KERNEL, 1000 + at, 5)
    trace.activity(ids["failed"], "crashed", KERNEL, 0, 0, outcome=FAILED)
    trace.activity(ids["untimed"], "hung", KERNEL, 0, 0, outcome=NOT_TIMED)
    trace.close(ids["empty"])
    trace.close(ids["timed"], TIMED, 900, 200)
    trace.close(ids["failed"], FAILED)
    trace.close(ids["untimed"], NOT_TIMED)

    tables = read(trace)
    assert {name: tuple(rest) for name, *rest in tables.device["name", "duration", "error"].rows()} == {
        **{f"part of {name}": (5, False) for name in ("timed", "failed", "untimed", "killed")},
        **dict.fromkeys(("failed", "crashed"), (None, True)),
        **dict.fromkeys(("untimed", "hung", "killed early"), (None, False)),
        "timed": (200, False),
    }
    lost = ("hung", "killed early", "untimed")
    assert diagnostics(tables) == [("commands_without_timing", name, 1) for name in lost]


@both_modes
@pytest.mark.parametrize("is_closed", [True, False])
def test_a_copy_in_parts_is_traffic_once(read, whole_calls, is_closed):
    trace = ActivityWriter(whole_calls=whole_calls)
    work = "cuMemcpy(H2D)", COPY
    with trace.call("cuMemcpy"):
        copy = trace.command(*work, 300, (HOST, DEVICE))
        for start, size in ((1000, 100), (1100, UNKNOWN_SIZE)):  # as when the call blocks
            trace.activity(copy, *work, start, 10, size, (HOST, DEVICE))
        if is_closed:
            trace.close(copy)

    tables = read(trace)
    [call] = tables.calls["id"]
    assert tables.device["call", "command", "start"].rows() == [(call, copy, 1000), (call, copy, 1100)]
    assert tables.traffic["call", "command", "bytes"].rows() == [(call, copy, 300)]
    assert diagnostics(tables) == []


def test_graphs_that_could_not_be_walked(read, replay):
    trace = ActivityWriter()
    with trace.call("cuGraphLaunch") as began:
        launch = trace.command("cuGraphLaunch")
    trace.activity(launch, "cuGraphLaunch(D)", FILL, 1000, 10, 64, (0, DEVICE), is_traffic=True)
    trace.close(launch)
    with trace.call("cuGraphLaunch"):  # under events
        trace.close(trace.command("cuGraphLaunch"), TIMED, 2000, 10)
        trace.traffic("cuGraphLaunch", COPY, UNKNOWN_SIZE, (0, 0))

    tables = read(trace)
    assert tables.traffic["name", "bytes", "start", "command"].rows() == [
        ("cuGraphLaunch(D)", 64, began, launch)
    ]
    said = "1 command moved an unknown number of bytes, so traffic may be too low"
    assert said in replay(tables.folder).stderr


@both_modes
def test_work_without_a_traced_call(read, whole_calls):
    trace = ActivityWriter(whole_calls=whole_calls, backend=HIP)
    with trace.thread(101):
        with trace.region("first"):
            outside = trace.command(None, device=0, queue=0)
        with trace.region("second"), trace.call("ompt_callback_target_submit"):
            inside = trace.command(None, device=0, queue=0)
    for at, parent in enumerate((outside, inside)):
        trace.activity(parent, "offloaded", KERNEL, 1000 + at, 5)
        trace.close(parent)

    tables = read(trace)
    [call] = tables.calls.filter(backend="omp")["id"]
    assert tables.device["backend", "tid", "call", "region", "device"].rows() == [
        ("hip", 101, None, "first", 7),
        ("hip", 101, call, "second", 7),
    ]
    assert diagnostics(tables) == []


@both_modes
def test_rows_do_not_wait_for_the_end_of_the_trace(tmp_path, whole_calls):
    """What waits is what the reader holds in memory."""
    trace, count = ActivityWriter(whole_calls=whole_calls), 5000
    with trace.call("cuInit"):
        pass
    for at in range(count):
        parent = trace.command(None, device=0)
        trace.activity(parent, "has a parent", KERNEL, at, 1)
        trace.activity(2**40 + at, "its parent was lost", KERNEL, at, 1)
        trace.close(parent)
    [source] = discover([trace.save(tmp_path)]).sources
    batches = SourceReader(source, 0, ReadOptions(batch_size=100)).batches(lambda _: None)
    heights = [sum(frame.collect().height for frame in batch.device) for batch in batches]
    assert sum(heights) == 2 * count
    assert max(heights) < (4200 if whole_calls else 200)


@both_modes
@pytest.mark.parametrize("seed", [0, heavy(1)])
def test_interleaved_launches_of_several_processes(read, whole_calls, seed):
    chance, trace = random.Random(seed), ActivityWriter(whole_calls=whole_calls)
    pending, expected, numbers = [], Counter(), Counter()

    def deliver(share):
        before = trace.pid
        while pending and chance.random() < share:
            trace.pid, number, origin, durations = launch = chance.choice(pending)
            if durations:
                expected[(*origin, number, durations[-1])] += 1
                trace.activity(number, "k", KERNEL, trace.now, durations.pop())
            else:
                trace.close(number)
                pending.remove(launch)
        trace.pid = before

    for _ in range(25):
        trace.pid = chance.choice([100, 200])
        trace.tid, region = trace.pid + chance.randrange(3), chance.choice([None, "a", "b"])
        numbers[trace.pid] += 1  # so that the processes share their ids
        with trace.region(region) if region else nullcontext(), trace.call("cuGraphLaunch") as began:
            number = trace.command("cuGraphLaunch", number=numbers[trace.pid])
            durations = [chance.randrange(1, 10**6) for _ in range(chance.randrange(4))]
            pending.append((trace.pid, number, (trace.pid, trace.tid, region, began), durations))
            deliver(0.6)
        deliver(0.5)
    deliver(1)

    tables = read(trace)
    rows = tables.device.join(tables.calls.select(call="id", began="start"), on="call", how="left")
    assert Counter(rows["pid", "tid", "region", "began", "command", "duration"].rows()) == expected
    assert diagnostics(tables) == []


def test_dropped_records_are_counted(read, replay):
    trace = ActivityWriter()
    trace.dropped(1000)
    trace.dropped(234)
    tables = read(trace)
    assert diagnostics(tables) == [("dropped_records", "cuda", 1234)]
    said = "1,234 device records dropped by the vendor's library, so device times are too low: cuda"
    assert said in replay(tables.folder).stderr


def test_a_damaged_count_is_still_reported(read):
    trace = ActivityWriter()
    trace.dropped(2**64 - 1)
    assert read(trace).diagnostics["name"].to_list() == ["dropped_records"]


def test_parts_find_parents_that_wait_on_many_threads_with_one_key(read):
    """In the reader's index, these ids have the same key in every process."""
    trace, threads = (
        ActivityWriter(whole_calls=True),
        [(pid, tid) for pid in (1, 2, 3) for tid in range(10, 30)],
    )
    for trace.pid, trace.tid in threads:
        trace.command("graph", number=trace.pid << 40 ^ trace.tid)
    random.Random(1).shuffle(threads)
    for trace.pid, trace.tid in threads:
        trace.activity(trace.pid << 40 ^ trace.tid, f"{trace.pid} {trace.tid}", KERNEL, 1000, 5)
        trace.write("cuda:cuGraphLaunch_call", start=0, cuResult=0)
        trace.close(trace.pid << 40 ^ trace.tid)

    tables = read(trace)
    calls = {(pid, tid): call for pid, tid, call in tables.calls["pid", "tid", "id"].rows()}
    expected = [(*thread, "{} {}".format(*thread), calls[thread]) for thread in threads]
    assert sorted(tables.device["pid", "tid", "name", "call"].rows()) == sorted(expected)
