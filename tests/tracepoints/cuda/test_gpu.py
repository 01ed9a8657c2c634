"""On a real NVIDIA GPU: `pytest -m gpu`."""

import importlib.util
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from support import FIXTURES, TIMEOUT, losses

from thapi_py.record.checks import cuda_devices

pytestmark = pytest.mark.gpu
PROGRAMS = FIXTURES / "cuda" / "gpu"


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if not cuda_devices():
        pytest.skip("no NVIDIA GPU with a working driver")


def assert_timed_like_cudas_events(run, prefix, count):
    rows = run.trace.device.filter(pl.col("name").str.starts_with(prefix))
    milliseconds = float(re.search(r"milliseconds: (\S+)", run.errors)[1])
    assert rows.height == count
    assert rows["duration"].sum() / 1e6 == pytest.approx(milliseconds, rel=0.1)
    assert losses(run) == {}


@pytest.mark.parametrize("flag", ["--cudart=static", "--default-stream=per-thread"])
def test_an_nvcc_program(record_unchanged, tmp_path, flag):
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc in PATH")
    command = ["nvcc", "-O2", "-arch=native", flag, "-o", tmp_path / "spin", PROGRAMS / "spin.cu"]
    subprocess.run(command, check=True, timeout=TIMEOUT)
    run = record_unchanged(str(tmp_path / "spin"))
    assert_timed_like_cudas_events(run, "spin", 20)
    assert set(run.trace.device.filter(name="spin")["geometry"]) == {"{64,1,1}, {256,1,1}"}
    assert sorted(run.trace.traffic["source", "destination", "bytes"].rows()) == [
        ("device", "pageable", 64 * 256 * 4),
        ("pageable", "device", 64 * 256 * 4),
    ]


def test_pytorch_with_graphs(record_unchanged):
    probe = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if not importlib.util.find_spec("torch") or subprocess.run(probe, timeout=TIMEOUT).returncode:
        pytest.skip("no PyTorch with CUDA")
    run = record_unchanged(sys.executable, str(PROGRAMS / "graphs.py"))
    assert_timed_like_cudas_events(run, "cuGraphLaunch", 10)
    assert any("elementwise" in name for name in run.commands())
