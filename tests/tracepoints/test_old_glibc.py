"""The wheel is for glibc 2.28, so no C of ours may call a function that came later."""

import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY

import thapi_py

GLIBC = REPOSITORY / ".venv/glibc-2.28/x86_64-conda-linux-gnu/sysroot"


def symbols(option, *files):
    listed = subprocess.check_output(["nm", "--portability", *option, *files], text=True)
    return {line.split()[0] for line in listed.splitlines() if not line.endswith(":") and " w" not in line}


@pytest.mark.quick
def test_every_function_of_libc_that_we_call_is_in_2_28():
    if not GLIBC.exists():
        pytest.skip("scripts/setup --dev installs glibc 2.28 only where there is micromamba")
    offered = symbols(["--dynamic", "--defined-only"], *GLIBC.glob("lib64/*-2.28.so"))
    offered |= symbols(["--defined-only"], GLIBC / "usr/lib64/libc_nonshared.a")
    offered = {name.partition("@")[0] for name in offered}
    assert "pthread_mutex_timedlock" in offered and "pthread_mutex_clocklock" not in offered

    ours = [file for folder in thapi_py.__path__ for file in Path(folder).rglob("*.so")]
    called = symbols(["--dynamic", "--undefined-only"], *ours)
    # Newer headers give some old functions another symbol, such as __isoc23_strtol.
    names = {name.partition("@")[0].removeprefix("__isoc23_") for name in called if "@GLIBC_" in name}
    assert "pthread_rwlock_timedrdlock" in names
    assert names - offered == set()
