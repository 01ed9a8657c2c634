"""The tally's totals, where the reader has added up the commands and transfers that are alike."""

import random
from collections import Counter, defaultdict

import polars as pl
import pytest
from support.activity_writer import (
    ACTIVITY,
    COPY,
    EVENTS,
    FAILED,
    KERNEL,
    NOT_TIMED,
    TIMED,
    UNKNOWN_SIZE,
    ActivityWriter,
)
from support.ctf_writer import Integer

from thapi_py.ingest import ReadOptions, summarise
from thapi_py.ingest.source_reader import SourceReader
from thapi_py.store.sources import discover

pytestmark = pytest.mark.quick

readings = pytest.mark.parametrize(
    "reading",
    [{}, {"batch_size": 60}, {"reader": "babeltrace2"}, {"self_time": True}],
    ids=["plain", "small batches", "babeltrace2", "self time"],
)


def summarised(trace, folder, **options):
    return summarise(discover([trace.save(folder)]), ReadOptions(totals_only=True, **options))


def totals(summary, *keys):
    rows = summary.totals.filter(pl.col("table").is_in(["device", "traffic"]))
    found = rows["table", "name", *keys, "count", "errors", "total", "min", "max"].rows()
    return {row[:-5]: row[-5:] for row in found}


def added_up(values):
    """None stands for a failure."""
    good = {key: [each for each in own if each is not None] for key, own in values.items()}
    return {
        key: (
            len(values[key]),
            values[key].count(None),
            sum(own),
            min(own, default=None),
            max(own, default=None),
        )
        for key, own in good.items()
    }


def counted(summary):
    return {(name, detail): count for _, name, detail, count in summary.diagnostics.rows()}


@readings
@pytest.mark.parametrize("whole_calls", [False, True], ids=["default", "timing"])
@pytest.mark.parametrize("region", [None, "step"])
def test_commands_and_activities(tmp_path, reading, whole_calls, region):
    rng, trace = random.Random(2), ActivityWriter(whole_calls=whole_calls)
    values, losses = defaultdict(list), Counter()

    def work(is_selected):
        name, kind = rng.choice([("a", KERNEL), ("b", KERNEL), ("copy", COPY)])
        size, lasts = rng.choice([0, 8, 2**62, UNKNOWN_SIZE]), rng.choice([0, 5, 90, 2**62])
        device, outcome = rng.choice([7, 8]), rng.choice([TIMED, TIMED, TIMED, FAILED, NOT_TIMED])
        way = rng.choice(["timing", "activity", "never", "traffic alone"])
        with trace.call("cuLaunchKernel"):
            number = 0 if way == "traffic alone" else None
            number = trace.command(name, kind, size, device=device, queue=rng.randrange(9), number=number)
        if way == "activity":
            trace.activity(number, name, kind, trace.now, lasts, device=device, outcome=outcome)
            trace.close(number)
        elif way == "timing":
            trace.close(number, outcome, trace.now, lasts)
        if way == "never" or (number and outcome == NOT_TIMED):
            losses["commands_without_timing", name] += 1
        elif number and is_selected:
            values["device", name, trace.tid, device].append(lasts if outcome == TIMED else None)
        if kind == COPY and size == UNKNOWN_SIZE:
            losses["transfers_without_size", None] += 1
        elif kind == COPY and is_selected:
            values["traffic", name, trace.tid, None].append(size)

    for _ in range(200):
        trace.tid = rng.choice([100, 101])
        work(is_selected=not region)
        with trace.region("step"):
            work(is_selected=True)
    summary = summarised(trace, tmp_path, region=region, **reading)
    assert totals(summary, "tid", "device") == added_up(values)
    assert counted(summary) == losses


def opencl_trace(steps):
    rng, trace = random.Random(3), ActivityWriter()
    values, losses = defaultdict(list), Counter()
    for number in range(1, steps):
        name, width, size = rng.choice("ab"), rng.choice([1, 64]), rng.choice([1, 4096, 2**63])
        name_id, has_entry = trace.name(name), rng.random() < 0.9
        if has_entry:
            trace.write("opencl:clEnqueueWriteBuffer_entry")
        trace.write("thapi:transfer", bytes=Integer(size, 64), source=1, destination=3)
        fields = {"name_id": name_id, "device": 7, "subdevice": 7, "queue": number}
        trace.write("opencl_profiling:event_profiling", command_id=number, **fields, global_size=[width])
        if has_entry:
            trace.write("opencl:clEnqueueWriteBuffer_exit", errcode_ret_val=0)
        status, end_status = rng.choice([(0, 0), (0, 0), (0, 0), (-5, 0), (0, -7)])
        began, lasts = rng.randrange(2**50), rng.randrange(-20, 100)
        times = {
            "start_status": 0,
            "end_status": end_status,
            "queued": 5,
            "start": began,
            "end": began + lasts,
        }
        trace.write(
            "opencl_profiling:event_profiling_results",
            command_id=number,
            event_command_exec_status=status,
            **times,
        )
        if status or (lasts >= 0 and not end_status):
            values["device", name, f"{{{width}}}, {{auto}}"].append(None if status else lasts)
        else:
            losses["commands_without_timing", name] += 1
        if not has_entry or size == 2**63:
            losses["transfers_without_size" if has_entry else "unmatched_records", None] += 1
        else:
            values["traffic", "clEnqueueWriteBuffer", None].append(size)
    return trace, values, losses


@readings
def test_opencl_with_details(tmp_path, reading):
    trace, values, losses = opencl_trace(300)
    summary = summarised(trace, tmp_path, **reading)
    assert totals(summary, "detail") == added_up(values)
    assert counted(summary) == losses


def test_rows_that_are_alike_come_as_one(tmp_path):
    trace = ActivityWriter()
    for lasts in range(100):
        with trace.call("cuLaunchKernel"):
            number = trace.command("k", KERNEL, queue=lasts)
        trace.close(number, TIMED, trace.now, lasts)
    [source] = discover([trace.save(tmp_path)]).sources
    batches = SourceReader(source, 0, ReadOptions(sums=True)).batches(lambda _: None)
    rows = pl.concat(frame for batch in batches for frame in batch.device).collect()
    assert rows["count", "duration_total", "duration_min", "duration_max"].rows() == [(100, 4950, 0, 99)]


@pytest.mark.parametrize("is_late", [False, True], ids=["timed at once", "timed at the end"])
def test_a_timer_is_used_only_if_a_command_follows_its_choice(tmp_path, is_late):
    trace, used, waiting = ActivityWriter(), [True, True, False, True, False], []
    for number, is_used in enumerate(used):
        trace.timer((ACTIVITY, EVENTS)[number % 2], "")
        for _ in range(2 * is_used):
            with trace.call("cuLaunchKernel"):
                waiting.append(trace.command("k", KERNEL))
            if not is_late:
                trace.close(waiting.pop(), TIMED, 1, 1)
    for command in waiting:
        trace.close(command, TIMED, 1, 1)
    assert summarised(trace, tmp_path).timers["used"].to_list() == used
