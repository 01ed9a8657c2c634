"""Every call of mpi4py, against the count of a PMPI tool in a run without iprof."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mpi4py
import pytest
from support import FIXTURES, TIMEOUT


@pytest.mark.heavy
def test_every_call_is_counted_and_the_results_are_the_same(job, launcher, build, tmp_path):
    (module,) = Path(mpi4py.__file__).parent.glob("MPI.openmpi.*.so")
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", module], text=True)
    needed = [name for kind, name in map(str.split, symbols.splitlines()) if kind == "U"]
    functions = " ".join(f"X({name})" for name in needed if name.startswith("MPI_") and not name.isupper())
    counter = build("clients/mpi_counter.c", "-O0", "-shared", "-fPIC", f"-DFUNCTIONS={functions}")
    command, log = [sys.executable, FIXTURES / "clients" / "objects.py"], tmp_path / "log"
    settings = {"MPI4PY_MPIABI": "openmpi", "COUNTER_LOG": str(log)}
    plain = subprocess.check_output(
        [*launcher("openmpi"), "-x", f"LD_PRELOAD={counter}:libmpi.so.40", *command],
        text=True,
        timeout=TIMEOUT,
        env=os.environ | settings,
    )
    run = job("openmpi", *command, mode="full", env=settings)
    assert run.output == plain == f"{[(total, [0, 1, 2, 3]) for total in (14, 6, 14, 6)]}\n"
    assert run.calls(3) == Counter(log.read_text().split())
