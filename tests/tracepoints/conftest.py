import os
import subprocess

import pytest
from support import TIMEOUT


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
