"""Chooses the site of a stack: its innermost frame of the user's own code, or of what is nearest that."""

from __future__ import annotations

import functools
import itertools
import re
from enum import IntEnum

from thapi_py.ingest.frames import Frame


class Origin(IntEnum):
    """Whose code a frame is. The site is the innermost frame of the highest."""

    RUNTIME = 0  # of a language or a traced API, or a binding such as opencl.hpp or pyopencl: never a site
    INSTALLED = 1  # any other library or program that the user has not built
    UNNAMED = 2  # Python's <string>, which is `python -c` or anybody's exec
    OWN = 3


_RUNTIME_LIBRARIES = (
    r"c|m|dl|rt|pthread|stdc\+\+|c\+\+|gcc_s|gfortran|ffi|[atl]san|ubsan|lttng-ust|gomp|i?omp5?|omptarget|hwloc"
    r"|OpenCL|pocl|intelocl|igdrcl|ze_\w+|sycl|ur_loader|ur_adapter_\w+|pi_(level_zero|opencl|cuda|hip)"
    r"|cuda|cudart|cupti|amdhip64|hsa-runtime64|CHIP|open-(pal|rte)"
    r"|p?mpi(ch|fort|cxx|chfort|chcxx|_mpifh|_usempi\w*|_cxx|_abi|_cray|_gnu\w*|_intel)?"
)
_RUNTIME_MODULE = re.compile(
    r"\[vdso\]|ld-.*|(lib)?python[\d.]*[dm]?(\.so.*)?|.*libthapi_.*|(_ctypes|_cffi_backend)\..*|(mca|hwloc)_.*"
    rf"|lib({_RUNTIME_LIBRARIES})[-.].*"
)
_BINDING_PACKAGES = (
    "pyopencl|pycuda|pytools|cuda|cupyx?|cupy_backends|numba|numba_cuda|triton|torch|jax|jaxlib|tensorflow|dpctl"
    "|dpnp|hip|mpi4py|numpy|thapi_py"
)
_IN_BINDING_PACKAGE = re.compile(rf"/(site|dist)-packages/({_BINDING_PACKAGES})(\.libs)?/")
_IN_PACKAGE = re.compile(r"/(site|dist)-packages/")
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3[\d.]*/(?!(site|dist)-packages/)")
_SYSTEM_FOLDER = re.compile(
    r"(/usr)?/(lib|lib64|libexec|bin|sbin|share)/|/usr/local/cuda|/opt/(rocm|intel|nvidia|cray)|/nix/store/"
)
_SYSTEM_HEADER = re.compile(
    r"^/usr/(local/)?include/|/lib/(gcc|clang)/|/include/(c\+\+|CL|sycl|hip|crt|thrust|cub|level_zero)/"
    r"|/(opencl|cl2?)\.hpp$|/cuda_runtime\.h$|\.cudafe1\.|/Kokkos_\w+\.[hc]pp$"
)
# These are linked into the user's own module.
_LINKED_IN = re.compile(
    r"_start$|_*(lib)?cudart|(.*::)?(__wrapper)?__device_stub_|__hip|__libc_"
    r"|(std|__gnu_cxx|cl|sycl|thrust|cub|Kokkos|RAJA|boost|MPI)::"
)
_IN_STATIC_CUDART = re.compile("cuda[A-Z]")  # which has no debug information, unlike a user's cudaCheck


@functools.lru_cache(1 << 16)
def _origin(frame: Frame) -> Origin:
    if frame.is_python:
        return _of_script(frame.file or "")
    module = frame.module
    if (
        module is None
        or _RUNTIME_MODULE.fullmatch(frame.module_name)
        or _STANDARD_LIBRARY.search(module)
        or _IN_BINDING_PACKAGE.search(module)
        or _LINKED_IN.match(frame.function or "")
        or (not frame.file and _IN_STATIC_CUDART.match(frame.function or ""))
        or _SYSTEM_HEADER.search(frame.file or "")
    ):
        return Origin.RUNTIME
    is_installed = frame.is_installed or _SYSTEM_FOLDER.match(module) or _IN_PACKAGE.search(module)
    return Origin.INSTALLED if is_installed else Origin.OWN


def _of_script(file: str) -> Origin:
    if file == "<string>":
        return Origin.UNNAMED
    is_generated = file.startswith("<") and not file.startswith(("<stdin", "<ipython-input", "<python-input"))
    if is_generated or _STANDARD_LIBRARY.search(file) or _IN_BINDING_PACKAGE.search(file):
        return Origin.RUNTIME
    is_launcher = re.search(r"/bin/[^/.]+$", file)  # as pip writes for a package's command
    return Origin.INSTALLED if is_launcher or _IN_PACKAGE.search(file) else Origin.OWN


def site_of(frames: list[Frame]) -> int | None:
    """Returns the place in ``frames`` of the site, or None if all are of runtimes."""
    origins = list(map(_origin, frames))
    for at, (inner, outer) in enumerate(itertools.pairwise(frames), 1):
        # nvcc has a launch call a host function with the kernel's name and line, which calls this stub.
        kernel = (outer.function or "").partition("<")[0].rpartition("::")[2]
        is_stub = re.search(r"__device_stub__Z|__wrapper__device_stub_", inner.function or "")
        if is_stub and kernel and kernel in (inner.function or ""):
            origins[at] = Origin.RUNTIME
    return origins.index(max(origins)) if any(origins) else None


def named(frame: Frame) -> str:
    if frame.file and frame.line:
        return f"{frame.file}:{frame.line}"
    return frame.function or f"{frame.module_name}+{frame.offset or 0:#x}"
