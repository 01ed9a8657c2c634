"""Spawned processes. Debian's MPICH cannot spawn, so MPICH 5 ("standard") stands for it."""

import os
import subprocess
from pathlib import Path

import pytest
from support import INCLUDE, TIMEOUT, messages

LEVEL = 3
ODD = {"odd.name": "kept"}  # dash drops such a variable


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """The programs make a lock file in the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def spawner(compiled):
    def command(library):
        program = compiled(library, "spawn.c", INCLUDE)
        return [program, Path(program).parent]

    return command


@pytest.fixture
def on_ranks(launcher):
    """Open MPI 4 has no shared memory between two worlds."""
    over_tcp = ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    open_mpi = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", *over_tcp]
    starts = {"openmpi": open_mpi, "standard": launcher("standard")[:1]}
    return lambda library, count: [*starts[library], "-n", str(count)]


def by_rank(run, name):
    return dict(run.trace.calls.filter(name=name)["rank"].value_counts().iter_rows())


@pytest.mark.parametrize("library", ["openmpi", "standard"])
def test_spawned_processes_are_counted_and_see_nothing_of_it(library, spawner, on_ranks, record):
    command, prefix = spawner(library), on_ranks(library, 2)
    untraced = subprocess.check_output([*prefix, *command], env=os.environ | ODD, text=True, timeout=TIMEOUT)
    run = record(*command, prefix=prefix, env=ODD, options=["--by-rank"])
    assert sorted(run.output.splitlines()) == sorted(untraced.splitlines())
    assert run.output.count("odd.name kept") == 4
    assert messages(run.errors) == []
    assert by_rank(run, "MPI_Barrier") == {0: 2, 1: 2, None: 4}
    barriers = run.tally["host"][str(LEVEL)]["data"]["MPI_Barrier"]
    assert (barriers["call"], barriers["by_rank"]["ranks"]) == (8, 6)


def test_fortran(compiled, on_ranks, record):
    run = record(compiled("openmpi", "spawn.F90", "-DF08"), prefix=on_ranks("openmpi", 1))
    assert run.calls(LEVEL)["MPI_Barrier"] == 3


@pytest.mark.parametrize("ranks", [1, 2])
def test_workers_that_outlive_the_ranks_where_mpi_is_not_recorded(ranks, spawner, on_ranks, record):
    run = record(*spawner("standard"), "late", prefix=on_ranks("standard", ranks), options=["-b", "region"])
    assert run.trace.calls["name"].to_list() == ["work"] * 2
    assert run.trace.diagnostics.is_empty()


def test_under_a_traced_launcher_they_are_not_taken_for_its_ranks(spawner, on_ranks, record):
    run = record(*on_ranks("standard", 2), *spawner("standard"), "once")
    assert by_rank(run, "MPI_Barrier") == {0: 1, 1: 1, None: 2}
    assert messages(run.errors) == []


@pytest.mark.parametrize(
    ("ranks", "as_on_another_node"),
    [(2, 'rm -f "$THAPI_LTTNG_HOME"/spawn-*'), (1, 'sed -i s,/python,/absent, "$THAPI_LTTNG_HOME"/starter')],
    ids=["no recording", "no iprof"],
)
def test_those_that_cannot_be_traced_run_and_are_reported(
    ranks, as_on_another_node, spawner, on_ranks, record
):
    command = ["sh", "-c", f'{as_on_another_node}; exec "$@"', "sh", *spawner("standard"), "once"]
    run = record(*command, prefix=on_ranks("standard", ranks))
    assert run.output.count("worker [./program][once][$HOME'\"] in") == 2
    assert run.calls(LEVEL)["MPI_Barrier"] == ranks
    [said] = messages(run.errors)
    assert "2 spawned processes were not traced" in said
