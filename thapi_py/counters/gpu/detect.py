"""Detects this machine's GPU, without loading a vendor library."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from thapi_py.base import children
from thapi_py.base.errors import ThapiError
from thapi_py.telemetry import sysfs

_NVIDIA = "nvidia"
_QUERY = ["nvidia-smi", "--query-gpu=name,compute_cap,mig.mode.current", "--format=csv,noheader"]


def detect() -> tuple[str, str | None]:
    """Returns the architecture, and the product's name where the recordings will not include it."""
    root = Path(os.environ.get("THAPI_SYSFS") or "/sys")
    found = _amd(root) | _nvidia(root)
    if not found:
        raise ThapiError(
            "found no AMD or NVIDIA GPU; name its architecture with `thapi metrics --arch`, or use "
            "`thapi metrics --time-only`, `thapi metrics --cpu` or `thapi metrics --from`"
        )
    if len(found) > 1:
        raise ThapiError(
            f"this machine has GPUs of several architectures ({', '.join(sorted(found))}); "
            "name the one that the program uses with `thapi metrics --arch`"
        )
    return _nvidia_model() if _NVIDIA in found else (found.pop(), None)


def _nvidia_model() -> tuple[str, str | None]:
    try:
        done = children.output_of(_QUERY, timeout=20)
        done.check_returncode()
    except (OSError, subprocess.SubprocessError):
        return _NVIDIA, None
    models = set(re.findall(r"^(.+), (\d+)\.(\d), (.+)$", done.stdout, re.M))
    if len(models) != 1:
        return _NVIDIA, None
    name, major, minor, mig = models.pop()
    # Omit the name for a MIG slice, which has the whole GPU's name but not its peaks.
    return f"sm_{major}{minor}", None if mig == "Enabled" else name


def _amd(root: Path) -> set[str]:
    found = set()
    for node in root.glob("class/kfd/kfd/topology/nodes/*"):
        # A CPU's version is 0, and a GPU that a container may not use is unreadable.
        if version := re.search(r"^gfx_target_version ([1-9]\d*)$", sysfs.text(node / "properties"), re.M):
            number = int(version[1])
            found.add(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return found


def _nvidia(root: Path) -> set[str]:
    return {
        _NVIDIA
        for device in root.glob("bus/pci/devices/*")
        if sysfs.text(device / "vendor") == "0x10de" and sysfs.text(device / "class").startswith("0x03")
    }
