"""CPU samples of real programs, against the CPU time that each measures itself."""

import os
import re
import shutil
import sys

import polars as pl
import pytest
from support import FIXTURES, diagnostics, heavy, messages, sites, summed, unavailable

# A function's samples are its time to within a period at each end. On a busy machine, some of that time is
# the kernel's.
TOLERANCE = {"rel": 0.2, "abs": 40e6}


@pytest.fixture(params=["events", "timers"])
def sampled(request, record, build):
    """Records with each way of sampling. Where the kernel forbids the first, both cases take the second."""
    prefix = {"prefix": [build("stacks/without_perf.c")]} if request.param == "timers" else {}
    return lambda *command: record(*command, options=["--cpu-samples"], **prefix)


@pytest.fixture
def library(build):
    return lambda name, *more: build(
        "stacks/shares_library.c", "-O2", "-shared", "-fPIC", f"-DNAME={name}", *more
    )


def own_times(output):
    return summed((name, int(time)) for name, time in map(str.split, output.splitlines()))


def sampled_times(samples, names):
    times = dict(samples.group_by("function").agg(pl.col("duration").sum()).rows())
    return {name: times.get(name, 0) for name in names}


@pytest.mark.quick
def test_c_through_libraries_threads_and_fork(sampled, build, library):
    program = build("stacks/shares.c", "-O2", "-no-pie", library("in_library"))
    run = sampled(program, library("in_plugin"))
    samples, own = run.trace.cpu_samples, own_times(run.output)

    assert messages(run.errors) == []
    assert len(own) == 5 and sampled_times(samples, own) == pytest.approx(own, **TOLERANCE)
    assert samples["duration"].sum() == pytest.approx(sum(own.values()), rel=0.15)  # and none for the sleep
    threads = dict(samples.group_by("function").agg(pl.struct("pid", "tid").first()).rows())
    assert threads["hot"] == threads["in_plugin"] and threads["hot"]["pid"] == threads["hot"]["tid"]
    assert threads["in_thread"]["pid"] == threads["hot"]["pid"] != threads["in_thread"]["tid"]
    assert threads["in_child"]["pid"] != threads["hot"]["pid"]
    for name in ("hot", "in_child", "in_plugin", "in_library"):
        frames = sites.frames(run.trace, samples.filter(function=name)).filter(~pl.col("is_inlined"))
        assert frames["function"].to_list()[:2] == [name, "main"] and frames["function"][-1] == "_start"
    tallied = {name: row["time"] for name, row in run.tally["cpu_samples"]["data"].items() if name in own}
    assert tallied == sampled_times(samples, own)


def test_short_threads_children_and_libraries(sampled, build, library):
    libraries = library("first", "-DSECONDS=0.04"), library("second", "-DSECONDS=0.01")
    run = sampled(build("stacks/short_lives.c"), *libraries)
    own = own_times(run.output)
    # Each of these has a sample or none, by chance.
    assert len(own) == 4 and sampled_times(run.trace.cpu_samples, own) == pytest.approx(
        own, rel=0.6, abs=60e6
    )
    assert sampled_times(run.trace.cpu_samples, ["first"]) == pytest.approx({"first": own["first"]}, rel=0.35)


def test_a_thread_that_ticks_miss_is_sampled_or_counted_as_lost(sampled, build):
    run = sampled(build("stacks/yielding.c"))
    own = own_times(run.output)["yielding"]
    lost = sum(count for name, _, count in diagnostics(run.trace) if name == "lost_cpu_samples")
    found = sampled_times(run.trace.cpu_samples, ["yielding"])["yielding"]
    # Perf events share a period among threads that take turns on a CPU, which leaves much to chance.
    assert own / 4 < found + lost * 12.71e6 < own * 2
    assert bool(lost) == ("CPU samples lost" in run.errors)


def test_fortran(record, build):
    program = build("stacks/shares.f90", compiler=["gfortran", "-O2", "-fno-inline"])
    run = record(program, options=["--cpu-samples"])
    own = own_times(run.output)
    own["neighbours_"] = own.pop("neighbours")  # the symbol, since there is no debug information
    assert sampled_times(run.trace.cpu_samples, own) == pytest.approx(own, **TOLERANCE)


def test_python_with_a_region_and_a_pause(record, library):
    run = record(
        sys.executable, FIXTURES / "stacks/shares.py", library("in_plugin"), options=["--cpu-samples"]
    )
    samples, own = run.trace.cpu_samples, own_times(run.output) | {"paused": 0}

    assert len(own) == 5 and sampled_times(samples, own) == pytest.approx(own, **TOLERANCE)
    assert dict(
        samples.filter(pl.col("function").is_in(list(own)))["function", "region"].unique().rows()
    ) == {
        **dict.fromkeys(["hot", "in_child"], "solve"),
        **dict.fromkeys(["in_thread", "in_plugin"]),
    }
    frames = sites.frames(run.trace, samples.filter(function="in_plugin")).filter(pl.col("module").is_null())
    assert frames.select(pl.format("{}:{}", "file", "line")).item() == sites.lines("shares.py")["plugin"]


def test_sleeps_signals_and_cancellation_are_undisturbed(sampled, build):
    run = sampled(build("stacks/undisturbed.c", "-Wl,-z,now"))
    first, *rest = run.output.splitlines()
    own = own_times(first)
    assert rest == ["done"]
    assert sampled_times(run.trace.cpu_samples, own) == pytest.approx(own, rel=0.6)  # sampling goes on


@pytest.mark.heavy
def test_a_process_in_a_pid_namespace_has_the_ids_of_its_calls(sampled, library):
    script = FIXTURES / "stacks/shares.py"
    run = sampled("unshare", "--user", "--pid", "--fork", sys.executable, script, library("in_plugin"))
    hot = run.trace.cpu_samples.filter(function="hot")
    assert hot["pid", "tid", "region"].unique().rows() == [(*run.trace.calls["pid", "tid"].row(0), "solve")]


@pytest.mark.parametrize("ranks", [1, heavy(2)])
def test_lammps_agrees_with_its_own_timing_table(record, ranks):
    if not shutil.which("lmp"):
        unavailable("LAMMPS is not installed; run `apt-get install lammps`")
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"] if ranks > 1 else []
    command = ["lmp", "-log", "none", "-in", FIXTURES / "stacks/melt.lammps"]
    run = record(*command, options=["--cpu-samples", "--stacks"], prefix=launcher)

    # The mean of the ranks' seconds in each section, times the share of those that they had a CPU.
    table = re.findall(r"^(Pair|Neigh) +\|[^|]*\| *([\d.]+) *\|[^|]*\|[^|]*\| *([\d.]+)", run.output, re.M)
    own = {section: float(seconds) * float(cpu) / 100 * ranks * 1e9 for section, seconds, cpu in table}
    samples = run.trace.cpu_samples
    hottest = samples.group_by("function").agg(pl.col("duration").sum()).sort("duration", descending=True)
    times = dict(hottest.filter(pl.col("function").str.starts_with("LAMMPS")).head(2).rows())
    expected = {"LAMMPS_NS::PairLJCut::compute": own["Pair"]}
    expected["LAMMPS_NS::NPairHalfBinAtomonlyNewton::build"] = own["Neigh"]
    assert times == pytest.approx(expected, rel=0.25)
    assert set(samples["rank"]) == ({0, 1} if ranks > 1 else {None})
    callers = sites.frames(run.trace, samples.filter(function="LAMMPS_NS::PairLJCut::compute"))["function"]
    assert callers[1].startswith("LAMMPS_NS::Verlet::") and callers[2] == "LAMMPS_NS::Run::command"
    assert set(run.trace.calls.filter(name="MPI_Cart_create")["site"]) == {"LAMMPS_NS::ProcMap::cart_map"}


def interpreters():
    """This Python, and any others that THAPI_TEST_PYTHONS names."""
    others = os.environ.get("THAPI_TEST_PYTHONS", "").split()
    return [pytest.param(sys.executable, id="this"), *others]


@pytest.mark.parametrize("python", interpreters())
def test_each_version_of_python(record, python):
    run = record(python, FIXTURES / "stacks/versions.py", options=["--stacks", "--cpu-samples"])
    trace, at = run.trace, sites.lines("versions.py")

    def script(rows):
        frames = sites.frames(trace, rows).filter(pl.col("module").is_null())
        return frames.select("function", pl.format("{}:{}", "file", "line")).rows()

    assert sites.by_site(trace.calls) == sites.calls("versions.py")
    inner = script(trace.calls.filter(site=at["inner"]))
    assert inner == [("größe", at["inner"]), ("<module> (versions.py)", at["sorter"])]
    spinning = trace.cpu_samples.filter(function="spin")
    assert spinning["duration"].sum() == pytest.approx(0.2e9, **TOLERANCE)
    assert script(spinning)[1:] == [("<module> (versions.py)", at["spinner"])]
