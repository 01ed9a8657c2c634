import itertools
import json
from pathlib import Path

import pytest
from support import FIXTURES


@pytest.fixture(scope="session")
def runtime(build):
    """Builds the stand-in HIP runtime, and gives the flags that link a program with it."""

    def flags(*own_flags, soname="libamdhip64.so.6"):
        sources = sorted((FIXTURES / "hip" / "runtime").glob("*.c"))
        library = build(*sources, "-shared", "-fPIC", f"-Wl,-soname,{soname}", *own_flags, name=soname)
        return library, f"-Wl,-rpath,{Path(library).parent}"

    return flags


@pytest.fixture
def workload(build, runtime):
    """Builds a program of fixtures/hip/ against the stand-in."""
    return lambda name: build(f"hip/{name}.c", *runtime())


@pytest.fixture
def traced(record, record_unchanged, tmp_path):
    """Like ``record``. ``rocm=7`` sets HIP_STAND_IN_ROCM, and so on.

    The result also has the ledger's ``executed`` commands, and its count of ``events`` created.
    """
    numbers = itertools.count()

    def run(*command, unchanged=False, options=(), status=0, env=None, **settings):
        ledger = tmp_path / f"hip_ledger{next(numbers)}.jsonl"
        variables = {f"HIP_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        variables |= {"HIP_STAND_IN_LEDGER": str(ledger), **(env or {})}
        recorder = record_unchanged if unchanged else record
        done = recorder(*command, options=options, status=status, env=variables)
        pids = set(done.trace.calls["pid"])  # an untraced run writes to the ledger too
        lines = [each for each in map(json.loads, ledger.read_text().splitlines()) if each["pid"] in pids]
        done.executed = sorted((each for each in lines if each["record"] == "command"), key=_in_order)
        done.events = sum(each["record"] == "event" for each in lines)
        return done

    return run


def _in_order(command):
    return command["tid"], command["serial"]


@pytest.fixture
def case(traced, workload):
    """Traces one case of fixtures/hip/cases.c."""
    return lambda name, **keywords: traced(workload("cases"), name, **keywords)
