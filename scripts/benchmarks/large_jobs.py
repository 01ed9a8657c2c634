"""How the costs of a job grow with its nodes."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.harness import IPROF, MILLION, ROOT, WORK, Figure, at_most, medians, tally


@cache
def simulated_job(hosts: int) -> Path:
    """Summaries only. A host has 12 ranks of two threads, and each thread 100 rows."""
    import polars as pl

    from thapi_py.store import summary
    from thapi_py.store.manifest import Manifest
    from thapi_py.tables.schemas import TOTALS, conform
    from thapi_py.tables.totals import HostSummary

    root = WORK / f"job{hosts}"
    if root.exists():
        return root
    row = pl.int_range(2400, dtype=pl.Int64)
    rows = pl.select(
        table=pl.lit(pl.Series(["host"] * 7 + ["device"] * 2 + ["traffic"])).gather(row % 10),
        backend=pl.lit(pl.Series(["mpi", "ze"])).gather(row // 10 % 2),
        name=pl.format("function_{}", row % 100),
        pid=1000 + row // 200,
        tid=1000 + row // 100,
        count=1 + row % 7,
        errors=0,
    )
    for host in range(hosts):
        time_ = (row.hash(host) % MILLION).cast(pl.Int64)
        own = rows.lazy().with_columns(
            host=pl.lit(f"node{host}"),
            rank=12 * host + row // 200,
            min=time_,
            max=time_,
            total=time_ * pl.col("count"),
        )
        (root / f"node{host}").mkdir(parents=True)
        summary.write(HostSummary(conform(own, TOTALS).collect()), root / f"node{host}")
    Manifest(hosts=[f"node{host}" for host in range(hosts)], ranks=12 * hosts).save(root)
    if (
        tally("-r", root)["device"]["data"]["Total"]["call"]
        != hosts * rows.filter(table="device")["count"].sum()
    ):
        sys.exit(f"bench: the tally of {root} is wrong")
    return root


def merge() -> Iterator[Figure]:
    few, many = medians(
        *([IPROF, "--by-rank", "-r", simulated_job(hosts)] for hosts in (1000, 10_000)), repeats=3
    )
    yield at_most("Merging the summaries of 10,000 hosts, against 1,000", many.seconds, few.seconds, 11)
    yield Figure("Peak memory of the larger", f"{many.megabytes:.0f} MB", "under 1 GB", many.megabytes < 1000)


@cache
def job_traffic(nodes: int, seconds: int, *ending: str) -> tuple[float, float]:
    """Returns the file operations, and the entries listed, per node of a simulated job."""
    folder = WORK / "job"
    shutil.rmtree(folder, ignore_errors=True)
    command = [sys.executable, ROOT / "fixtures/bench/simulated_job.py", folder, nodes, seconds, *ending]
    counts = json.loads(subprocess.check_output(list(map(str, command))))
    reports, hosts, operations, entries = (
        sum(each[key] for each in counts) for key in ("reports", "hosts", "operations", "entries")
    )
    if (reports, hosts) != (1, nodes):
        sys.exit(f"bench: a job of {nodes:,} nodes gave {reports} reports, of {hosts:,} hosts")
    return operations / nodes, entries / nodes


def jobs() -> Iterator[Figure]:
    for work, before, after in (
        ("a run of 65 s against 10 s, on 100 nodes", job_traffic(100, 5), job_traffic(100, 60)),
        ("1,000 nodes against 100", job_traffic(100, 5), job_traffic(1000, 5)),
        ("the same with `MPI_Abort`", job_traffic(100, 5, "abort"), job_traffic(1000, 5, "abort")),
    ):
        for what, few, many in zip(("File operations", "Entries listed"), before, after, strict=True):
            measured = f"{many / few:.2f} times ({many:.0f} against {few:.0f})"
            yield Figure(f"{what} per node, {work}", measured, "at most 1.1", many <= 1.1 * few)
