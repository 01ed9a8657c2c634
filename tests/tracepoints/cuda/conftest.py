import importlib.metadata
import itertools
import json
import os
from pathlib import Path

import pytest
from support import FIXTURES


@pytest.fixture(scope="session")
def headers():
    """NVIDIA's own, from the nvidia-cuda-runtime package."""
    try:
        files = importlib.metadata.files("nvidia-cuda-runtime")
    except importlib.metadata.PackageNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nvidia-cuda-runtime is not installed")
    return next(Path(each.locate()).parent for each in files if each.name == "cuda.h")


@pytest.fixture(scope="session")
def driver(build, headers):
    sources = sorted((FIXTURES / "cuda" / "driver").glob("*.c"))
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic-functions", f"-isystem{headers}"]
    return Path(build(*sources, *flags, name="libcuda.so.1"))


@pytest.fixture
def workload(build, headers, driver):
    """Builds a program of fixtures/cuda/, linked with the stand-in unless there are other flags."""
    return lambda name, *flags: build(f"cuda/{name}.c", f"-isystem{headers}", *(flags or [driver]))


@pytest.fixture
def traced(record_unchanged, driver, tmp_path):
    """Like ``record_unchanged``. ``version=11080`` sets CUDA_STAND_IN_VERSION, and so on.

    The result also has the ledger's ``executed`` commands, and its count of ``events`` created.
    """
    ledgers = (tmp_path / f"cuda_ledger{number}.jsonl" for number in itertools.count())

    def run(*command, options=(), **settings):
        ledger = settings["ledger"] = next(ledgers)
        env = {f"CUDA_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        done = record_unchanged(*command, options=options, env=env | {"LD_LIBRARY_PATH": str(driver.parent)})
        (pid,) = set(done.trace.calls["pid"])
        lines = [each for each in map(json.loads, ledger.read_text().splitlines()) if each["pid"] == pid]
        done.executed = sorted((each for each in lines if each["kind"] != "event"), key=lambda c: c["tid"])
        done.events = len(lines) - len(done.executed)
        return done

    return run


@pytest.fixture
def case(traced, workload):
    """Traces one case of fixtures/cuda/cases.c."""
    return lambda name, **keywords: traced(workload("cases"), name, **keywords)
