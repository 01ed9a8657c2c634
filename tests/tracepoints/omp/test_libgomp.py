"""What is recorded of GCC's libgomp. The counts are those of the programs' own constructs."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from generator.annotations import Headers
from generator.extract import extract
from support import INCLUDE, REPOSITORY, heavy, messages

from thapi_py.store.sources import discover

pytestmark = pytest.mark.usefixtures("passive_waits")

END = "GOMP_implicit_barrier"
THREADS = 3
SCHEDULES = ("dynamic", "guided", "runtime")


def team_sums(count):
    return {"GOMP_parallel": count, "GOMP_barrier": THREADS * count, END: THREADS * count}


@pytest.fixture
def passive_waits(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def gnu(build):
    return build("omp/gnu.c", "-fopenmp", INCLUDE)


@pytest.fixture
def library(build):
    return lambda *flags: build("omp/gnu.c", "-fopenmp", INCLUDE, "-shared", "-fPIC", *flags, name="gnu.so")


@pytest.fixture
def wheel(library, shared_folder):
    """A library with a copy of libgomp under another soname, as in a Python wheel."""

    def copy(folder):
        original = Path(subprocess.check_output(["cc", "-print-file-name=libgomp.so"], text=True).strip())
        (folder / "libgomp-x.so").write_bytes(original.read_bytes().replace(b"libgomp.so.1", b"libgomp-x.so"))
        (folder / "libgomp.so").symlink_to("libgomp-x.so")

    folder = shared_folder.once(["libgomp-x"], copy)
    return library(f"-L{folder}", f"-Wl,-rpath,{folder}")


@pytest.fixture
def host(build):
    return build("omp/gnu_host.c")


@pytest.mark.parametrize(
    "mode", [pytest.param("default", marks=pytest.mark.quick), "timing", heavy("minimal"), heavy("full")]
)
def test_each_construct_counts_once(record_unchanged, gnu, read, mode):
    run = record_unchanged(gnu, "constructs", options=["-m", mode], env={"OMP_STACKSIZE": "16k"})
    assert messages(run.errors) == []
    regions = {
        "GOMP_parallel": 2,
        **{f"GOMP_parallel_loop_{kind}{each}": 1 for each in SCHEDULES for kind in ("", "nonmonotonic_")},
        "GOMP_parallel_loop_maybe_nonmonotonic_runtime": 1,
        "GOMP_parallel_sections": 1,
        "GOMP_parallel_reductions": 1,
    }
    assert run.calls(2) == regions | {
        END: THREADS * sum(regions.values()),
        "GOMP_barrier": THREADS * (5 + 1),  # the last follows `copyprivate`
        "GOMP_loop_end": THREADS * 2,
        "GOMP_sections_end": THREADS,
        "GOMP_single_copy_start": THREADS,
        "GOMP_single_copy_end": 1,
        "GOMP_workshare_task_reduction_unregister": THREADS,
    }
    calls = read(run.folder).calls
    assert calls["id"].is_unique().all() and not calls["error"].any()
    assert list(Counter(calls.filter(name=END)["tid"]).values()) == [sum(regions.values())] * THREADS


def test_fortran(record_unchanged, build):
    run = record_unchanged(build("omp/gnu.f90", compiler=["gfortran", "-fopenmp", "-Wall", "-Werror"]))
    assert run.output == f"{5 * 5050 + THREADS}\n"
    assert run.calls(2) == {"GOMP_parallel": 5, END: 5 * THREADS, "GOMP_loop_end": 3, "GOMP_barrier": 3}


def test_a_wait_at_a_regions_end_lasts_until_the_last_thread_and_no_longer(record, gnu):
    run = record(gnu, "lags")
    threads = sorted(tuple(map(int, line.split())) for line in run.output.splitlines()[:-1])
    offset = discover([run.folder]).sources[0].metadata.clock_offset
    waits = run.trace.calls.filter(name=END).sort("tid", "start")
    waits = waits.select("tid", pl.col("start") - offset, "duration").rows()
    assert len(threads) == THREADS * THREADS
    for (tid, done, last_done, region_end), (waiter, start, duration) in zip(threads, waits, strict=True):
        assert tid == waiter and done <= start and last_done <= start + duration <= region_end
    assert max(duration for *_, duration in waits) >= 15_000_000  # half the lag, in case of preemption


def test_cancellation(record_unchanged, gnu):
    run = record_unchanged(gnu, "cancels", env={"OMP_CANCELLATION": "true"})
    assert run.output == f"{4950 + 3}\n" and messages(run.errors) == []
    assert run.calls(2) == {
        "GOMP_parallel": 1,
        "GOMP_loop_end_cancel": THREADS,
        "GOMP_sections_end_cancel": THREADS,
        "GOMP_barrier_cancel": THREADS - 1,
        END: THREADS,
    }
    assert not run.trace.calls["error"].any()


def test_regions_inside_regions_and_tasks(record_unchanged, gnu):
    run = record_unchanged(gnu, "nests", options=["--self-time"])
    assert run.output == "24\n" and messages(run.errors) == []
    assert run.calls(2) == Counter(team_sums(4)) + Counter(
        {"GOMP_parallel": 2, END: 2 + 1, "GOMP_barrier": 1}
    )
    main = run.trace.calls.filter(pl.col("pid") == pl.col("tid"), name="GOMP_parallel").sort("start")
    assert main["depth"].to_list() == [0, 1, 0, 2, 1]


@pytest.mark.parametrize("mode", ["default", heavy("timing")])
def test_other_calls_inside_a_region(record, build, mode):
    run = record(build("omp/gnu_opencl.c", "-fopenmp", "-lOpenCL"), options=["-m", mode])
    assert run.calls(1) == {"clGetPlatformIDs": 1 + THREADS}


def test_regions_that_begin_and_end_with_separate_calls(record_unchanged, build):
    run = record_unchanged(build("omp/gnu_old.c", "-lgomp"))
    assert run.output == f"{THREADS * 10 + 5 * 2500}\n" and messages(run.errors) == []
    assert run.calls(2) == {
        "GOMP_parallel_start": 1,
        "GOMP_parallel_sections_start": THREADS,
        **{f"GOMP_parallel_loop_{each}_start": 1 for each in ("static", *SCHEDULES)},
        "GOMP_parallel_loop_static": 1,
        END: 6 * THREADS + THREADS,
    }
    assert run.trace.calls.filter(name="GOMP_parallel_start")["duration"].item() >= 10_000_000


def test_a_region_that_never_ends(record, gnu):
    [said] = messages(record(gnu, "hangs").errors)
    assert said.startswith("2 calls never returned") and END in said and "GOMP_parallel" in said


def test_a_forked_child(record_unchanged, gnu):
    calls = record_unchanged(gnu, "forks").trace.calls
    by_process = [Counter(rows["name"]) for rows in calls.sort("start").partition_by("pid")]
    assert by_process == [Counter(team_sums(1)) + Counter(["GOMP_parallel", END]), team_sums(1)]


def test_pauses_and_the_programs_own_regions(record_unchanged, gnu):
    run = record_unchanged(gnu, "pauses")
    assert run.calls(2) == team_sums(1)
    assert Counter(run.trace.calls.filter(backend="omp", region="wanted")["name"]) == dict.fromkeys(
        team_sums(1), 1
    )


@pytest.mark.heavy
def test_threads_keep_their_places(record_unchanged, gnu):
    assert record_unchanged(gnu, "places", env={"OMP_PROC_BIND": "spread"}).calls(2) == team_sums(1)


def test_other_backends_alone_record_none_of_it(record_unchanged, gnu):
    assert record_unchanged(gnu, "nests", options=["-b", "cl"]).trace.calls.is_empty()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (os.RTLD_NOW, os.RTLD_NOW),
        (os.RTLD_LAZY, os.RTLD_LAZY | os.RTLD_GLOBAL),
        heavy(os.RTLD_NOW | os.RTLD_GLOBAL, os.RTLD_LAZY),
        heavy(os.RTLD_NOW | os.RTLD_GLOBAL, os.RTLD_NOW | os.RTLD_DEEPBIND),
    ],
)
def test_two_copies_of_libgomp_that_are_opened_late(record_unchanged, host, library, wheel, first, second):
    run = record_unchanged(host, str(first), library(), str(second), wheel)
    lines = run.output.splitlines()
    assert lines[0] == "0 0" and lines[1::2] == ["6", "6"]
    assert run.calls(2) == team_sums(2)
    # Each copy has its own workers, unless the first is global and serves both libraries.
    copies = 1 if first & os.RTLD_GLOBAL and not second & os.RTLD_DEEPBIND else 2
    assert run.trace.calls["tid"].n_unique() == 1 + copies * (THREADS - 1)


@pytest.mark.parametrize("flags", [os.RTLD_NOW, heavy(os.RTLD_LAZY), heavy(os.RTLD_NOW | os.RTLD_GLOBAL)])
def test_a_constructor_that_waits_at_a_barrier(record_unchanged, host, library, flags):
    assert record_unchanged(host, str(flags), library("-DIN_CONSTRUCTOR")).calls(2) == team_sums(2)


def test_llvms_runtime_reports_for_itself(record_unchanged, host, library):
    command = host, str(os.RTLD_NOW), library("-DIN_CONSTRUCTOR")
    calls = record_unchanged(*command, env={"LD_PRELOAD": "libomp.so.5"}, options=["-m", "full"]).calls(2)
    assert calls["ompt_callback_parallel"] == 2
    assert [name for name in calls if not name.startswith("ompt_")] == []


def test_the_model_is_that_of_the_declarations(tmp_path):
    folder = REPOSITORY / "tracepoints" / "gomp"
    extract(Headers.load(folder / "annotations.toml"), []).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == (folder / "model.json").read_text()
