"""The checks of ``thapi doctor``: looks for the tools and libraries that recording and replay need."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from thapi_py.base import children, cleanup, installation, limits
from thapi_py.base.errors import ThapiError
from thapi_py.record import profiling_libraries
from thapi_py.record.environment import library_folder
from thapi_py.record.lttng import tools as lttng_tools
from thapi_py.record.stacks import client as stacks
from thapi_py.registry import BACKENDS

_OWN_COPY = "a program that brings its own copy uses that"
_STARTING_SDK = ("ROCP_TOOL_LIBRARIES", "ROCPROFILER_REGISTER_LIBRARY", "ROCPROFILER_REGISTER_FORCE_LOAD")

_NO_WAIT = {"LTTNG_UST_REGISTER_TIMEOUT": "0", "THAPI_LTTNG_UST_REGISTER_TIMEOUT": "0"}
_SECONDS = 60
_GRACE_SECONDS = 3  # for the trial recording to clean up

# Libraries are loaded in a subprocess, since loading LTTng's would register this process with a daemon.
_LOAD = """
import ctypes, os, sys
for library in reversed(sys.argv[1:]):
    ctypes.CDLL(library)
stem = os.path.basename(sys.argv[1]).partition(".so")[0] + ".so"
print(next((line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if stem in line), sys.argv[1]))
"""

_COUNT_PLATFORMS = """
import ctypes
count = ctypes.c_uint()
ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count))
assert count.value
print(f"{count.value} installed")
"""

_COUNT_ZE_DRIVERS = """
import ctypes
loader, count = ctypes.CDLL("libze_loader.so.1"), ctypes.c_uint32()
assert loader.zeInit(0) == 0 == loader.zeDriverGet(ctypes.byref(count), None) < count.value
print(f"{count.value} installed")
"""

_COUNT_HIP_DEVICES = """
import ctypes, sys
count = ctypes.c_int()
ctypes.CDLL(sys.argv[1]).hipGetDeviceCount(ctypes.byref(count))
assert count.value > 0
print(f"{count.value} visible")
"""

_COUNT_CUDA_DEVICES = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0 < count.value
print(f"{count.value} visible")
"""

_CUDA_MAJOR = """
import ctypes
driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert driver.cuInit(0) == driver.cuDriverGetVersion(ctypes.byref(version)) == 0
print(version.value // 1000)
"""

_START_CUPTI = """
import ctypes, os, sys
CONCURRENT_KERNEL = 10
ctypes.CDLL("libcuda.so.1").cuInit(0)
print(ctypes.CDLL(sys.argv[1]).cuptiActivityEnable(CONCURRENT_KERNEL), flush=True)
os._exit(0)
"""

_FIND_DEPENDENCY = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
print(next(line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if sys.argv[2] in line))
"""

_LOAD_SDK = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1])
ctypes.CDLL(sys.argv[2]).rocprofiler_set_api_table
os._exit(0)
"""


@dataclass(frozen=True)
class Finding:
    name: str
    found: bool
    detail: str  # where it was found, or else how to get it
    is_optional: bool = False


def components() -> list[Finding]:
    findings = [
        _tool("lttng"),
        _tool("lttng-sessiond"),
        _lttng_ust(),
        _tracers(),
        _reader(),
    ]
    return [*findings, _trial_recording()]


def runtimes() -> list[Finding]:
    opencl, ze, cuda = (_python(_LOAD, f"lib{name}.so.1") for name in ("OpenCL", "ze_loader", "cuda"))
    return [
        _finding("OpenCL loader", opencl, "install ocl-icd-libopencl1"),
        _driver(
            "OpenCL platforms",
            opencl,
            _python(_COUNT_PLATFORMS),
            "install your GPU's OpenCL driver, or pocl-opencl-icd for the CPU",
        ),
        _finding("Level Zero loader", ze, "install libze1"),
        _driver(
            "Level Zero drivers",
            ze,
            _python(_COUNT_ZE_DRIVERS),
            "needs an Intel GPU, Intel's compute runtime, and access to /dev/dri",
        ),
        _finding("CUDA driver", cuda, "install NVIDIA's driver"),
        _driver("CUDA devices", cuda, cuda_devices(), "needs an NVIDIA GPU, and access to /dev/nvidia*"),
        _cuda_timer(),
        *_hip(),
        _openmp(),
        _stacks(),
    ]


def cuda_devices() -> str | None:
    return _python(_COUNT_CUDA_DEVICES)


def _openmp() -> Finding:
    names = ("libomp.so.5", "libiomp5.so", "libgomp.so.1")
    library = next(filter(None, (_python(_LOAD, name) for name in names)), None)
    cure = "install libomp-19-dev or libgomp1, or load a compiler's module"
    return _finding("OpenMP runtime", library, cure)


def _hip() -> list[Finding]:
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    names = [*(f"libamdhip64.so.{major}" for major in (7, 6, 5)), str(rocm / "lib" / "libamdhip64.so")]
    library = next(filter(None, (_python(_LOAD, name) for name in names)), None)
    return [
        _finding("HIP runtime", library, "install ROCm 5, 6 or 7, or libamdhip64-dev"),
        _driver(
            "HIP devices",
            library,
            library and _python(_COUNT_HIP_DEVICES, library),
            "needs an AMD GPU, the amdgpu driver, and access to /dev/kfd",
        ),
        _hip_timer(library),
    ]


def _cuda_timer() -> Finding:
    """Looks for CUPTI as the tracer does, except in the places that depend on the program."""
    name, cure = "CUDA timer", profiling_libraries.CURES["cuda"]
    driver = _python(_CUDA_MAJOR)
    if chosen := os.environ.get("THAPI_CUPTI"):
        if not _python(_LOAD, chosen):
            return Finding(name, False, f"events, because THAPI_CUPTI ({chosen}) does not load; correct it")
        library, remark = chosen, "as THAPI_CUPTI says"
    else:
        # A libcupti needs a driver of its own major version, or a later one.
        paths = profiling_libraries.cupti_paths(os.environ)
        candidates = [each for each in paths if not driver or int(each[-2:]) <= int(driver)]
        library, remark = next(filter(None, (_python(_LOAD, each) for each in candidates)), ""), _OWN_COPY
        if not library:
            suited = f" for CUDA {driver}" if driver else ""
            return Finding(name, False, f"events, because libcupti{suited} was not found; {cure}; {remark}")
    if driver and (status := _python(_START_CUPTI, library)) != "0":
        how = f"gives error {status}" if status else "crashes"
        cure = _under_limits(cure)
        return Finding(name, False, f"events, because {library} {how} with this driver; {cure}; {remark}")
    return Finding(name, True, f"activity, from {library}; {remark}")


def _hip_timer(runtime: str | None) -> Finding:
    """Chooses the HIP timer as the tracer does, except for the checks that depend on the program."""
    name, cure = "HIP timer", f"{profiling_libraries.CURES['hip']}; {_OWN_COPY}"

    def events(reason: str, cure: str) -> Finding:
        return Finding(name, False, f"events, because {reason}; {cure}")

    if not runtime:
        return events("there is no HIP runtime", cure)
    if not (register := _python(_FIND_DEPENDENCY, runtime, "librocprofiler-register.so")):
        return events(f"{runtime} does not load librocprofiler-register", cure)
    direct = os.environ.get("AMD_DIRECT_DISPATCH", "true")
    if direct != "true" and not re.match(r"\s*[+-]?0*[1-9]", direct):
        return events("AMD_DIRECT_DISPATCH is off", "unset it")
    if os.environ.get("HSA_TOOLS_LIB") and not any(map(os.environ.get, _STARTING_SDK)):
        return events("rocprofiler-sdk would disturb the tool in HSA_TOOLS_LIB", "unset it")
    beside = map(Path(register).with_name, profiling_libraries.SDK_NAMES)
    if not (library := next(filter(Path.exists, beside), None)):
        return events(f"librocprofiler-sdk.so was not found beside {register}", cure)
    if _python(_LOAD_SDK, runtime, str(library)) is None:
        return events(f"{library} does not load", cure)
    return Finding(name, True, f"activity, from {library}; {_OWN_COPY}")


def _finding(name: str, where: str | None, cure: str) -> Finding:
    return Finding(name, where is not None, where or cure)


def _driver(name: str, loader: str | None, count: str | None, cure: str) -> Finding:
    """A loader passes in silence over a driver that a limit keeps from starting."""
    return _finding(name, count, _under_limits(cure) if loader else cure)


def _under_limits(cure: str) -> str:
    suspicion = limits.suspicion()
    return f"{suspicion}. If that does not help: {cure}" if suspicion else cure


def _output(*command: str) -> str | None:
    try:
        done = children.output_of(command, _SECONDS, _NO_WAIT)
    except subprocess.TimeoutExpired:
        return None
    except OSError as error:
        if limits.shortage_behind(error):
            raise
        return None
    if done.returncode:
        limits.raise_if_short(done.stderr)  # or what is installed would be called missing
        return None
    return done.stdout.strip()


def _python(code: str, *arguments: str) -> str | None:
    return _output(sys.executable, "-P", "-c", code, *arguments)


def _tool(name: str) -> Finding:
    path = lttng_tools.find(name)
    said = _output(path or name, "--version") or ""
    version = re.search(r"\d+\.\d+(\.\d+)?", said.removeprefix(path or name))  # which may have a number too
    cure = f"{path} does not run; load its module, or reinstall it" if path else "install lttng-tools"
    return _finding(name, f"{path} {version[0]}" if version else None, cure)


def _lttng_ust() -> Finding:
    """Finds the liblttng-ust that the tracers load, which may be outside the loader's search path."""
    first = []
    with contextlib.suppress(ThapiError):
        first.append(str(library_folder() / "libthapi_lttng.so"))
    name = "liblttng-ust-thapi.so.1" if lttng_tools.bundled() else "liblttng-ust.so.1"
    where = _python(_LOAD, name, *first)
    return _finding("liblttng-ust", where, "install liblttng-ust-dev, 2.13 or later")


def _tracers() -> Finding:
    try:
        folder = library_folder()
    except ThapiError as error:
        return Finding("tracers", False, str(error))
    return Finding("tracers", True, f"{', '.join(each.name for each in BACKENDS if each.api)} in {folder}")


def _reader() -> Finding:
    where = _python("import thapi_py.reader._babeltrace as reader; print(reader.__file__)")
    cure = "install libbabeltrace2-dev, then install thapi-py from source"
    if lttng_tools.bundled():
        cure = f"the wheel reads its own and upstream's traces without it; for others, {cure}"
    return Finding("babeltrace2 reader", bool(where), where or cure, is_optional=bool(lttng_tools.bundled()))


def _stacks() -> Finding:
    lack = stacks.what_is_missing()
    return Finding("stacks and CPU samples", not lack, lack or "with libunwind and drgn")


def _trial_recording() -> Finding:
    """Records in a subprocess, since a recording takes our signals and passes them to its program."""
    name = "private LTTng session"
    with cleanup.temporary_folder("thapi-doctor-") as folder:
        command = [*installation.IPROF, "--no-analysis", f"--trace-output={folder / 'trace'}"]
        try:
            done = children.output_of([*command, sys.executable, "-c", ""], _SECONDS, grace=_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return Finding(name, False, f"a trial did not end in {_SECONDS} s; try `iprof --debug 0 true`")
    if not done.returncode:
        return Finding(name, True, "starts and stops")
    return Finding(name, False, done.stderr.strip().rpartition("\n")[2].removeprefix("iprof: "))
