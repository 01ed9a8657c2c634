"""Each view on a real recording: of a job, and of a program with regions."""

import json
import re
import sys

import polars as pl
from support import FIXTURES
from support.trace_processor import load


def test_a_job_lists_and_draws_every_rank_once(iprof, mpich_program, tmp_path):
    job = ["mpiexec.mpich", "-n", "2"]
    done = iprof("-t", "-l", "job.pftrace", "--", mpich_program, "sound", prefix=job, cwd=tmp_path)
    assert done.stdout.count("MPI_Barrier_entry") == 4
    barriers = [each for each in load(tmp_path / "job.pftrace").slices if each.name == "MPI_Barrier"]
    assert sorted(each.track[1][:6] for each in barriers) == ["Rank 0"] * 2 + ["Rank 1"] * 2


def test_a_region_filters_export_query_diff_and_report(record, in_process, tmp_path):
    folder = record(sys.executable, FIXTURES / "regions" / "solver.py").folder
    expected = {"stencil": 6, "norm": 3}

    def filtered(*arguments):
        return in_process(*arguments, "--region", "step").out

    filtered("export", folder, "-o", "tables")
    assert dict(pl.read_parquet("tables/device.parquet")["name"].value_counts().rows()) == expected
    rows = json.loads(filtered("query", folder, "SELECT name, count(*) AS n FROM device GROUP BY name", "-j"))
    assert {row["name"]: row["n"] for row in rows} == expected
    changes = pl.read_csv(filtered("diff", folder, folder, "--csv").encode())
    kernels = changes.filter(pl.col("name").is_in(list(expected)))
    assert {name: (a, b) for name, a, b in kernels["name", "calls_a", "calls_b"].rows()} == {
        name: (count, count) for name, count in expected.items()
    }
    filtered("report", folder)
    plots = json.loads(re.search(r'id="plots">(.*?)</script>', (tmp_path / "report.html").read_text())[1])
    (device,) = (each["names"] for each in plots["durations"]["groups"] if each["table"] == "device")
    assert {each["name"]: sum(each["counts"]) for each in device} == expected
