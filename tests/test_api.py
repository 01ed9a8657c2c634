import re
import subprocess
import sys

import pytest
from support import REPOSITORY

import thapi_py

TABLES = ["calls", "device", "traffic", "samples", "diagnostics"]


@pytest.fixture(scope="module")
def trace(upstream):
    return thapi_py.open(str(upstream("cl_basic") / "trace"))


@pytest.mark.parametrize("name", TABLES)
def test_columns_are_the_documented_ones(trace, name):
    manual = (REPOSITORY / "docs" / "tables.md").read_text()

    def documented(heading):
        section = re.search(rf"^### {heading}\n(.*?)(?=^#|\Z)", manual, re.MULTILINE | re.DOTALL)[1]
        return re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))

    origin = documented("Origin") if name in TABLES[:3] else []
    assert getattr(trace, name).columns == origin + documented(f"`{name}`")


def test_to_arrow(trace):
    assert trace.to_arrow("device").num_rows == 22
    with pytest.raises(thapi_py.ThapiError, match="choose from calls"):
        trace.to_arrow("kernels")


def test_open_refuses_a_folder_without_a_trace(tmp_path):
    with pytest.raises(thapi_py.ThapiError, match="holds no trace"):
        thapi_py.open(tmp_path)


def test_recording_does_not_import_polars():
    code = "import sys, thapi_py.cli.iprof, thapi_py.record.run; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
