"""The tally on a terminal. Its numbers are checked against the layout for pipes, which is upstream's."""

import os
import re
import subprocess
import sys

import pytest
from support import FIXTURES, IPROF, TIMEOUT, extract
from support.ctf_writer import TraceWriter
from support.terminal import cells, fitting, shown_on_terminal

from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.views.tally import text

KOKKOS = (
    "Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<LAMMPS_NS::{}<Kokkos::Cuda>, "
    "Kokkos::RangePolicy<Kokkos::Cuda, Kokkos::IndexType<int>, Kokkos::LaunchBounds<0u, 0u>>, Kokkos::Cuda>>"
)
KERNELS = [
    *map(KOKKOS.format, ("Verlet", "Shake", "Langevin")),
    "行列" * 30 + "甲" + "乗算" * 30,
    "行列" * 30 + "乙" + "乗算" * 30,
]


@pytest.fixture(scope="module")
def traces(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("traces")
    extract(FIXTURES / "format2" / "mpi.tar.xz", folder)
    trace = TraceWriter(host="a-host-of-a-large-cluster.with-a-domain-that-is-longer-still.example.org")
    for number, name in enumerate(KERNELS, 1):
        trace.event("lttng_ust_thapi:name", name_id=number, text=name)
        trace.event("lttng_ust_thapi:command", command_id=number, backend=1, kind=1, name_id=number, bytes=0)
        timing = {"command_id": number, "outcome": 0, "start": trace.now, "duration": 111_110 * number}
        trace.event("lttng_ust_thapi_profiling:timing", **timing)
    kernels = trace.save(folder / "kernels")
    return {"ze": upstream("ze_mock") / "trace", "mpi": folder / "mpi-default", "kernels": kernels}


def tables(lines):
    """Each table's rows, as cells by heading. A cell ends where its heading does."""
    found = []
    for block in "\n".join(lines).rstrip().split("\n\n"):
        head, *rows = ("".join(c + "\0" * (cells(c) - 1) for c in line) for line in block.split("\n"))
        if re.match(r" *(Name|Rank|Hosts?) [ |]", head):
            ends = {each[0]: each.end() for each in re.finditer(r"[^ |]+( [^ |]+)*", head)}
            spans = list(zip(ends, [0, *ends.values()], ends.values(), strict=False))
            found.append(
                [{key: row[a:b].strip(" |").replace("\0", "") for key, a, b in spans} for row in rows]
            )
    return found


def assert_nothing_is_lost(lines, piped):
    """Each number is as in the pipe, each column is there or is named, and the names differ."""
    said = " ".join(" ".join(lines).split())
    note = re.search(r"No room for (.*): widen the terminal, or pipe a replay through cat\.", said)
    wholes = []
    for block in piped.split("\n\n"):
        head, *rows = ([cell.strip() for cell in line.split("|")] for line in block.splitlines() or [""])
        if rows and len(head) > 2:
            wholes.append((head[:-1], rows))
        elif len(head) == 1:  # sentences
            assert all("".join(line.split()) in said.replace(" ", "") for line in block.splitlines())
        else:
            assert all(item.replace(" ", "") in said.replace(" ", "") for item in head)
    lacking = set()
    for shown, (heads, rows) in zip(tables(lines), wholes, strict=True):
        lacking |= set(heads) - set(shown[0])
        texts = [key for key in shown[0] if key in ("Name", "Host", "Device", "Metric", "Rank")]
        assert len({tuple(row[key] for key in texts) for row in shown}) == len(rows)
        for row, whole in zip(shown, rows, strict=True):
            if whole[0] == "Total":  # its blank cells have no bars
                whole = dict(zip(heads, whole[:4], strict=False))
            else:
                whole = dict(zip(heads, whole, strict=False))
            for key in row.keys() & whole.keys() - set(texts):
                assert row[key] == whole[key] or (key == "Slowest" and "…" in row[key])
    assert wholes and lacking == (set(note[1].split(", ")) if note else set())


@pytest.mark.parametrize(
    ("trace", "options"),
    [
        ("ze", "-k --copy-names long"),
        ("ze", "-e --self-time"),
        ("mpi", "--by-rank --metadata"),
        ("kernels", "-e"),
        ("kernels", "--by-rank"),
    ],
)
def test_it_fits_and_loses_nothing(replay, traces, trace, options):
    arguments = (traces[trace], *options.split())
    piped = replay(*arguments).stdout
    for columns in (60, 80, 200):
        assert_nothing_is_lost(fitting(columns, lambda: replay(*arguments)), piped)


@pytest.mark.parametrize("columns", [60, 80])
def test_names_keep_what_tells_them_apart(replay, traces, columns):
    [kernels] = tables(fitting(columns, lambda: replay(traces["kernels"])))
    for row, word in zip(kernels, ("乙", "甲", "Langevin", "Shake", "Verlet", "Total"), strict=True):
        assert word in row["Name"]
    _, device, _ = tables(fitting(columns, lambda: replay(traces["ze"], "-k", "--copy-names", "long")))
    names = {row["Time"]: row["Name"] for row in device}
    # These times and names are in upstream's own output for this trace.
    assert "{200,2,1}" in names["1.60ms"] and "{150,2,1}" in names["1.20ms"]
    assert "(D2H)" in names["172.64us"] and "(H2D)" in names["3.36us"]


@pytest.mark.parametrize("columns", [60, 80])
def test_a_long_site_does_not_crowd_out_its_call(columns):
    calls, places = (
        ("MPI_Allreduce", "MPI_Barrier", "MPI_Bcast"),
        ("Atom::tag_check", "Thermo::compute_epair"),
    )
    cases = [(call, f"LAMMPS_NS::Some::Long::Scope::{place}") for call in calls for place in places]
    rows = [Row(f"{call} at {site}", 9, 0, 10**6, 10**4, 10**5, site=site) for call, site in cases]
    [shown] = tables(text.render([Section("host", 3, ["mpi"], {}, None, rows)], [], None, columns).lines)
    for row, (call, site) in zip(shown, cases, strict=False):
        assert row["Name"].startswith(f"{call} at ") and site.split("::")[-2] in row["Name"]
    assert len(shown) == 7


def test_a_tally_that_fits_is_as_in_a_pipe(replay, traces):
    piped = replay(traces["mpi"]).stdout.splitlines()
    assert [line.rstrip() for line in fitting(200, lambda: replay(traces["mpi"]))] == [
        line.rstrip() for line in piped
    ]


def test_columns_counts_only_on_a_terminal(replay, traces, tmp_path, monkeypatch):
    piped = replay(traces["ze"]).stdout
    assert max(map(len, shown_on_terminal(200, lambda: replay(traces["ze"]), COLUMNS="70"))) <= 70
    assert shown_on_terminal(0, lambda: replay(traces["ze"])) == piped.splitlines()
    shown_on_terminal(60, lambda: replay(traces["ze"], "--analysis-output", tmp_path / "tally"))
    assert (tmp_path / "tally").read_text() == piped
    monkeypatch.setenv("COLUMNS", "60")
    assert replay(traces["ze"]).stdout == piped


def test_a_name_size_is_obeyed(replay, traces):
    [rows] = tables(shown_on_terminal(80, lambda: replay(traces["kernels"], "--max-name-size", "-1")))
    assert [row["Name"] for row in rows[:-1]] == KERNELS[::-1] and "Min" in rows[0]
    [rows] = tables(fitting(80, lambda: replay(traces["kernels"], "--max-name-size", "35")))
    assert rows[-2]["Name"] == "Kokkos::Impl::c[...] Kokkos::Cuda>>"


def test_a_pipe_does_not_wait_for_rich(traces):
    code = "import sys; sys.modules['rich'] = None; from thapi_py.cli.iprof import main; main()"
    command = [sys.executable, "-c", code, "-r", traces["kernels"]]
    assert "行列" in subprocess.check_output(command, encoding="utf-8", timeout=TIMEOUT)


def test_after_a_run_with_sites_samples_and_telemetry(replay, tmp_path):
    script = tmp_path / ("a_script_with_a_long_name_" * 3 + ".py")
    step = "ctypes.CDLL('libOpenCL.so.1').clFinish(None), sum(range(3_000_000))\n"
    script.write_text("import ctypes, time\n" + step * 2 + "time.sleep(0.3)\n")
    options = ["--by-site", "--metadata"]
    command = [
        IPROF,
        *options,
        "-s",
        "--cpu-samples",
        "--trace-output",
        tmp_path / "trace",
        sys.executable,
        script,
    ]
    lines = fitting(80, lambda: subprocess.run(command, check=True, timeout=TIMEOUT))
    assert_nothing_is_lost(lines, replay(*options, tmp_path / "trace").stdout)
    assert {"CPU samples", "Telemetry"} <= {line.split(" |")[0] for line in lines}
    assert sorted(row["Name"][-5:] for row in tables(lines)[0][:-1]) == [".py:2", ".py:3"]
    fitting(60, lambda: replay("-e", *options, tmp_path / "trace"))


def test_under_open_mpi_which_gives_each_rank_a_terminal(tmp_path, replay):
    program = [sys.executable, "-c", "import thapi_py\nwith thapi_py.region('long' * 19): pass"]

    def run(name, **keywords):
        command = [
            "mpirun.openmpi",
            "--allow-run-as-root",
            "--oversubscribe",
            "-n",
            "2",
            IPROF,
            "--trace-output",
            tmp_path / name,
        ]
        return subprocess.run(
            [*command, *program], stdin=subprocess.DEVNULL, check=True, timeout=TIMEOUT, **keywords
        )

    assert "…" in tables(fitting(80, lambda: run("shown")))[0][0]["Name"]
    piped = run("piped", stdout=subprocess.PIPE, text=True, env=os.environ | {"COLUMNS": "80"}).stdout
    assert piped == replay(tmp_path / "piped").stdout
