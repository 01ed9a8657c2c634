"""What the host did while a device was idle, on traces whose every time is stated here, in microseconds."""

import itertools

import polars as pl
import pytest
from support.advice_writer import US, Program, stakes

import thapi_py
from thapi_py.analysis.advice.gaps import Covers
from thapi_py.analysis.report import gather
from thapi_py.base.filters import Filters
from thapi_py.store import stacks
from thapi_py.store.sources import discover


def alternating(between):
    """Ten kernels of 10 ms, each waited for, and between them 10 ms of whatever ``between`` does."""
    p = Program()
    for turn in range(10):
        p.launch(0, 0, 10_000, name=f"k{turn}")
        p.call("cuCtxSynchronize", 10_000)
        between(p)
    return p


def compute(p):
    p.now += 10_000


def test_host_code_that_leaves_the_device_idle(advised):
    advice = advised(alternating(compute), batch_sizes=[3])
    assert stakes(advice) == {"idle-device": 90_000}
    assert "47% of the time" in advice.findings[0].evidence and "--cpu-samples" in advice.findings[0].advice


def test_idle_time_in_calls_that_no_rule_knows_is_not_the_hosts_own(advised):
    assert stakes(advised(alternating(lambda p: p.call("cuFuncSetAttribute", 10_000)), batch_sizes=[3])) == {}

    def partly(p):
        p.call("cuFuncSetAttribute", 3000)
        p.now += 7000

    assert stakes(advised(alternating(partly), batch_sizes=[3])) == {"idle-device": 63_000}


def test_a_gap_in_no_call_is_named_by_its_cpu_samples(tmp_path, in_process):
    alternating(compute).save((trace := tmp_path / "trace") / "ust")
    origin = thapi_py.open(trace).calls["start"].min()
    writer = stacks.Writer(trace, start_paused=False)
    writer.frame(1, stacks.PythonFrame("prepare", "/steps.py", 16, False))
    writer.stack(1, [1])
    writer.process(0, 1, None)
    for turn, each in itertools.product(range(10), range(1, 9)):
        writer.sample(origin + (20_000 * turn + 10_000 + 1000 * each) * US, 0, 1, 1, 1000 * US)
    writer.flush()
    assert in_process("advise", trace).out.count("host in prepare for 8.00ms, at /steps.py:16\n") == 5


def kernels_apart(p):
    """Three kernels of 1 ms, with gaps of 99 ms."""
    for _ in range(3):
        p.launch(10, 0, 1000)
        p.now += 100_000 - 10


def time_in_calls(p, folder):
    busy = gather(discover([p.save(folder / "report")]), Filters()).curves.busy.rows
    return busy.filter(table="host")["busy"].sum() / US


def test_a_call_that_never_returned_lasts_while_its_process_does(advised, tmp_path):
    p = Program()
    p.event("cuda:cuStreamSynchronize_entry")
    kernels_apart(p)
    p.pid, p.now = 2, 900_000  # another process goes on
    p.call("cuInit", 7)
    advice = advised(p, batch_sizes=[3])
    assert stakes(advice) == {}
    assert [(gap.behind, gap.covered) for gap in advice.devices[0].gaps] == [
        ("cuStreamSynchronize", 99_000 * US)
    ] * 2
    assert time_in_calls(p, tmp_path) == 201_000 + 7


def test_a_call_whose_exit_was_lost_hides_no_later_one(advised, tmp_path):
    p = Program()
    p.event("cuda:cuCtxSynchronize_entry")
    for _ in range(3):
        p.launch(0, 0, 1000)
        p.call("cuCtxSynchronize", 1000)
        p.call("cuFuncSetAttribute", 30_000)
        p.now += 69_000
    advice = advised(p, batch_sizes=[3])
    assert stakes(advice) == {"idle-device": 2 * 69_000}
    assert {(gap.behind, gap.covered) for gap in advice.devices[0].gaps} == {
        ("cuFuncSetAttribute", 30_000 * US)
    }
    assert time_in_calls(p, tmp_path) == 3 * 31_000


def test_a_call_that_a_longjmp_left_ends_with_its_caller(advised, tmp_path):
    p = Program()
    with p.inside("hipDeviceSynchronize"):
        p.event("cuda:cuCtxSynchronize_entry")
        p.now += 5
    kernels_apart(p)
    assert stakes(advised(p, batch_sizes=[3])) == {"idle-device": 2 * 99_000}
    assert time_in_calls(p, tmp_path) == 5 + 3 * 10


def test_a_pause_is_not_the_hosts_own_code(advised):
    def pause(p):
        p.event("thapi_regions:switched", on=0)
        compute(p)
        p.event("thapi_regions:switched", on=1)

    assert stakes(advised(alternating(pause))) == {}


def test_an_openmp_region_hides_neither_host_code_nor_failures(advised):
    def in_region(p):
        p.event("gomp:GOMP_parallel_entry")
        p.call("cuMemFree_v2", 1, result=1)
        compute(p)
        p.event("gomp:GOMP_parallel_exit")

    advice = advised(alternating(in_region))
    assert stakes(advice) == {"idle-device": 90_000, "failed-calls": 10}
    assert {gap.behind for gap in advice.devices[0].gaps} == {None}


def test_a_gap_counts_its_calls_together_and_those_inside_another_once(advised):
    def several(p):
        for function in ("cuEventCreate", "cuStreamCreate", "cuFuncSetAttribute"):
            with p.inside(function):
                p.call("zeEventCreate", 2000)
        p.now += 4000

    gaps = advised(alternating(several), batch_sizes=[3]).devices[0].gaps
    assert {(gap.behind, gap.duration, gap.in_calls) for gap in gaps} == {(None, 10_000 * US, 6000 * US)}


def test_calls_whose_nesting_is_unknown_cover_a_gap_once():
    spans = {"start": [0, 20, 25, 90], "end": [40, 30, 50, 120]}
    calls = pl.DataFrame({"pid": 1, "tid": 1, "name": list("abcd"), "site": "", **spans})
    gaps = pl.DataFrame({"pid": 1, "tid": 1, "gap": 0, "start": 10, "end": 100})
    covers = Covers(gaps, lambda _: None)
    for call in calls.reverse().iter_slices(1):
        covers.note(call)
    assert covers.totals()["new"].sum() == (50 - 10) + (100 - 90)


def test_a_gap_says_when_it_was(in_process, tmp_path):
    p = Program()
    p.now = 7_000_000
    p.call("cuInit", 4_000_120)
    for _ in range(2):
        p.launch(10, 0, 10)
        p.now += 200
    text = in_process("advise", p.save(tmp_path / "trace")).out
    assert "\n   gap of 200.00us at 4.00013s, issuing thread in no traced call\n" in text


@pytest.mark.parametrize(
    ("trace", "name"),
    [("cl_basic", "pthread-skylake-avx512-Intel(R) Xeon(R) Processor @ 2.60GHz"), ("ze_mock", "Mock GPU")],
)
def test_upstreams_devices_have_their_names(upstream, in_process, trace, name):
    assert f"\n{name} on node0: busy " in in_process("advise", upstream(trace) / "trace").out
