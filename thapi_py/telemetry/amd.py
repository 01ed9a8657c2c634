"""Samples AMD GPUs, through amdsmi if it works, or else through amdgpu's files in sysfs."""

from __future__ import annotations

from pathlib import Path

from thapi_py.telemetry import amd_smi, sysfs
from thapi_py.telemetry.source import Absent, Device, Peak, Settings, Values, scaled


def find(settings: Settings) -> list[Device]:
    drm = settings.sysfs / "class/drm"
    cards = [card / "device" for card in drm.glob("card*") if card.name[4:].isdigit()]
    # The resolved folders are named by PCI address, which is more stable than a card's number.
    folders = {card.resolve() for card in cards if sysfs.text(card / "vendor") == "0x1002"}
    if not folders:
        raise Absent(f"AMD GPUs (none in {drm})")
    ordered = sorted(folders, key=lambda folder: (folder.name, folder))
    return amd_smi.devices() or [_Card(index, folder) for index, folder in enumerate(ordered)]


class _Card(Device):
    """An AMD GPU read through sysfs. It skips pcie_bw, since one read of that file takes a second."""

    def __init__(self, index: int, folder: Path) -> None:
        self.name = f"amd{index}"
        self.description = sysfs.text(folder / "product_name") or "AMD GPU"
        self._folder, self._peak = folder, Peak()
        self._power = sorted(folder.glob("hwmon/hwmon*/power1_input"))
        self._power += folder.glob("hwmon/hwmon*/power1_average")
        sensors = {
            sysfs.text(label): label.with_name(label.name.replace("label", "input"))
            for label in folder.glob("hwmon/hwmon*/temp*_label")
        }
        self._temperature = sensors.get("junction") or sensors.get("edge")

    def _percent(self, name: str) -> int | None:
        value = sysfs.number(self._folder / name)
        return value if value is not None and 0 <= value <= 100 else None

    def read(self) -> Values:
        if not self._folder.exists():
            raise OSError("it is gone from sysfs")
        return {
            "pwr": scaled(next(filter(None, map(sysfs.number, self._power)), None), 1e-6),
            "gtemp": scaled(sysfs.number(self._temperature), 1e-3),
            "busy": self._percent("gpu_busy_percent"),
            "dram": self._percent("mem_busy_percent"),
            **self._peak.memory(sysfs.number(self._folder / "mem_info_vram_used")),
        }
