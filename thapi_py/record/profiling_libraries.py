"""Finds the vendors' libraries that give device times: CUPTI and rocprofiler-sdk."""

from __future__ import annotations

import glob
import os
import shutil
import sysconfig
from collections.abc import Iterator, Mapping

from thapi_py.record.config import RecordingConfig

CUPTI_NAMES = ("libcupti.so.13", "libcupti.so.12")
SDK_NAMES = ("librocprofiler-sdk.so", "librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0")
CURES = {
    "cuda": "install thapi-py[cuda13] (or [cuda12] for a CUDA 12 driver), or set THAPI_CUPTI to its path",
    "hip": "install rocprofiler-sdk, from ROCm 6.2 or later",
}

_IN_SITE_PACKAGES = ("nvidia/cu13/lib", "nvidia/cuda_cupti/lib")
_IN_TOOLKIT = ("lib64", "lib", "extras/CUPTI/lib64", "targets/*/lib")
_USUAL_TOOLKIT = "/usr/local/cuda"


def settings(environment: Mapping[str, str], config: RecordingConfig) -> dict[str, str]:
    """Returns the environment variables by which the program's tracers choose their device timers."""
    found = {"THAPI_DEVICE_TIMER": config.device_timer}
    wants_cupti = (
        config.profile and config.device_timer != "events" and any(b.name == "cuda" for b in config.backends)
    )
    if wants_cupti and (folders := cupti_folders(environment)):
        found["THAPI_CUPTI_PATH"] = ":".join(folders)
    return found


def cupti_folders(environment: Mapping[str, str]) -> list[str]:
    """Returns the folders that hold a libcupti: the user's first, then by likely match to the program."""
    folders: dict[str, str] = {}
    for folder in map(os.path.abspath, _candidates(environment)):
        if ":" not in folder and any(os.path.isfile(os.path.join(folder, name)) for name in CUPTI_NAMES):
            folders.setdefault(os.path.realpath(folder), folder)
    return list(folders.values())


def cupti_paths(environment: Mapping[str, str]) -> list[str]:
    """Returns the path of each libcupti, in the order in which the tracer tries them."""
    multiarch = f"/usr/lib/{os.uname().machine}-linux-gnu"
    own = filter(None, environment.get("LD_LIBRARY_PATH", "").split(":"))
    folders = [*own, "/usr/lib64", multiarch, "/usr/lib", *cupti_folders(environment)]
    paths = (os.path.abspath(os.path.join(folder, name)) for folder in folders for name in CUPTI_NAMES)
    return list(filter(os.path.isfile, dict.fromkeys(paths)))


def _candidates(environment: Mapping[str, str]) -> Iterator[str]:
    yield from filter(None, environment.get("THAPI_CUPTI_PATH", "").split(":"))
    for prefix in map(environment.get, ("VIRTUAL_ENV", "CONDA_PREFIX")):
        yield from _within(prefix, *(f"lib*/python*/site-packages/{each}" for each in _IN_SITE_PACKAGES))
    nvcc = shutil.which("nvcc", path=environment.get("PATH", os.defpath))
    of_nvcc = nvcc and os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
    for toolkit in (
        *map(environment.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")),
        of_nvcc,
        _USUAL_TOOLKIT,
    ):
        yield from _within(toolkit, *_IN_TOOLKIT)
    # Under `pip install --user` or `--target`, this package is not in the interpreter's own folders.
    beside_us = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    for packages in (sysconfig.get_path("platlib"), sysconfig.get_path("purelib"), beside_us):
        yield from _within(packages, *_IN_SITE_PACKAGES)


def _within(folder: str | None, *patterns: str) -> Iterator[str]:
    for pattern in patterns if folder else ():
        yield from sorted(glob.glob(os.path.join(glob.escape(str(folder)), pattern)))
