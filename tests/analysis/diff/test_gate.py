"""The verdicts of ``thapi diff`` and ``thapi_py.diff``, on written traces. Times are in milliseconds."""

import csv
import io
import itertools
import json
import os
import random
import shutil
import signal
from fractions import Fraction

import pytest
from support import odd_names
from support.activity_writer import ACTIVITY, COPY, DEVICE, EVENTS, KERNEL, PAGEABLE, TIMED, ActivityWriter

import thapi_py
from thapi_py.analysis.diff.changes import Change, Comparison, Elapsed
from thapi_py.analysis.diff.gate import Gate, growths
from thapi_py.analysis.diff.measure import Measure
from thapi_py.cli import console
from thapi_py.ingest import save_summary
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.tables.totals import TotalKind

pytestmark = pytest.mark.quick

MS = 10**6
WAIT, LOAD = "cuCtxSynchronize", "cuModuleLoad"


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def write(elapsed, calls=None, kernels=None, *, pids=1, then=None, folder=None, **described):
        """``then`` may write more events. A kernel whose time is None gets no timing."""
        trace = ActivityWriter()
        for trace.pid in range(100, 100 + pids):
            trace.tid = trace.pid
            for name, took in ({LOAD: 1} if calls is None else calls).items():
                with trace.call(name, round(took * MS)):
                    pass
            for name, took in (kernels or {}).items():
                with trace.call("cuLaunchKernel"):
                    command = trace.command(name, KERNEL, device=trace.pid)
                if took is not None:
                    trace.close(command, TIMED, trace.now, round(took * MS))
        if then:
            then(trace)
        number = next(numbers)
        folder = folder or tmp_path / f"run{number}"
        trace.save(folder / "node" / "ust")
        described = {"id": f"id{number}", "command": ["app"], "hosts": ["node"], "exit_status": 0} | described
        Manifest(elapsed=elapsed and round(elapsed * MS), **described).save(folder)
        return folder

    return write


@pytest.fixture
def gate(in_process):
    """Checks the status of a 10% gate, and gives its output."""

    def judge(before, after, *options, status):
        sides = ["--before", *before, "--after", *after] if isinstance(before, list) else [before, after]
        return in_process("diff", *sides, "--fail-over", "10", *options, status=status)

    return judge


def copying(size, times=1):
    def then(trace):
        for _ in range(times):
            with trace.call("cuMemcpy"):
                trace.traffic("cuMemcpy", COPY, size, (PAGEABLE, DEVICE))

    return then


def test_elapsed_time_leads_and_fails_a_run_whose_calls_got_faster(run, gate):
    a, b = run(2000, {WAIT: 400}, cpu_time=1000 * MS), run(4000, {WAIT: 100}, cpu_time=3000 * MS)
    done = gate(a, b, status=3)
    assert done.out.splitlines()[:4] == [
        "Elapsed: 2.00s in A, 4.00s in B (+2.00s, +100.00%)",
        "CPU time: 1.00s in A, 3.00s in B (+2.00s, +200.00%)",
        "Outside traced calls: 1.60s in A, 3.90s in B (+2.30s, +143.75%)",
        "With one run a side, the noise is unknown.",
    ]
    assert "Elapsed grew from 2.00s to 4.00s" in done.err
    gate(b, a, status=0)
    data = json.loads(gate(a, b, "-j", status=3).out)
    assert (data["elapsed"]["wall"]["percent"], data["elapsed"]["wall"]["percent_low"]) == (100, None)
    assert data["gate"] == {
        "passed": False,
        "reasons": ["Elapsed grew from 2.00s to 4.00s (+2.00s, +100.00%)"],
        "doubts": [],
    }
    first = next(csv.DictReader(io.StringIO(gate(a, b, "--csv", status=3).out)))
    assert (first["section"], first["name"], first["change"]) == ("elapsed", "wall", str(2000 * MS))


# Against a run of 1,000 ms, in which a row must have cost 25 ms.
BASE = (1000, {WAIT: 300, LOAD: 10}, {"solve": 200, "tiny": 2})
ROWS = {
    "at the threshold": ((1100, *BASE[1:]), None),
    "a small row triples": ((1020, {WAIT: 300, LOAD: 30}, {"solve": 200, "tiny": 6}), None),
    "a kernel is slower": ((1060, BASE[1], {"solve": 260, "tiny": 2}), "solve of Device profiling"),
    "it is slower out of sight": ((1000, BASE[1], {"solve": 260, "tiny": 2}), "solve of Device profiling"),
    "it is slower in a faster run": ((700, BASE[1], {"solve": 260, "tiny": 2}), None),
    "it is renamed": ((1030, BASE[1], {"solver": 200, "tiny": 2}), None),
    "there is another": ((1060, BASE[1], BASE[2] | {"extra": 60}), "extra of Device profiling"),
    "a call is slower": ((1060, {WAIT: 300, LOAD: 70}, BASE[2]), f"{LOAD} of BACKEND_CUDA"),
    "faster host code waits longer": ((1000, {WAIT: 600, LOAD: 10}, BASE[2]), None),
    "old time gets a row": ((1040, BASE[1] | {"cuMemAlloc": 500}, BASE[2]), None),
    "the wait moves": ((1030, {WAIT: 10, LOAD: 300}, BASE[2]), None),
}


@pytest.mark.parametrize(("after", "culprit"), ROWS.values(), ids=ROWS)
def test_only_rows_that_matter_are_judged(run, gate, after, culprit):
    said = gate(run(*BASE), run(*after), status=3 if culprit else 0).err
    assert f"over --fail-over: {culprit} grew" in said if culprit else "grew" not in said


def test_a_row_is_weighed_by_its_time_on_one_device(run, gate):
    a, b = (run(1000, kernels={"tiny": each}, pids=20) for each in (2, 6))
    gate(a, b, status=0)
    assert "tiny of Device profiling grew from 40.00ms to 120.00ms" in gate(a, b, "--each-row", status=3).err


def test_bytes_and_counts_are_judged_only_on_request(run, gate):
    a, b = run(1000, then=copying(1000)), run(900, then=copying(1000, times=2))
    gate(a, b, status=0)
    assert "(BACKEND_CUDA) grew from 1.00kB to 2.00kB" in gate(a, b, "--gate-bytes", status=3).err
    assert "calls in Total of BACKEND_CUDA grew from 2 to 3" in gate(a, b, "--gate-calls", status=3).err
    gate(a, run(900, then=copying(2000)), "--gate-calls", status=0)


def never_returning(trace):
    trace.tid += 1
    trace.write(f"cuda:{WAIT}_entry")


def losing(trace):
    trace.lose(events=7)
    copying(1)(trace)


def problem(code, text):
    return {"problems": [Problem(code, text)]}


ENDINGS = {
    "Segmentation fault": {"exit_status": 128 + signal.SIGSEGV},
    "iprof was killed": {"exit_status": None},
    "ended with status 2": {"exit_status": 2},
    "rank 1 never started": problem(Code.PARTIAL, "rank 1 never started"),
}
DROPPED = {"7 events lost": {"then": losing}, "5 device records dropped": {"then": lambda it: it.dropped(5)}}
GAPS = {
    "1 call never returned": {"then": never_returning},
    "1 device command had no timing": {"kernels": {"solve": None}},
    "2 children ran on": problem(Code.OTHER, "2 children ran on"),
}


@pytest.mark.parametrize("reason", ENDINGS | DROPPED | GAPS)
def test_a_run_that_ended_badly_or_lost_data_fails(run, gate, in_process, reason):
    whole, bad = run(1000), run(1000, **(ENDINGS | DROPPED | GAPS)[reason])
    for side, sides in (("B", (whole, bad)), (f"A ({bad})", ([whole, bad], [whole]))):
        [line] = (each for each in gate(*sides, status=3).err.splitlines() if reason in each)
        assert line.startswith(f"fails --fail-over: {side}: ")
    assert reason in in_process("diff", whole, bad).err
    assert reason in gate(whole, bad, "--allow-losses", status=3 if reason in ENDINGS else 0).err
    assert reason in gate(bad, bad, status=0 if reason in GAPS else 3).err


def test_a_gap_that_all_runs_have_fails_if_it_grows(run, gate):
    few, many = (run(1000, kernels=dict.fromkeys(names)) for names in ("a", "abc"))
    assert "fails --fail-over: B: 3 device commands had no timing" in gate(few, many, status=3).err
    gate(many, few, status=0)


def test_a_summary_keeps_its_losses_and_a_missing_host_is_one(run, gate):
    whole, lossy, part = run(1000), run(1000, then=losing), run(1000, hosts=["node", "other"])
    save_summary(lossy / "node")
    shutil.rmtree(lossy / "node" / "ust")
    assert "7 events lost" in gate(whole, lossy, status=3).err
    assert "trace data is missing" in gate(part, part, status=3).err


def test_runs_that_are_not_alike_fail(run, gate, tmp_path):
    def timed_by(timer):
        def then(trace):
            trace.timer(timer, "why")
            with trace.call("cuLaunchKernel"):
                trace.close(trace.command("solve", KERNEL), TIMED, trace.now, MS)

        return run(1000, then=then)

    assert "cuda: activity against events" in gate(timed_by(EVENTS), timed_by(ACTIVITY), status=3).err
    for name in "xy":
        run(1000, folder=tmp_path / "both" / name)
    said = gate(tmp_path / "both", run(1500), status=3).err
    assert "A: its 2 recordings are added up as one run" in said


def test_with_repeats_a_change_must_pass_both_threshold_and_noise(run, gate):
    def runs(*times):
        return [run(each) for each in times]

    steady = runs(990, 1000, 1010)
    done = gate(steady, runs(1188, 1200, 1212), status=3)
    # 1.2 times exp(2.776 * sqrt(2 / 3) / 100), and over it.
    assert "1.00s in A, 1.20s in B (+200.00ms, +20.00%, 95% interval +17.3% to +22.8%)" in done.out
    assert "unknown" not in done.out + done.err
    gate(steady, runs(1049, 1050, 1051), status=0)
    assert "within the noise" in gate(steady, runs(900, 1200, 1500), status=0).err
    assert (
        "within the noise"
        in json.loads(gate(steady, runs(900, 1600), "-j", status=0).out)["gate"]["doubts"][0]
    )
    assert "B is one run, taken to vary as the 3 of A" in gate(steady, runs(1200), status=3).out


def test_one_very_slow_run_does_not_hide_that_all_are_slower(run, gate):
    before, after = ([run(each) for each in side] for side in (range(300, 305), (400, 401, 402, 403, 1000)))
    assert "each run of B is over the limit" in gate(before, after, status=3).err
    assert f"{before[0]} is on both sides" in gate(before, [before[0], *after[1:]], status=0).err


def test_a_crash_before_any_call_fails_the_gate(run, gate):
    crashed = run(10, {}, then=lambda trace: trace.name("none"), exit_status=128 + signal.SIGSEGV)
    data = json.loads(gate(run(1000), crashed, "-j", status=3).out)
    assert data["sections"][0]["total"]["state"] == "vanished"
    assert "Segmentation fault" in data["gate"]["reasons"][0]


def test_options_may_be_repeated_and_a_missing_row_counts_as_zero(run, in_process):
    a, b, c = run(1000, kernels={"rare": 10}), run(1000), run(1000, kernels={"rare": 20})
    data = json.loads(in_process("diff", "--before", a, "--after", c, "--before", b, "-j").out)
    [row] = data["sections"][1]["rows"]
    assert (data["runs_a"], data["runs_b"], data["gate"]) == (2, 1, None)
    assert (row["total_a"], row["calls_a"], row["percent"]) == (5 * MS, 0.5, 300)


def test_a_run_cannot_count_twice(run, in_process, tmp_path):
    a, b = run(1000), run(1000)
    copy = shutil.copytree(a, tmp_path / "copy")
    assert f"the same run as {a}" in in_process("diff", "--before", a, copy, "--after", b, status=1).err
    assert "on neither side" in in_process("diff", a, "--after", b, status=1).err
    assert "--gate-bytes is for --fail-over" in in_process("diff", a, b, "--gate-bytes", status=1).err


def test_a_region_is_judged_without_the_rest_of_the_run(run, gate):
    def solving(took):
        def then(trace):
            with trace.region("solve"), trace.call(WAIT, 10 * MS):
                trace.now += took * MS

        return then

    a, slow_start, slow = (
        run(whole, then=solving(part)) for whole, part in ((900, 100), (2000, 100), (800, 130))
    )
    gate(a, slow_start, "--region", "solve", status=0)
    done = gate(a, slow, "--region", "solve", status=3)
    assert done.out.startswith("Elapsed in solve: 100.00ms in A, 130.00ms in B")
    assert "unknown for this part" in gate(a, slow_start, "--time-range", "0:1", status=0).out


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([(1, 1, 0, 100), (1, 2, 100, 200), (1, 3, 300, 400)], 300),  # threads in turn
        ([(1, 1, 0, 100), (1, 2, 50, 150)], 150),  # and at once
        ([(1, 1, 0, 100), (1, 1, 10, 90)], 100),  # within itself
        ([(1, 1, 0, 900), (2, 2, 900, 1000)], 1000),  # processes in turn
        ([(10, 10, 0, 900), (11, 11, 900, 1000)], 900),  # these pids are ranks, and the slower one counts
    ],
)
def test_a_regions_elapsed_time_is_wall_time(run, entries, expected):
    def then(trace):
        name, edges = trace.name("solve"), []
        for number, (pid, tid, start, end) in enumerate(entries, 1):
            edges.append((start, pid, tid, "begin", {"id": number, "backend": 12, "name_id": name}))
            edges.append((end, pid, tid, "end", {"id": number}))
        for trace.pid in (10, 11):
            trace.write("thapi:rank", rank=trace.pid - 10)
        for at, trace.pid, trace.tid, edge, fields in sorted(edges, key=lambda each: each[0]):
            trace.write(f"thapi_regions:{edge}", at=(10 + at) * MS, **fields)

    folder = run(2000, then=then)
    rows = thapi_py.diff(folder, folder, region="solve", self_time=True).rows
    assert rows.filter(section="elapsed")["total_a"].to_list() == [expected * MS]


def test_a_long_pause_does_not_hide_that_the_recorded_part_doubled(run, gate):
    def resuming(trace):
        trace.write("thapi_regions:switched", on=1)

    a, b = (run(3000 + each, {WAIT: each}, then=resuming, start_paused=True) for each in (50, 100))
    said = gate(a, b, status=3).err
    assert f"{WAIT} of BACKEND_CUDA grew" in said and "includes the recording's pauses" in said
    gate(a, run(2000, {WAIT: 100}, then=resuming, start_paused=True), status=0)


def test_a_region_that_only_launches_is_judged_by_its_kernels(run, gate):
    def launching(lasts, runs):
        def then(trace):
            with trace.region("solve"), trace.call("cuLaunchKernel", lasts * MS // 10):
                trace.close(trace.command("stencil", KERNEL), TIMED, trace.now, runs * MS)

        return run(1000, then=then)

    assert "stencil of Device" in gate(launching(10, 60), launching(8, 120), "--region=solve", status=3).err


def test_a_region_that_never_ended_cannot_be_judged(run, gate):
    def then(trace):
        with trace.region("solve"):
            pass
        trace.write("thapi_regions:begin", id=99, backend=12, name_id=trace.name("solve"))

    folder = run(1000, then=then)
    done = gate(folder, folder, "--region=solve", status=3)
    assert "region 'solve' is unknown" in done.err and done.out.startswith("Elapsed: unknown")


def test_a_side_that_is_much_noisier_raises_few_false_alarms():
    chance = random.Random(21)

    def side(noise):  # whose mean is 1 s
        return [round(1000 * MS * chance.lognormvariate(-(noise**2) / 2, noise)) for _ in range(5)]

    trials = (growths(Elapsed(Measure(side(0.3), side(0.02))), [], Gate(Fraction(10))) for _ in range(2000))
    assert sum(each.is_beyond_noise for trial in trials for each in trial) <= 100


def test_without_elapsed_time_rows_are_weighed_against_the_largest_total(run, gate):
    old = run(None, *BASE[1:])
    assert "Elapsed: not in every trace" in gate(old, run(5000, {WAIT: 300, LOAD: 15}, BASE[2]), status=0).out
    assert (
        "elapsed time is unknown" in gate(old, run(1000, {WAIT: 400, LOAD: 10}, BASE[2]), "-j", status=3).err
    )


def test_the_newest_traces_are_the_default(run, in_process, tmp_path):
    def recorded(number, elapsed):
        folder = run(elapsed, folder=tmp_path / "thapi-traces" / f"thapi--{number}")
        (folder / "thapi_metadata.yaml").touch()
        os.utime(folder / "thapi_metadata.yaml", (number, number))
        return folder

    first = recorded(1, 1000)
    assert "is the only trace" in in_process("diff", status=1).err
    second, third = recorded(2, 2000), recorded(3, 3000)
    for changed in ("report.html", "thapi_manifest.json"):  # as by a report, and by a recovery
        (first / changed).touch()
    (first.parent / "thapi-reports").mkdir()
    done = in_process("diff")
    assert done.out.startswith("Elapsed: 2.00s in A, 3.00s in B")
    assert f"A is the second newest trace, {second}\nB is the newest trace, {third}" in done.err
    assert in_process("diff", first).out.startswith("Elapsed: 1.00s in A, 3.00s in B")
    assert "on side A already" in in_process("diff", third, status=1).err


def test_the_text_fits_a_terminal(run, in_process, monkeypatch):
    names = [f"void kernel<{'Policy<int>, ' * 9}{tag}, {'View<double>, ' * 9}>" for tag in ("Pack", "Unpack")]
    a, b, c = (run(each, kernels=dict.fromkeys(names, each)) for each in (1000, 1010, 1500))
    monkeypatch.setattr(console, "width", lambda: 80)
    text = in_process("diff", "--before", a, b, "--after", c).out
    assert max(map(len, text.splitlines())) <= 80
    assert "Pack" in text and "Unpack" in text and "95% interval" in text
    heads = [line for line in text.splitlines() if "Time A" in line]
    assert [("Calls A" in each) == ("Calls B" in each) for each in heads] == [True, True]


def test_python_gives_the_same(run, gate):
    name = "<b>$x$\x1b[2J"
    before = [run(each, kernels={name: each / 2}) for each in (990, 1010)]
    after = [run(each, kernels={name: each / 2}) for each in (1485, 1515)]
    result = thapi_py.diff([thapi_py.open(before[0]), str(before[1])], after, fail_over=10)
    assert str(result) == gate(before, after, status=3).out
    assert result.reasons == json.loads(gate(before, after, "-j", status=3).out)["gate"]["reasons"]
    assert not result.passed and not result and thapi_py.diff(before, after, fail_over=50).passed
    for wrong in ({"fail_over": "10"}, {"fail_over": -1}, {"gate_bytes": True}):
        with pytest.raises(thapi_py.ThapiError, match="fail_over"):
            thapi_py.diff(before, after, **wrong)
    with pytest.warns(RuntimeWarning, match="within the noise"):
        assert "within the noise" in repr(thapi_py.diff(before, [run(900), run(1600)], fail_over=10))
    rows = result.rows.filter(section="device").to_arrow().to_pylist()
    assert [(each["name"], each["total_a"], each["percent"]) for each in rows] == [(name, 500 * MS, 50)]
    assert repr(result).startswith("Elapsed: 1.00s in A, 1.50s in B") and "10% failed" in repr(result)
    assert "<td>&lt;b&gt;$x$\\x1b[2J</td><td>500.00ms</td><td>750.00ms</td>" in result._repr_html_()
    odd_names.assert_harmless(repr(result))
    with pytest.raises(thapi_py.ThapiError, match="needs a threshold"):
        assert thapi_py.diff(before[0], after[0]).passed
    with pytest.warns(RuntimeWarning, match="B: the program ended with status 2"):
        assert not thapi_py.diff(before[0], run(1000, exit_status=2), fail_over=10).passed


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1, 0, 10), (1.3, 190, 200)])
def test_the_rates_of_alarms_with_many_noisy_rows(slowdown, least, most):
    """Of 200 comparisons of five runs a side. Runs differ by 8%, and each of 20 rows by 30% more."""
    chance = random.Random(21)

    def side(factor):
        runs = [factor * 1000 * MS * chance.lognormvariate(0, 0.08) for _ in range(5)]
        rows = [[round(each * chance.lognormvariate(0, 0.3) / 4) for each in runs] for _ in range(20)]
        return [[round(each) for each in runs], [sum(each) for each in zip(*rows, strict=True)], *rows]

    def fails():
        wall, *measures = map(Measure, side(1), side(slowdown))
        total, *rows = (Change("", each, each, each, True, True, False) for each in measures)
        section = Comparison(TotalKind.DEVICE, None, [], "ns", False, rows, total, 1)
        return any(each.is_beyond_noise for each in growths(Elapsed(wall), [section], Gate(Fraction(10))))

    assert least <= sum(fails() for _ in range(200)) <= most
