import os
import re
import subprocess

from support import THAPI, TIMEOUT

from thapi_py.record import doctor as findings
from thapi_py.record.doctor import Finding


def doctor(**keywords):
    done = subprocess.run([THAPI, "doctor"], capture_output=True, text=True, timeout=TIMEOUT, **keywords)
    rows = re.findall(r"^  (.+?) +(found|missing) +(.*)$", done.stdout, re.MULTILINE)
    return done.returncode, {name: (state, detail) for name, state, detail in rows}


def test_everything_is_found_here(ze_driver):
    status, rows = doctor(env=os.environ | {"ZE_ENABLE_ALT_DRIVERS": ze_driver})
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


def library(path, source="", *flags):
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-", "-x", "none"]
    subprocess.run([*command, "-Wl,--no-as-needed", *flags], input=source, text=True, check=True)
    return path


def timer(name):
    return next(each for each in findings.runtimes() if each.name == name)


def test_the_cuda_timer(tmp_path, monkeypatch):
    driver = "int cuInit(int f) { return 0; } int cuDriverGetVersion(int *v) { *v = 12080; return 0; }"
    library(tmp_path / "driver" / "libcuda.so.1", driver)
    working = "int cuptiActivityEnable(int kind) { return kind != 10; }"
    library(tmp_path / "lib64" / "libcupti.so.13", working)
    suited = library(tmp_path / "lib64" / "libcupti.so.12", working)
    refusing = library(tmp_path / "other" / "libcupti.so.12", "int cuptiActivityEnable(int k) { return 35; }")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path / 'driver'}:{suited.parent}")
    own_copy = "a program that brings its own copy uses that"
    assert timer("CUDA timer") == Finding("CUDA timer", True, f"activity, from {suited}; {own_copy}")

    with monkeypatch.context() as patch:  # a folder's place counts for more than a version
        newer = library(tmp_path / "newer" / "libcuda.so.1", driver.replace("12080", "13000"))
        first = library(tmp_path / "first" / "libcupti.so.12", working)
        patch.setenv("LD_LIBRARY_PATH", f"{newer.parent}:{first.parent}:{suited.parent}")
        assert findings._cuda_timer().detail.startswith(f"activity, from {first};")

    monkeypatch.setenv("THAPI_CUPTI", str(refusing))
    assert timer("CUDA timer").detail.startswith(f"events, because {refusing} gives error 35")
    monkeypatch.setenv("THAPI_CUPTI", str(tmp_path / "absent"))
    assert timer("CUDA timer").detail.startswith(f"events, because THAPI_CUPTI ({tmp_path}/absent) does not")

    monkeypatch.delenv("THAPI_CUPTI")
    library(tmp_path / "driver" / "libcuda.so.1", driver.replace("12080", "11080"))
    found = timer("CUDA timer")
    assert not found.found
    assert found.detail.startswith("events, because libcupti for CUDA 11 was not found; install")
    assert found.detail.endswith(own_copy)


def test_the_hip_timer(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    runtime = library(tmp_path / "libamdhip64.so.7")
    assert timer("HIP timer").detail.startswith(f"events, because {runtime} does not load librocprofiler")
    register = library(tmp_path / "librocprofiler-register.so.0")
    library(runtime, "", register)
    found = timer("HIP timer")
    assert not found.found
    assert f"was not found beside {register}; install rocprofiler-sdk, from ROCm 6.2" in found.detail
    sdk = library(tmp_path / "librocprofiler-sdk.so.1", "void rocprofiler_set_api_table(void) {}")
    assert timer("HIP timer").detail.startswith(f"activity, from {sdk}; a program that brings")

    for variable, value in {"AMD_DIRECT_DISPATCH": "0", "HSA_TOOLS_LIB": "tool.so"}.items():
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert re.match(
                f"events, because .*{variable}.*; unset", findings._hip_timer(str(runtime)).detail
            )
    sdk.write_text("damaged")
    assert findings._hip_timer(str(runtime)).detail.startswith(f"events, because {sdk} does not load")
