import itertools
import json
from pathlib import Path

import pytest
from support import FIXTURES
from support.rocm_stand_in import HSA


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
def traced(record, record_unchanged, rocm_folder, tmp_path):
    """Like ``record``. ``rocm=7`` sets HIP_STAND_IN_ROCM, and so on. ``sdk`` runs it on HSA, with that
    major version of rocprofiler-sdk.

    The result also has the ground truth's ``executed`` commands, its ``packets``, its ``work`` (commands
    and nodes by pid and serial), its count of ``events`` created, and their ``event_flags``.
    """
    numbers = itertools.count()

    def run(*command, unchanged=False, options=(), status=0, env=None, sdk=None, **settings):
        if sdk is not None:
            settings["hsa"] = rocm_folder(sdk) / HSA
        ground_truth = tmp_path / f"hip_ground_truth{next(numbers)}.jsonl"
        variables = {f"HIP_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        variables |= {"HIP_STAND_IN_GROUND_TRUTH": str(ground_truth), **(env or {})}
        recorder = record_unchanged if unchanged else record
        done = recorder(*command, options=options, status=status, env=variables)
        pids = set(done.trace.calls["pid"])  # an untraced run writes to the ground truth too
        lines = [
            each for each in map(json.loads, ground_truth.read_text().splitlines()) if each["pid"] in pids
        ]
        events = [each["flags"] for each in lines if each["record"] == "event"]
        done.events, done.event_flags = len(events), set(events)
        lines = sorted((each for each in lines if each["record"] != "event"), key=_in_order)
        done.executed = [each for each in lines if each["record"] == "command"]
        done.packets = [each for each in lines if each["record"] == "packet"]
        done.work = {(each["pid"], each["serial"]): each for each in lines if each["record"] != "packet"}
        return done

    return run


def _in_order(command):
    return command["tid"], command["serial"]


@pytest.fixture
def case(traced, workload):
    """Traces one case of fixtures/hip/cases.c."""
    return lambda name, **keywords: traced(workload("cases"), name, **keywords)
