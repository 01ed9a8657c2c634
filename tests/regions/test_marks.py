"""Without iprof. tests/tracepoints/runtime/test_regions.py has what they record."""

import subprocess
import sys

import pytest

import thapi_py

pytestmark = pytest.mark.quick


def test_untraced_they_do_nothing_and_import_little():
    code = """
import sys, thapi_py
thapi_py.start()
with thapi_py.region("a"):
    thapi_py.stop()
print([name for name in ("polars", "pyarrow", "rich", "numpy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    with pytest.raises(TypeError, match="needs a name"):
        thapi_py.region(print)
