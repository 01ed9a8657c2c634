"""Runs one pass under rocprofv3 or ncu."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters.gpu import matrix, runs

_TIMES = "`thapi metrics --time-only`"
_HOMES = {
    "rocprofv3": ("ROCM_PATH", "/opt/rocm", "ROCm 6.3 or newer"),
    "ncu": ("CUDA_HOME", "/usr/local/cuda", "Nsight Compute"),
}
_NCU_FILE = "ncu.csv"
# The kernel patterns that are safe to pass on: Python and the tools read them alike, and they still match the
# tools' kernel names, which have parameters where ours do not.
_PORTABLE = re.compile(r"\w(?:[\w:<>,|]|\.[*+]?)*", re.ASCII)


def find(name: str) -> str:
    variable, usual, package = _HOMES[name]
    folder = os.path.join(os.environ.get(variable) or usual, "bin")
    if found := shutil.which(name) or shutil.which(name, path=folder):
        return found
    raise ThapiError(f"{name} is neither on PATH nor in {folder}; install {package}, or use {_TIMES}")


def collect(
    tool: str,
    command: Sequence[str],
    kernel: str | None,
    timeout: float | None,
    clock_control: str | None,
    counters: Sequence[str],
    folder: Path,
) -> None:
    """Runs one pass into ``folder``. The tool may record more kernels than ``kernel`` matches."""
    name = os.path.basename(tool)
    pattern = kernel if kernel and _PORTABLE.fullmatch(kernel) else None
    if name == "ncu":
        options = _ncu(counters, folder, pattern, clock_control)
    else:
        options = _rocprofv3(counters, folder, pattern)
    folder.mkdir()
    output = folder.with_suffix(".log")
    status = runs.run([tool, *options, *command], output, timeout)
    errors = [line for line in runs.last_lines(folder / _NCU_FILE) if line.startswith("==ERROR==")]
    said = runs.last_lines(output) + errors
    if any("ERR_NVGPUCTRPERM" in line for line in said):
        raise ThapiError(
            "the NVIDIA driver keeps counters for administrators (ERR_NVGPUCTRPERM); run as root, have the "
            f"nvidia module loaded with NVreg_RestrictProfilingToAdminUsers=0, or use {_TIMES}"
        )
    if status and any(line.startswith("rocprofv3: error: unrecognized arguments: --pmc") for line in said):
        raise ThapiError(f"{tool} has no --pmc; install {_HOMES['rocprofv3'][2]}, or use {_TIMES}")
    if status or errors:
        raise runs.failure(status or 1, f"{command[0]} under {name}", said)
    if not any(map(_has_rows, folder.rglob(_NCU_FILE if name == "ncu" else "*counter_collection.csv"))):
        cure = f"no kernel matches {pattern!r}" if pattern else "the program launches none"
        raise ThapiError(f"{name} recorded no kernel; likely {cure}; {_TIMES} lists the kernels")


def _has_rows(path: Path) -> bool:
    with path.open("rb") as file:
        rows = (line for line in file if line.strip() and not line.startswith(b"=="))
        return next(rows, None) is not None and next(rows, None) is not None


def _rocprofv3(counters: Sequence[str], folder: Path, pattern: str | None) -> list[str]:
    # Without -o the files are named by process, so those of a program's children do not collide.
    only = ["--kernel-include-regex", pattern] if pattern else []
    return ["--pmc", *counters, "--output-format", "csv", "-d", str(folder), *only, "--"]


def _ncu(counters: Sequence[str], folder: Path, pattern: str | None, clock_control: str | None) -> list[str]:
    only = ["--kernel-name-base", "demangled", "-k", f"regex:{pattern}"] if pattern else []
    log = str(folder / _NCU_FILE).replace("%", "%%")  # ncu expands macros in it
    form = ["--csv", "--print-units", "base", "--log-file", log]
    # By default ncu locks the card's clocks, for its other users too.
    whole = ["--clock-control", clock_control or "none", "--target-processes", "all"]
    metrics = (matrix.NCU_METRICS if name == matrix.TENSOR_FLOP else name for name in counters)
    return [*form, *whole, "--metrics", ",".join(metrics), *only]
