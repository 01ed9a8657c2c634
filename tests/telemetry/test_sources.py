"""Expected values are the stand-ins' constants, in our units."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from unittest.mock import patch

from pytest import approx
from support import FIXTURES, TIMEOUT

from thapi_py.telemetry import host
from thapi_py.telemetry.monitor import Monitor
from thapi_py.telemetry.nvidia_dcgm import Dcgm
from thapi_py.telemetry.source import Settings

MIB, GIB = 1 << 20, 1 << 30
GPM = {"smact": 62.5, "smocc": 31.25, "tensor": 12, "dram": 40}
GPM |= {"txpci": 2 * MIB, "rxpci": 3 * MIB, "rdrdma": 5 * MIB}
OLD_GPU = {"pwr": 70.5, "gtemp": 61, "busy": 90, "actmem": 3 * GIB, "peakmem": 3 * GIB}


def probe(env, *steps):
    command = [sys.executable, FIXTURES / "telemetry/probe.py", *steps]
    return json.loads(subprocess.check_output(command, env=os.environ | env, timeout=TIMEOUT))


def test_nvml_and_a_gpu_that_is_lost_and_returns(nvml):
    (first, lost, back), notes = probe(nvml, "0.11", "0:lost", "0.11")
    plain = {"pwr": 250, "energy": 25, "gtemp": 61, "busy": 90, "actmem": 2 * GIB, "peakmem": 2 * GIB}
    assert first["nvidia0"] == approx(plain | GPM)
    assert lost["nvidia0"] == {}
    assert first["nvidia1"] == lost["nvidia1"] == approx(OLD_GPU)
    assert back["nvidia0"] == approx(first["nvidia0"] | {"energy": 50})
    assert "nvidia0 could not be read (GPU is lost)" in notes


def test_gpm_at_an_interval_below_its_limit(nvml):
    readings, notes = probe(nvml, "0.11", *["0.03"] * 6)
    assert [reading["nvidia0"]["smact"] for reading in readings] == [62.5] * 7
    assert not [note for note in notes if "nvidia0" in note]


def test_dcgm_serves_the_gpu_without_gpm(dcgm):
    (reading,), _ = probe(dcgm, "0.6")
    fields = {"smact": 45, "smocc": 20, "dram": 10, "txpci": 1000, "rxpci": 2000}
    assert reading["nvidia1"] == approx(OLD_GPU | fields | {"wrrdma": 3000, "rdrdma": 4000})
    assert reading["nvidia0"]["smact"] == 62.5


def test_dcgm_goes_on_when_another_gpu_is_dropped(dcgm):
    (_, reading), _ = probe(dcgm | {"PROBE_DROPS": "nvidia0"}, "0", "0.6")  # the first may have older rows
    assert "nvidia0" not in reading
    assert (reading["nvidia1"]["smact"], reading["nvidia1"]["smocc"]) == approx((45, 20))


def test_dcgm_keeps_no_rows_of_a_dropped_gpu(dcgm, monkeypatch):
    monkeypatch.setenv("PATH", dcgm["PATH"])
    lines = Dcgm._lines
    # The stand-in reports GPU-aa1 without end, so take only its first lines.
    monkeypatch.setattr(Dcgm, "_lines", lambda *arguments: itertools.islice(lines(*arguments), 8))
    kept = []
    for dropped in ("GPU-absent", "GPU-aa1"):
        source = Dcgm()
        source.watch("GPU-aa1")
        source.watch("GPU-absent")
        source.release(dropped)
        source._follow()
        kept.append(source.read("GPU-aa1").get("smact"))
    assert kept == [approx(45), None]


def test_dcgm_without_its_service(dcgm):
    (reading,), notes = probe(dcgm | {"STAND_IN_DCGM": "down"}, "0.4")
    assert reading["nvidia1"] == approx(OLD_GPU)
    assert any("nvidia1 gives no SM" in note and "unable to establish" in note for note in notes)


def test_sysman_through_a_reset_and_a_loss(sysman):
    (first, reset, after, lost), notes = probe(sysman, "0", "0:reset", "0", "0:lost")
    levels = {"energy": 150, "gtemp": 55, "actmem": 6 * GIB, "peakmem": 6 * GIB}
    rates = {"pwr": 300, "busy": 50, "rdmem": 8e6, "wrmem": 4e6, "dram": 10}
    rates |= {"rxpci": 6000, "txpci": 8000, "rdrdma": 2000, "wrrdma": 2800}
    assert first["intel0"] == approx(levels | rates)
    assert reset["intel0"] == approx(levels)
    assert after["intel0"] == approx(levels | rates | {"energy": 300})
    assert lost["intel0"] == {}
    assert lost["intel1"] == approx({"pwr": 200, "energy": 400, "busy": 50})
    assert "intel0 could not be read (the device is lost)" in notes


def test_sysman_of_a_loader_with_zesinit(sysman_with_init):
    (reading,), _ = probe(sysman_with_init, "0")
    assert reading["intel0"]["pwr"] == approx(300)
    assert "intel1" not in reading


def test_amdsmi(amdsmi):
    (reading,), _ = probe(amdsmi, "0.2")
    received, sent = reading["amd0"].pop("rdrdma"), reading["amd0"].pop("wrrdma")
    assert 2000 * 1024 / 2 < received < 2000 * 1024 / 0.2
    assert sent == approx(received / 2)
    expected = {"pwr": 310, "energy": 30.5, "gtemp": 68, "busy": 77, "actmem": 5 * GIB, "peakmem": 5 * GIB}
    assert reading["amd0"] == approx(expected)


def test_amdsmi_energy_before_rocm_6_3(amdsmi, tmp_path):
    (tmp_path / "sitecustomize.py").symlink_to(FIXTURES / "telemetry/amdsmi_6_2.py")
    (reading,), _ = probe(amdsmi | {"PYTHONPATH": str(tmp_path)}, "0.2")
    assert reading["amd0"]["energy"] == approx(30.5)


def test_sysfs_serves_when_amdsmi_has_no_library(amdgpu):
    (reading,), _ = probe(amdgpu, "0")
    assert [name for name in reading if name.startswith("amd")] == ["amd0"]
    assert reading["amd0"] == approx({"pwr": 123, "gtemp": 55.5, "busy": 42, "actmem": 4096, "peakmem": 4096})


def test_a_card_that_vanishes(sysfs, amdgpu):
    with patch.dict(sys.modules, amdsmi=None):
        monitor = Monitor(Settings(sysfs=sysfs.root))
    assert monitor.read()["amd0"]["busy"] == 42
    shutil.rmtree(sysfs.root / "class/drm")
    assert monitor.read()["amd0"] == {}
    assert "amd0 could not be read (it is gone from sysfs)" in monitor.new_notes()
    monitor.close()


def test_rapl_wraps_and_counts_nothing_twice(sysfs):
    zones = {":0": "package-0", ":0:0": "core", ":0:1": "dram", ":1": "psys", "-mmio:0": "package-0"}

    def at(seconds, microjoules, action):
        for zone, name in zones.items():
            sysfs(f"class/powercap/intel-rapl{zone}", name=name, max_energy_range_uj=10**8)
            sysfs(f"class/powercap/intel-rapl{zone}", energy_uj=microjoules)
        with patch("time.monotonic", return_value=seconds):
            return action()

    (device,) = at(0, 90_000_000, lambda: host.find(Settings(sysfs=sysfs.root)))
    steps = [(2, 20_000_000, 30, 60), (3, "", None, None), (4, 1_000_000, None, 60), (5, 6_000_000, 10, 70)]
    for seconds, microjoules, watts, joules in steps:
        values = at(seconds, microjoules, device.read)
        assert (values["pwr"], values["energy"]) == approx((watts, joules))


def test_a_rapl_reset_from_high_in_the_range_is_no_wrap(sysfs):
    zone = "class/powercap/intel-rapl:0"
    sysfs(zone, name="package-0", max_energy_range_uj=262 * 10**9, energy_uj=200 * 10**9)
    (device,) = host.find(Settings(sysfs=sysfs.root))
    sysfs(zone, energy_uj=5)
    values = device.read()
    assert (values["pwr"], values["energy"], device.notes()) == (None, 0, [])


def test_forbidden_rapl_gets_a_note(sysfs):
    sysfs("class/powercap/intel-rapl:0", name="package-0", energy_uj="")
    with patch("os.access", return_value=False):  # root may read a file of any mode
        (device,) = host.find(Settings(sysfs=sysfs.root))
    assert "no permission" in device.notes()[0]
