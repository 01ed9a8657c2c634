import itertools
import os
import subprocess
from types import SimpleNamespace

import pytest
from support import REPOSITORY, TIMEOUT
from support.ze.ground_truth import GroundTruth


@pytest.fixture
def workload(build):
    """Builds a program of fixtures/ze/ against the system's loader."""
    return lambda name: build(f"ze/{name}.c", "-lze_loader")


@pytest.fixture
def stand_in(ze_driver, tmp_path):
    """An environment with a new ground truth. ``bits=8`` sets ZE_STAND_IN_BITS, and so on."""
    numbers = itertools.count()

    def environment(**settings):
        ground_truth = tmp_path / f"ground_truth{next(numbers)}.jsonl"
        settings = {"ground_truth": ground_truth, "jitter": 100, **settings}
        variables = {f"ZE_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        return {"ZE_ENABLE_ALT_DRIVERS": ze_driver, **variables}, ground_truth

    return environment


@pytest.fixture
def untraced(stand_in):
    """Runs a command on the stand-in, without iprof."""

    def run(*command, env=None, **settings):
        variables, ground_truth = stand_in(**settings)
        variables = os.environ | variables | (env or {})
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=variables)
        return SimpleNamespace(
            status=done.returncode,
            output=done.stdout,
            errors=done.stderr,
            ground_truth=GroundTruth(ground_truth, traced=False),
        )

    return run


@pytest.fixture
def traced(record, stand_in):
    """Like ``record``, on the stand-in. The result also has its ``ground_truth``."""

    def run(*command, options=(), status=0, env=None, **settings):
        variables, ground_truth = stand_in(**settings)
        done = record(*command, options=options, status=status, env=variables | (env or {}))
        assert "stand-in Level Zero driver" not in done.errors
        done.ground_truth = GroundTruth(ground_truth)
        # A program's own polls can stall too, but none here asks for timestamps that are not ready.
        assert "zeEventQueryKernelTimestamp" not in done.ground_truth.stalls
        return done

    return run


@pytest.fixture
def sycl():
    """What scripts/setup-sycl installs: a ``python`` with dpctl, and the ``env`` for a recent loader."""
    folder = REPOSITORY / ".venv" / "sycl"
    if not (folder / "installed").exists():
        pytest.skip("needs Intel's SYCL runtime: run scripts/setup-sycl")
    libraries = [str(folder / "loader" / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return SimpleNamespace(python=folder / "bin" / "python", env={"LD_LIBRARY_PATH": ":".join(libraries)})


@pytest.fixture
def script(workload, tmp_path):
    """The command that plays these lines; see fixtures/ze/play.c. A semicolon also ends a line."""
    numbers = itertools.count()

    def command(*parts):
        path = tmp_path / f"script{next(numbers)}"
        path.write_text("\n".join(parts).replace(";", "\n") + "\n")
        return workload("play"), path

    return command
