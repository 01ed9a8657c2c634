import os
import re
import subprocess

from support import FIXTURES, THAPI, TIMEOUT


def doctor(**keywords):
    done = subprocess.run([THAPI, "doctor"], capture_output=True, text=True, timeout=TIMEOUT, **keywords)
    rows = re.findall(r"^  (.+?) +(found|missing) +(.*)$", done.stdout, re.MULTILINE)
    return done.returncode, {name: (state, detail) for name, state, detail in rows}


def test_everything_is_found_here(build):
    first, *others = sorted((FIXTURES / "ze" / "driver").glob("*.c"))
    driver = build(first, *others, "-shared", "-fPIC", name="libze_stand_in.so")
    status, rows = doctor(env=os.environ | {"ZE_ENABLE_ALT_DRIVERS": driver})
    assert status == 0
    for name in ("lttng", "liblttng-ust", "babeltrace2 reader", "private LTTng session", "OpenCL platforms"):
        assert rows[name][0] == "found"
    assert "libze_loader.so" in rows["Level Zero loader"][1]
    assert rows["Level Zero drivers"] == ("found", "1 installed")
    assert "libamdhip64.so" in rows["HIP runtime"][1]
    assert "HIP devices" in rows
    assert "libomp.so" in rows["OpenMP runtime"][1]


def test_missing_things_come_with_their_cure(tmp_path):
    (tmp_path / "lttng").touch(0o755)
    status, rows = doctor(env={"PATH": str(tmp_path), "OCL_ICD_VENDORS": str(tmp_path)})
    assert status == 1
    assert rows["lttng-sessiond"] == ("missing", "install lttng-tools")
    assert rows["lttng"][1].startswith(f"{tmp_path}/lttng does not run; load its module")
    assert rows["OpenCL platforms"][0] == "missing"
    assert "pocl-opencl-icd" in rows["OpenCL platforms"][1]
