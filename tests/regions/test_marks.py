"""Untraced, and in other Pythons. tests/tracepoints/runtime/test_regions.py has the rest."""

import pkgutil
import subprocess
import sys

import pytest
from support import REPOSITORY, THAPI

import thapi_py


@pytest.mark.quick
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


SCRIPT = """
import sys, thapi_py

@thapi_py.region("step", flops=7)
def step(): pass

with thapi_py.region("solve"):
    step()
    thapi_py.stop()
    step()
    thapi_py.start()
    step()
print(sys.version_info[:2] >= (3, 11), hasattr(thapi_py, "open"))
"""


@pytest.fixture(params=["this", "3.6", "3.8", "3.14"])
def foreign_python(request, monkeypatch):
    """A Python that has nothing of ours but `thapi python-dir`."""
    monkeypatch.setenv("PYTHONPATH", subprocess.check_output([THAPI, "python-dir"], text=True).strip())
    if request.param == "this":
        return [sys.executable, "-S", "-P"]
    python = REPOSITORY / ".venv" / "pythons" / request.param / "bin" / "python"
    if not python.exists():
        pytest.skip(f"no Python {request.param}; scripts/setup --dev installs it if micromamba is there")
    return [str(python)]


def test_regions_in_another_python(foreign_python, record, tmp_path, capfd):
    (tmp_path / "app.py").write_text(SCRIPT)
    command = [*foreign_python, str(tmp_path / "app.py")]
    assert subprocess.check_output(command, text=True) in ("True True\n", "False False\n")
    assert record(*command).calls(level=5) == {"solve": 1, "step": 2}
    measured = {each.name: each.calls for each in thapi_py.counters.cpu.measure(command).kernels}
    if "/3.6/" in command[0]:
        assert "needs Python 3.8" in capfd.readouterr().err
    else:
        assert measured == {"solve": 1, "step": 3}


def test_the_folder_hides_nothing_else():
    folder = subprocess.check_output([THAPI, "python-dir"], text=True).strip()
    assert [each.name for each in pkgutil.iter_modules([folder])] == ["thapi_py"]
