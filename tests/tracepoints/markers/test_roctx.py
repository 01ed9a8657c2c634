import sys

import pytest


@pytest.fixture
def library(build):
    return lambda name, *flags: build("markers/roctx_library.c", "-shared", "-fPIC", *flags, name=name)


@pytest.mark.parametrize(
    ("options", "outside"), [([], {"early": 1, "(unnamed)": 1}), (["--start-paused"], {})]
)
def test_a_linked_program(record_unchanged, build, library, options, outside):
    run = record_unchanged(build("markers/roctx.c", library("librocprofiler-sdk-roctx.so")), options=options)
    assert run.calls(5) == {"outer": 1, "inner": 1, "range": 1} | outside
    assert run.trace.calls.filter(name="inner").select("backend", "region").rows() == [("roctx", "outer")]


@pytest.mark.quick
def test_two_opened_libraries_with_equal_ids(record_unchanged, library):
    script = """
import ctypes, sys
print(hasattr(ctypes.CDLL(None), "roctxMarkA"))
old, new = map(ctypes.CDLL, sys.argv[1:])
print(hasattr(old, "roctxProfilerPause"), hasattr(new, "roctxProfilerPause"))
first, second = old.roctxRangeStartA(b"old"), new.roctxRangeStartA(b"new")
old.roctxRangeStop(first)
print(first, second)
"""
    libraries = library("libroctx64.so", "-DOLD"), library("librocprofiler-sdk-roctx.so")
    run = record_unchanged(sys.executable, "-c", script, *libraries)
    assert {"False", "False True", "1 1"} <= set(run.output.splitlines())
    ended = {name: time is not None for name, time in run.trace.calls.select("name", "duration").rows()}
    assert ended == {"old": True, "new": False}
