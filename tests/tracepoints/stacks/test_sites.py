"""The sites of real programs' calls. Each program's comments give its lines, and how many calls they make."""

import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from support import FIXTURES, THREADLESS, counts, heavy, messages, sites

import thapi_py

LOOPED = pl.col("name").str.contains("^cl(Enqueue|Finish|Flush)")
LIBRARY = ("-O2", "-shared", "-fPIC", "-lOpenCL")


@pytest.fixture
def program(build):
    def make(*flags, **keywords):
        library = build("stacks/sites_library.c", *LIBRARY, *flags, name="libsites.so", **keywords)
        return build("stacks/sites.c", "-O2", library, "-lOpenCL", *flags, **keywords)

    return make


@pytest.fixture
def plugins(build):
    """Two that get the same addresses in turn, and whose frames differ in size."""
    return [
        build("stacks/sites_library.c", *LIBRARY, f'-DFILE_NAME="/{name}/plugin.c"', f"-DPADDING={padding}")
        for name, padding in (("a", 8), ("b", 40))
    ]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("mode", "flags", "compiler"),
    [
        ("default", ["-fomit-frame-pointer"], "cc"),
        ("timing", ["-fomit-frame-pointer"], "cc"),
        heavy("default", ["-fno-omit-frame-pointer", "-O0"], "cc"),
        heavy("default", ["-gz", "-gdwarf-4", "-flto"], "cc"),
        heavy("default", [], "clang-19"),
    ],
)
def test_c_through_libraries_threads_and_fork(record, program, plugins, tmp_path, mode, flags, compiler):
    built = program(*flags) if compiler == "cc" else program(compiler=[compiler, "-g", "-w"])
    copies = [shutil.copy(each, tmp_path / f"code{at}") for at, each in enumerate([built, *plugins])]
    run = record(*copies, options=["-m", mode, "--by-site"], env=THREADLESS)
    for each in copies:
        each.unlink()

    trace, at = run.trace, sites.lines("sites.c")
    expected = sites.calls("sites.c") | sites.calls("sites_library.c")
    expected |= {"/a/plugin.c:102": 17, "/b/plugin.c:102": 18}
    assert messages(run.errors) == []
    assert sites.by_site(trace.calls.filter(LOOPED)) == expected
    assert sites.by_site(trace.device) == {at["write"]: 7, at["launch"]: 7, at["read"]: 7, at["inlined"]: 5}
    moved = dict(trace.traffic.group_by("site").agg(pl.col("bytes").sum()).rows())
    assert moved == {at["write"]: 7 * 64, at["read"]: 7 * 32, at["inlined"]: 5 * 4}

    frames = sites.frames(trace, trace.calls.filter(site=at["inlined"]))
    assert frames.select("function", pl.format("{}:{}", "file", "line"), "is_inlined", "is_site").rows()[
        :2
    ] == [
        ("inlined", at["inlined"], True, True),
        ("main", at["inliner"], False, False),
    ]
    shallow, deep = (sites.frames(trace, each) for each in trace.calls.filter(site=at["deep"]).iter_slices(1))
    assert shallow["function"].to_list()[:22] == ["deep"] * 21 + ["main"]
    assert deep["function"][-1] == "(outer frames not recorded)"
    plugin = sites.frames(trace, trace.calls.filter(site="/b/plugin.c:102"))
    assert plugin["function"].to_list()[:3] == ["finish_in_library", "in_plugin", "main"]

    rows = run.tally["host"]["1"]["data"].values()
    assert {row["site"]: row["call"] for row in rows if row.get("site") in expected} == expected
    assert counts(run.tally["device"])[f"advance at {at['launch']}"] == 7


def test_without_debug_information_the_site_is_the_function_or_the_offset(record, program, build, tmp_path):
    built, stripped = program(), tmp_path / "stripped"
    subprocess.run(["strip", "-o", stripped, built], check=True)
    plugin = build("stacks/sites_library.c", *LIBRARY, "-g0")
    calls = record(stripped, plugin, options=["--stacks"], env=THREADLESS).trace.calls

    assert sites.by_site(calls)["finish_in_library"] == 17
    [site] = calls.filter(name="clEnqueueTask")["site"].unique()
    module, _, offset = site.partition("+")
    line = subprocess.check_output(["addr2line", "-e", built, offset], text=True).split()[0]
    assert (module, line) == ("stripped", sites.lines("sites.c")["launch"])


@pytest.mark.heavy
def test_debug_information_in_a_file_of_its_own(record, program, tmp_path):
    for command in (
        ["objcopy", "--only-keep-debug", program(), "app.debug"],
        ["objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", program(), "app"],
    ):
        subprocess.run(command, check=True, cwd=tmp_path)
    calls = record(tmp_path / "app", options=["--stacks"], env=THREADLESS).trace.calls
    assert sites.by_site(calls.filter(name="clEnqueueTask")) == {sites.lines("sites.c")["launch"]: 7}


def test_cpp_names_the_users_line_and_keeps_its_exceptions(record_unchanged, build):
    program = build("stacks/sites.cpp", "-lOpenCL", compiler=["c++", "-O1", "-g"])
    run = record_unchanged(program, options=["--stacks"])
    reads = run.trace.calls.filter(name="clEnqueueReadBuffer")
    assert "libgcc_s" in run.output
    assert sites.by_site(reads) == sites.calls("sites.cpp")
    assert sites.frames(run.trace, reads).filter("is_site")["function"].item() == "solver::Field::fetch"


def test_fortran_in_a_job_that_keeps_only_its_summary(iprof, replay, build, tmp_path):
    program = build("stacks/sites.f90", compiler=["mpifort.mpich", "-O2", "-g"])
    options = ["--stacks", "--keep", "summary", "--no-analysis", "--trace-output", tmp_path / "trace"]
    iprof(*options, "-b", "mpi", program, prefix=["mpiexec.mpich", "-n", "2"])

    kept = {each.name for each in (tmp_path / "trace").glob("*/*")}
    assert kept == {"thapi_summary.parquet", "thapi_mpi_summary.parquet"}
    rows = pl.read_csv(replay("--by-site", "--csv", tmp_path / "trace").stdout.encode())
    looped = rows.filter(pl.col("name").is_in(["MPI_Bcast", "MPI_Barrier"]), section="host")
    assert dict(looped["site", "calls"].rows()) == {
        site: 2 * n for site, n in sites.calls("sites.f90").items()
    }
    assert re.search(r"^ *MPI_Barrier \|.* 16 \|", replay(tmp_path / "trace").stdout, re.M)


def test_python_names_the_scripts_line(record):
    trace = record(
        sys.executable, f"{FIXTURES}/stacks/./sites.py", options=["--stacks"], env=THREADLESS
    ).trace
    at = sites.lines("sites.py")
    found = sites.by_site(trace.calls.filter(LOOPED, pl.col("name") != "clEnqueueWriteBuffer"))
    assert found == sites.calls("sites.py")
    assert sites.by_site(trace.device.filter(kind="kernel")) == {at["launch"]: 9}
    assert {site.partition(":")[0] for site in trace.calls["site"].drop_nulls()} == {
        at["loop"].partition(":")[0]
    }

    frames = sites.frames(trace, trace.traffic.filter(site=at["fetch"])).filter(pl.col("module").is_null())
    assert frames["function"].to_list()[-3:] == ["Array.get", "fetch", "<module> (sites.py)"]
    assert f"{frames['file'][-1]}:{frames['line'][-1]}" == at["loop"]


def test_openmp_threads_with_the_smallest_stacks(record_unchanged, build):
    program = build("stacks/teams.c", "-fopenmp")
    calls = record_unchanged(program, options=["--stacks"], env={"OMP_STACKSIZE": "16k"}).trace.calls
    at = sites.lines("teams.c")
    assert sorted(calls.group_by("name", "site").len().rows()) == [
        ("GOMP_barrier", at["barrier"], 12),
        ("GOMP_implicit_barrier", at["region"], 12),
        ("GOMP_parallel", at["region"], 4),
    ]


def test_the_unwinder_keeps_no_descriptor_and_loads_no_libgcc(record_unchanged, build):
    program = build("stacks/descriptors.c", "-lOpenCL")
    run = record_unchanged(program, options=["--stacks"], env={"OCL_ICD_VENDORS": "none"})  # PoCL has libgcc
    assert run.output.endswith("\n0\n0\n")
    assert sites.by_site(run.trace.calls) == sites.calls("descriptors.c")


def test_a_coroutine_and_a_signal_handler(record_unchanged, build):
    run = record_unchanged(build("stacks/tight_spots.c", "-lOpenCL"), options=["--stacks"])
    assert sites.by_site(run.trace.calls) == sites.calls("tight_spots.c")


def test_a_program_with_leak_detection(record_unchanged, build):
    run = record_unchanged(build("stacks/teams.c", "-fopenmp", "-fsanitize=address"), options=["--stacks"])
    assert sites.by_site(run.trace.calls)[sites.lines("teams.c")["barrier"]] == 12


def test_a_library_that_is_overwritten_never_gets_anothers_lines(record, build, plugins, tmp_path):
    program = build("stacks/overwriter.c", "-lOpenCL")
    calls = record(
        program, *plugins, options=["--stacks", "--cpu-samples"], env=THREADLESS, cwd=tmp_path
    ).trace.calls
    first, *others = calls.filter(name="clFinish")["site"]
    assert first.startswith("plugin.so+0x") and others == ["/b/plugin.c:102"] * 2


def test_a_trace_without_stacks(record, replay, program):
    run = record(program(), env=THREADLESS)
    trace = thapi_py.open(run.folder)
    assert trace.calls.height and trace.calls["site"].null_count() == trace.calls.height
    assert trace.stacks.is_empty() and trace.cpu_samples.is_empty()
    assert "record again with `iprof --stacks`" in replay("--by-site", run.folder, status=1).stderr
