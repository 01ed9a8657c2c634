import re
import subprocess
import sys

import pytest
from support import REPOSITORY

import thapi_py

pytestmark = pytest.mark.quick

TABLES = ["calls", "device", "traffic", "samples", "cpu_samples", "stacks", "diagnostics"]


@pytest.fixture(scope="module")
def trace(upstream):
    return thapi_py.open(str(upstream("cl_basic") / "trace"))


@pytest.mark.parametrize("name", TABLES)
def test_columns_are_the_documented_ones(trace, name):
    manual = (REPOSITORY / "docs" / "reference" / "tables.md").read_text()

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


@pytest.mark.parametrize(
    "code",
    [
        "import thapi_py; [getattr(thapi_py, name) for name in PUBLIC]",
        "import thapi_py; assert set(PUBLIC) <= set(dir(thapi_py))",
        "from thapi_py import *; [globals()[name] for name in PUBLIC]",
        "from thapi_py.counters import Results, Unfinished, profile; assert callable(profile)",
        "import thapi_py; assert callable(thapi_py.counters.cpu.measure)",
        "import thapi_py.counters.cpu; assert callable(thapi_py.counters.cpu.measure)",
        "from thapi_py.counters import cpu; assert callable(cpu.measure)",
        "from thapi_py.cli.iprof import main; assert callable(main)",
        "from thapi_py.cli.thapi import main; assert callable(main)",
    ],
)
def test_public_paths_in_a_new_interpreter(code):
    names = "open Trace diff Diff region start stop Sampler ThapiError __version__ counters"
    done = subprocess.run([sys.executable, "-c", f"PUBLIC = {names.split()}; {code}"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
