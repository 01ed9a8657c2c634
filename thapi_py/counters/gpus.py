"""Which GPU this machine has, from sysfs: no vendor library is loaded."""

from __future__ import annotations

import os
import re
from pathlib import Path

from thapi_py.errors import ThapiError
from thapi_py.telemetry import sysfs

NVIDIA = "nvidia"


def architecture() -> str:
    root = Path(os.environ.get("THAPI_SYSFS") or "/sys")
    found = _amd(root) | _nvidia(root)
    if not found:
        raise ThapiError(
            "found no AMD or NVIDIA GPU; name its architecture with --arch, or use --time-only, "
            "--cpu or --from"
        )
    if len(found) > 1:
        raise ThapiError(
            f"this machine has GPUs of several architectures ({', '.join(sorted(found))}); "
            "name the one that the program uses with --arch"
        )
    return found.pop()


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
        NVIDIA
        for device in root.glob("bus/pci/devices/*")
        if sysfs.text(device / "vendor") == "0x10de" and sysfs.text(device / "class").startswith("0x03")
    }
