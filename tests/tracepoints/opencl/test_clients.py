"""Other people's OpenCL programs, against what an OpenCL layer counts in a run without iprof."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import FIXTURES, THREADLESS, messages

CLIENTS = FIXTURES / "clients"
COMPILING = 1200  # seconds: a first run builds the client's kernels


def dispatch_table():
    header = Path("/usr/include/CL/cl_icd.h").read_text()
    body = re.search(r"struct _cl_icd_dispatch \{(.*?)\}", header, re.DOTALL)[1]
    return re.findall(r"(cl\w+);", body)


@pytest.fixture
def witnessed(build, tmp_path):
    """Runs a command without iprof. Gives its output, and the calls, kernels and bytes that the layer saw."""

    def run(*command, env):
        log = tmp_path / "layer.log"
        log.write_text("")
        layer = {"OPENCL_LAYERS": build("clients/layer.c", "-shared", "-fPIC"), "LAYER_LOG": str(log)}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=COMPILING, env=os.environ | env | layer
        )
        assert done.returncode == 0, done.stderr
        names, seen = dispatch_table(), {"calls": Counter(), "kernels": Counter(), "bytes": Counter()}
        for kind, _, value in map(str.split, log.read_text().splitlines()):
            if kind == "call":
                seen["calls"][names[int(value)]] += 1
            elif kind == "kernel":
                seen["kernels"][value] += 1
            else:
                seen["bytes"][f"clEnqueue{kind.title()}Buffer"] += int(value)
        assert seen["kernels"]
        return SimpleNamespace(output=done.stdout, **seen)

    return run


def demangled(name):
    """SYCL names a kernel by the symbol of its type's name."""
    return subprocess.check_output(["c++filt", name], text=True).strip().removeprefix("typeinfo name for ")


def assert_agreement(run, seen):
    assert run.output == seen.output
    # hashcat also probes for HIP, which a layer does not see.
    assert {name: n for name, n in run.calls().items() if not name.startswith("hip")} == seen.calls
    kernels = {name: n for name, n in run.commands().items() if not name.startswith("clEnqueue")}
    assert kernels == {demangled(name): n for name, n in seen.kernels.items()}
    assert run.traffic().items() >= seen.bytes.items()
    assert messages(run.errors) == []


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.heavy)])
def test_multiprocessing(witnessed, record, method):
    command = sys.executable, CLIENTS / "pool.py", method
    # PoCL's threads would not survive the fork. pyopencl's cache would make the two runs differ.
    env = THREADLESS | {"PYOPENCL_NO_CACHE": "1"}
    seen = witnessed(*command, env=env)
    run = record(*command, env=env, options=["-m", "full"])
    assert run.output == f"{[100 * n * 2**n for n in (1, 2, 3, 4)]}\n"
    assert run.commands() == {"twice": 10, "clEnqueueReadBuffer": 4}
    assert_agreement(run, seen)


@pytest.mark.heavy
@pytest.mark.parametrize("routine", ["xaxpy", "xdot"])
def test_clblast(witnessed, record, routine):
    command = f"clblast_test_{routine}", "-q"
    if not shutil.which(command[0]):
        pytest.skip("needs CLBlast: apt-get install clblast-tests")
    seen = witnessed(*command, env={})
    assert_agreement(record(*command, options=["-m", "full"]), seen)


@pytest.mark.heavy
def test_hashcat(witnessed, record, request):
    if not shutil.which("hashcat"):
        pytest.skip("needs hashcat: apt-get install hashcat")
    digest = hashlib.md5(b"gpu").hexdigest()
    quiet = ["--quiet", "--force", "--potfile-disable", "--restore-disable", "--logfile-disable"]
    untuned = ["-n", "8", "-u", "8", "-T", "1"]  # tuning would launch as many kernels as the clock suggests
    command = "hashcat", "-m0", "-a3", "-O", *quiet, *untuned, digest, "?l?l?l"
    env = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME"), str(request.config.cache.mkdir("hashcat")))
    witnessed(*command, env=env)  # fills the cache of kernels, after which the calls are the same each time
    seen = witnessed(*command, env=env)
    assert seen.output.endswith(f"{digest}:gpu\n")
    assert_agreement(record(*command, env=env, options=["-m", "full"]), seen)


@pytest.mark.heavy
def test_dpnp(witnessed, record, tmp_path):
    venv = Path(os.environ.get("THAPI_TEST_DPNP", sys.prefix))
    driver = venv / "lib" / "libintelocl.so"
    if not driver.exists():
        pytest.skip(
            "needs dpnp (2.9 GB): python3 -m venv DIR; DIR/bin/pip install dpctl dpnp intel-opencl-rt; "
            "export THAPI_TEST_DPNP=DIR"
        )
    command = venv / "bin" / "python", CLIENTS / "arrays.py"
    env = {"OCL_ICD_FILENAMES": str(driver)}
    log = tmp_path / "runtime.log"
    logging = {"UR_ENABLE_LAYERS": "UR_LAYER_TRACING", "UR_LOG_TRACING": f"level:info;output:file,{log}"}
    seen = witnessed(*command, env=env)
    assert seen.output == f"{32 * sum(range(1000))} {32 * 999} {64.0**3}\n"
    run = record(*command, env=env | logging, options=["-m", "full"])

    def logged(function):
        return re.findall(rf"<--- {function}\w*\((.*)-> UR_RESULT", log.read_text())

    # The runtime polls, more or less often from run to run, so this count is from its log of the traced run.
    seen.calls["clGetEventInfo"] = len(logged("urEventGetInfo"))
    # So are those of the extension functions, which go round the layer.
    seen.calls.update(
        clDeviceMemAllocINTEL=len(logged("urUSMDeviceAlloc")),
        clHostMemAllocINTEL=len(logged("urUSMHostAlloc")),
        clMemBlockingFreeINTEL=len(logged("urUSMFree")),
        clSetKernelArgMemPointerINTEL="".join(logged("urEnqueueKernelLaunch")).count("ARG_TYPE_POINTER"),
        # Before a copy, the runtime asks about both of its ends.
        clGetMemAllocInfoINTEL=len(logged("urUSMGetMemAllocInfo")) + 2 * len(logged("urEnqueueUSMMemcpy")),
    )
    for ours, theirs in {"clEnqueueMemcpyINTEL": "Memcpy", "clEnqueueMemFillINTEL": "Fill"}.items():
        sizes = [int(re.search(r"\.size = (\d+)", each)[1]) for each in logged(f"urEnqueueUSM{theirs}")]
        seen.calls[ours] = len(sizes)
        assert run.commands()[ours] == len(sizes)
        assert run.traffic()[ours] == sum(sizes)
    assert_agreement(run, seen)
