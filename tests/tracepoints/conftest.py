import os
import subprocess

import pytest
from support import TIMEOUT, rocm_stand_in


@pytest.fixture(scope="session")
def rocm_folder(build, shared_folder):
    """A folder with the stand-ins for ROCm's libraries, and for the SDK of that major version or None."""
    return lambda sdk: shared_folder.once(
        ["rocm", sdk], lambda folder: rocm_stand_in.install(build, folder, sdk)
    )


@pytest.fixture
def workload(build):
    """Builds a program of fixtures/opencl/ against the system's ICD loader."""
    return lambda name, *flags: build(f"opencl/{name}.c", "-lOpenCL", *flags)


@pytest.fixture
def record_unchanged(record):
    """Like ``record``, and requires the same output as from a run without iprof."""

    def run(*command, env=None, **keywords):
        plain = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT, env=os.environ | (env or {})
        )
        assert plain.returncode == 0 and plain.stdout, plain.stderr
        traced = record(*command, env=env, **keywords)
        assert traced.output == plain.stdout
        return traced

    return run
