"""Stand-ins for the vendors' libraries. Each fixture gives the environment in which a process finds one."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import FIXTURES


@pytest.fixture(scope="session")
def nvml(build):
    library = build("telemetry/nvml.c", "-shared", "-fPIC", name="libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": str(Path(library).parent), "THAPI_DCGM": "0"}


@pytest.fixture(scope="session")
def dcgm(nvml):
    return nvml | {"PATH": f"{FIXTURES / 'telemetry'}:{os.environ['PATH']}", "THAPI_DCGM": "1"}


@pytest.fixture(scope="session")
def sysman(ze_driver):
    return {"ZE_ENABLE_ALT_DRIVERS": ze_driver}


@pytest.fixture
def sysman_with_init(build, sysman, tmp_path):
    """The real loader under another soname, behind a library that adds zesInit."""
    loader = subprocess.check_output(["cc", "-print-file-name=libze_loader.so"], text=True).strip()
    renamed = tmp_path / "libze_behind.so.1"
    renamed.write_bytes(Path(loader).read_bytes().replace(b"libze_loader.so.1", renamed.name.encode()))
    front = build("telemetry/zes_init.c", "-shared", "-fPIC", renamed, name="libze_loader.so.1")
    return sysman | {"LD_LIBRARY_PATH": f"{Path(front).parent}:{tmp_path}"}


@pytest.fixture
def sysfs(tmp_path):
    """Writes files into a tree, which is ``sysfs.root``."""

    def write(folder, **files):
        (write.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (write.root / folder / name).write_text(f"{value}\n")

    write.root = tmp_path / "sys"
    return write


@pytest.fixture
def amdgpu(sysfs):
    card = "class/drm/card1/device"
    sysfs("class/drm/card0/device", vendor="0x1a03")
    sysfs("class/drm/card1-DP-1/device", vendor="0x1002")
    sysfs(card, vendor="0x1002", gpu_busy_percent=42, mem_busy_percent="", mem_info_vram_used=4096)
    sysfs(f"{card}/hwmon/hwmon3", power1_average=123_000_000, temp1_label="edge", temp1_input=40_000)
    sysfs(f"{card}/hwmon/hwmon3", temp2_label="junction", temp2_input=55_500)
    os.mkfifo(sysfs.root / card / "pcie_bw")  # blocks whoever reads it
    return {"THAPI_SYSFS": str(sysfs.root)}


@pytest.fixture
def amdsmi(build, amdgpu):
    wrapper = Path(importlib.util.find_spec("amdsmi").origin).with_name("amdsmi_wrapper.py").read_text()
    defined = re.findall(r"int (amdsmi_\w+)", (FIXTURES / "telemetry/amd_smi.c").read_text())
    others = set(re.findall(r"_libraries\['libamd_smi.so'\]\.(\w+)", wrapper)) - set(defined)
    aliases = [f"-Wl,--defsym={name}=unsupported" for name in sorted(others)]
    library = build("telemetry/amd_smi.c", "-shared", "-fPIC", *aliases, name="libamd_smi.so")
    return amdgpu | {"LD_LIBRARY_PATH": str(Path(library).parent), "ROCM_HOME": "/nonexistent"}
