import json
import random
import shutil
import sys
from collections import defaultdict

import pytest
from support import counts
from support.ctf_writer import TraceWriter

from thapi_py.analysis.tally import TallyOptions, hosts
from thapi_py.analysis.tally.sections import arrange
from thapi_py.base.errors import ThapiError
from thapi_py.ingest import ReadOptions, save_summary, summarise
from thapi_py.store import summary
from thapi_py.store.folders import SUMMARY_NAME
from thapi_py.store.sources import discover

REGION, NVTX = 12, 10


def write(folder, spans, timing=False):
    """A span is a thread, a provider or a marker's backend, a name, a start and an end."""
    trace, events = TraceWriter(events_per_packet=500), []
    trace.event("lttng_ust_thapi:name", at=0, name_id=0, text="")
    for number, (tid, api, name, start, end) in enumerate(spans, 1):
        if api in (REGION, NVTX):
            trace.event("lttng_ust_thapi:name", at=0, name_id=number, text=name)
            fields = {"id": number, "backend": api, "name_id": number, "nests": int(api == REGION)}
            pair = [("thapi_regions:begin", start, fields), ("thapi_regions:end", end, {"id": number})]
        elif timing:
            pair = [(f"{api}:{name}_call", end, {"start": start})]
        else:
            pair = [(f"{api}:{name}_entry", start, {}), (f"{api}:{name}_exit", end, {})]
        events += [(at, tid, event, fields) for event, at, fields in pair if at is not None]
    for at, trace.tid, event, fields in sorted(events, key=lambda each: each[0]):
        trace.event(f"lttng_ust_{event}", at=at, **fields)
    trace.save(folder / "node" / "ust")
    return folder


def self_times(folder, self_time=True, **options):
    tally_options = TallyOptions(self_time=self_time)
    reading = ReadOptions(totals_only=True, self_time=self_time, **options)
    reduced = hosts.reduce_locally(discover([folder]), tally_options, reading, print)
    sections, _ = arrange((each.partial for each in reduced), tally_options)
    return {r.name: (r.calls, r.total, r.min, r.max) for s in sections if s.table == "host" for r in s.rows}


LAYERS = [
    (1, REGION, "solve", 100, 1100),
    (1, REGION, "step", 200, 700),
    (1, "hip", "hipMemcpy", 300, 600),
    (1, "opencl", "clFinish", 310, 590),
    (1, "opencl", "clSetEventCallback_callback", 400, 450),
    (1, "hip", "hipMemcpy", 800, 900),
    (1, NVTX, "range", 150, 1000),
    (2, "opencl", "clFlush", 320, 330),
]
OWN = {
    "solve": (1, 400, 400, 400),
    "step": (1, 200, 200, 200),
    "hipMemcpy": (2, 120, 20, 100),
    "clFinish": (1, 230, 230, 230),
    "clSetEventCallback_callback": (1, 50, 50, 50),
    "range": (1, 850, 850, 850),
    "clFlush": (1, 10, 10, 10),
}


@pytest.mark.parametrize("timing", [False, True])
@pytest.mark.parametrize(("reader", "size"), [("direct", 1), ("babeltrace2", 7), ("direct", 1000)])
def test_layers(tmp_path, timing, reader, size):
    assert self_times(write(tmp_path, LAYERS, timing), reader=reader, batch_size=size) == OWN


def test_what_a_time_range_leaves_out_is_still_taken_out(tmp_path):
    found = self_times(write(tmp_path, LAYERS), window=(300, 305))
    assert found == {"hipMemcpy": (1, 20, 20, 20)}


def test_overlapping_regions_and_deferred_openmp(tmp_path):
    spans = [(1, REGION, "a", 10, 30), (1, REGION, "b", 20, 45), (1, REGION, "open", 5, None)]
    spans += [(1, "ompt", "ompt_callback_target_emi__nowait", 15, 40)]
    totals = {name: row[1] for name, row in self_times(write(tmp_path, spans, timing=True)).items()}
    assert totals == {"a": 20, "b": 15, "ompt_callback_target_emi:nowait": 25}


def test_a_call_around_more_calls_than_memory_holds(tmp_path):
    inner = [(1, "opencl", "clFlush", 10 * i, 10 * i + 3) for i in range(1, 5001)]
    outer = [(1, "hip", "late", 10_005, 50_008), (1, "mpi", "MPI_Wait", 1, 60_001)]
    found = self_times(write(tmp_path, inner + outer, timing=True), batch_size=1500)
    assert found["late"][1] == 40_003 - 3 * 4000
    assert found["MPI_Wait"][1] == 60_000 - 40_003 - 3 * 1000


@pytest.mark.parametrize("timing", [False, True])
def test_random_trees(tmp_path, timing):
    chance, spans, own = random.Random(7), [], defaultdict(list)

    def grow(tid, start, depth):
        api = chance.choice([REGION, "opencl", "hip"])
        name, now, inside = f"f{api}{chance.randrange(3)}", start + chance.randint(1, 9), 0
        for _ in range(chance.randrange(4) if depth < 4 else 0):
            end = grow(tid, now, depth + 1)
            inside, now = inside + end - now, end + chance.randint(1, 9)
        spans.append((tid, api, name, start, now))
        own[name].append(now - start - inside)
        return now

    for tid in (1, 2, 3):
        now = 0
        for _ in range(8):
            now = grow(tid, now + 1, 0)
    expected = {name: (len(times), sum(times), min(times), max(times)) for name, times in own.items()}
    assert self_times(write(tmp_path, spans, timing), batch_size=23) == expected


def test_from_a_summary(tmp_path, replay):
    node = write(tmp_path, LAYERS) / "node"
    save_summary(node)
    shutil.rmtree(node / "ust")
    assert self_times(tmp_path) == OWN
    assert self_times(tmp_path, self_time=False)["hipMemcpy"] == (2, 400, 100, 300)
    assert replay("--self-time", tmp_path).stdout.splitlines()[2].split()[2] == "Self"


@pytest.mark.quick
def test_a_summary_without_self_times(tmp_path, monkeypatch):
    node = write(tmp_path / "trace", LAYERS) / "node"
    with monkeypatch.context() as patch:
        patch.setenv("THAPI_TMPDIR", str(tmp_path / "absent"))
        save_summary(node)
    assert not summary.read([node / SUMMARY_NAME])[0].has_self_times
    raw = summarise(discover([node], prefer_summaries=True), ReadOptions(self_time=True))
    assert raw.totals.filter(table="self", name="step")["total"].item() == 200
    shutil.rmtree(node / "ust")
    with pytest.raises(ThapiError, match="has no self times"):
        self_times(node)


def test_upstream_openmp_around_another_layer(tmp_path):
    trace, target = TraceWriter(), "lttng_ust_ompt:ompt_callback_target_emi"
    trace.event(target, at=100, endpoint=1, kind=1)
    trace.event("lttng_ust_opencl:clFinish_entry", at=120)
    trace.event("lttng_ust_opencl:clFinish_exit", at=150, errcode_ret_val=-5)
    trace.event(target, at=200, endpoint=2, kind=1)
    assert self_times(trace.save(tmp_path), batch_size=1) == {
        "ompt_callback_target_emi:target": (1, 70, 70, 70),
        "clFinish": (1, 0, None, None),
    }


def test_upstream_intervals_keep_hosts_apart_and_totals_are_refused(tmp_path, upstream):
    trace = TraceWriter()
    for host, name, start, duration in [("a", "in", 20, 5), ("b", "far", 30, 7), ("a", "out", 10, 40)]:
        trace.event("lttng:host", hostname=host, backend=2, name=name, ts=start, dur=duration, err=0)
    assert self_times(trace.save(tmp_path / "one"))["out"][1] == 35
    trace.event("lttng:host", hostname="a", backend=2, name="late", ts=12, dur=2, err=0)
    assert self_times(trace.save(tmp_path / "two"))["out"][1] == 33
    with pytest.raises(ThapiError, match="times go backwards"):
        self_times(tmp_path / "two", batch_size=1)
    with pytest.raises(ThapiError, match="only this trace's totals"):
        self_times(upstream("saved_aggreg"))


def test_live_regions_nest_and_ranges_do_not(record, replay):
    program = """import nvtx, thapi_py
with thapi_py.region("outer"):
    handle = nvtx.start_range("range")
    with thapi_py.region("inner"): pass
    nvtx.end_range(handle)
"""
    run = record(sys.executable, "-c", program, options=["--self-time"])
    whole = counts(json.loads(replay("-j", run.folder).stdout)["host"]["5"], "time")
    assert run.tally["self_time"] is True
    assert set(whole) == {"outer", "inner", "range"}
    assert counts(run.tally["host"]["5"], "time") == whole | {"outer": whole["outer"] - whole["inner"]}
