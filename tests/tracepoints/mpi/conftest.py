import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

STANDARD = Path(sys.prefix) / "mpi-abi"  # scripts/setup --dev puts PyPI's MPICH 5 there


@dataclass(frozen=True)
class Library:
    cc: tuple
    fortran: str | None
    launcher: tuple


LIBRARIES = {
    "mpich": Library(("mpicc.mpich",), "mpifort.mpich", ("mpiexec.mpich",)),
    "openmpi": Library(
        ("mpicc.openmpi",),
        "mpifort.openmpi",
        (
            *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"),
            *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "osc", "sm"),
            *("--mca", "btl_vader_single_copy_mechanism", "none"),
        ),
    ),
    "standard": Library((STANDARD / "bin" / "mpicc_abi",), None, (STANDARD / "bin" / "mpiexec",)),
}


@pytest.fixture
def compiled(build):
    """Builds a source of fixtures/mpi/ for one of the libraries."""

    def compile_(library, source, *flags, name="program"):
        found = LIBRARIES[library]
        is_c = source.endswith(".c")
        compiler = [*found.cc, "-Wall", "-Wextra", "-Werror"] if is_c else [found.fortran, "-w"]
        return build(f"mpi/{source}", *flags, name=name, compiler=compiler)

    return compile_


@pytest.fixture
def job(record):
    """Records MPI alone, on four ranks, and requires that iprof has nothing to remark on.

    With ``per_rank``, those are the launcher's further options, and it starts iprof.
    """

    def run(library, *command, mode="default", env=None, per_rank=None):
        launcher, options = [*LIBRARIES[library].launcher, "-n", "4"], ["-b", "mpi", "-m", mode]
        if per_rank is None:
            done = record(*launcher, *command, options=options, env=env)
        else:
            done = record(*command, options=options, env=env, prefix=[*launcher, *per_rank])
        assert done.trace.diagnostics.rows() == []
        return done

    return run


@pytest.fixture
def launcher():
    return lambda library: [*LIBRARIES[library].launcher, "-n", "4"]
