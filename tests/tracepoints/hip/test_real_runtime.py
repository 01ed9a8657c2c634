"""The system's own HIP runtime, headers and compiler. Without a GPU they show symbols and failures."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from generator.annotations import Annotations
from generator.extract import extract
from generator.lower import lower
from generator.model import Model
from support import FIXTURES, REPOSITORY, TIMEOUT

from thapi_py.backends.base import Context
from thapi_py.backends.hip import Hip
from thapi_py.tables.diagnostics import Diagnostics

FOLDER = REPOSITORY / "tracepoints" / "hip"
ANNOTATIONS = Annotations.load(FOLDER / "annotations.toml")
MODEL = Model.load(FOLDER / "model.json")


@pytest.fixture(scope="module")
def system():
    return extract(replace(ANNOTATIONS.headers, declarations=""), [])


def passed(model, signature):
    """What a caller puts in registers and on the stack."""

    def shape(type_):
        kind, resolved = model.kind(type_), model.resolve(type_)
        if kind == "record":
            return model.records[resolved].size
        return kind if kind == "pointer" else {"int32_t": "int", "uint32_t": "int"}.get(resolved, resolved)

    shapes = [shape(signature.returns), *(shape(each.type) for each in signature.parameters)]
    return ["int" if each == "unsigned int" else each for each in shapes]


def test_the_model_has_the_systems_functions_with_their_signatures(system):
    assert len(system.functions) > 350
    assert {name: passed(system, each) for name, each in system.functions.items()} == {
        name: passed(MODEL, MODEL.functions[name]) for name in system.functions
    }


def test_only_what_the_tracer_knows_of_has_changed_since_rocm_5(system):
    def layout(record):
        return record.size, [each.offset for each in record.members]

    records = MODEL.records.keys() & system.records.keys()
    changed = {name for name in records if layout(MODEL.records[name]) != layout(system.records[name])}
    changed |= {name for name, value in system.constants.items() if MODEL.constants[name] != value}
    renumbered = {name for name in MODEL.constants if "MemoryType" in name or "GraphNodeType" in name}
    assert len(records) > 8
    assert changed == {"struct HIP_MEMCPY3D"} | renumbered


def test_the_model_has_what_the_systems_library_exports():
    library = subprocess.check_output(["cc", "-print-file-name=libamdhip64.so"], text=True).strip()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    exported = set(re.findall(r" T ((?:__)?hip(?!rtc)\w+|_Z\d+hip\w+Launch\w+)", symbols))
    for_tools = {"hipInitActivityCallback", "hipEnableActivityCallback", "hipGetCmdName", "__hipGetPCH"}
    assert len(exported) > 350
    assert exported - MODEL.functions.keys() <= for_tools


def test_every_copy_fill_prefetch_and_launch_is_a_command():
    issuing = re.compile(r"hip(Drv)?Mem(cpy|set|PrefetchAsync)|.*Launch(?!HostFunc)")
    for wrapper in lower(MODEL, ANNOTATIONS):
        issued = [each for each in wrapper.after if "HIP_ISSUE" in each or "_on_devices" in each]
        assert len(issued) == bool(issuing.match(wrapper.name)), wrapper.name
        begun = any("hip_begin(" in each for each in wrapper.before)
        assert begun == any("HIP_ISSUE" in each for each in issued), wrapper.name


def test_every_call_that_sets_a_copy_or_fill_node_describes_it():
    setting = re.compile(r"hip(Drv)?Graph(Add(Mem(cpy|set))?Node.*|(Exec)?(Mem(cpy|set))?NodeSetParams.*)")
    wrappers = lower(MODEL, ANNOTATIONS)
    describing = {each.name for each in wrappers if any("HIP_NODE" in line for line in each.after)}
    assert describing == set(filter(setting.fullmatch, MODEL.functions))


def test_only_a_hip_error_can_be_an_error():
    importer = Hip(Context(None, Diagnostics()))
    for name, signature in MODEL.functions.items():
        if signature.returns != "void":
            assert importer.has_status(name) == (signature.returns == "hipError_t"), name


def test_a_program_from_hipcc(record_unchanged, tmp_path):
    program = tmp_path / "compiled"
    compile_ = ["hipcc", "--offload-arch=gfx90a", "-O0", "-o", program, FIXTURES / "hip" / "compiled.hip"]
    subprocess.run(compile_, check=True, timeout=TIMEOUT, env=os.environ | {"HIP_PLATFORM": "amd"})
    run = record_unchanged(program)

    registration = ["__hipRegisterFatBinary", "__hipRegisterFunction", "__hipRegisterVar"]
    for name in [*registration, "__hipPushCallConfiguration", "__hipUnregisterFatBinary", "hipGetErrorName"]:
        assert run.calls()[name] == 1
    printed = dict(re.findall(r"^(hip\w+)\(.*\): (\d+)$", run.output, re.MULTILINE))
    results = {
        name: (result, error) for name, result, error in run.trace.calls["name", "result", "error"].rows()
    }
    assert len(printed) == 8
    for name, result in printed.items():
        assert results[name] == (int(result), result != "0")
    assert not any(results[name][1] for name in [*registration, "hipGetErrorName", "hipCreateChannelDesc"])
    if printed["hipGetDeviceCount"] != "0":
        assert run.trace.device.is_empty() and run.trace.traffic.is_empty()


def test_a_runtime_that_is_loaded_late(record_unchanged):
    code = """
import ctypes
hip, version = ctypes.CDLL("libamdhip64.so"), ctypes.c_int()
print(hip.hipRuntimeGetVersion(ctypes.byref(version)), version, hasattr(hip, "hipMemcpy3DBatchAsync"))
"""
    assert record_unchanged(sys.executable, "-c", code).calls() == {"hipRuntimeGetVersion": 1}


def test_a_probe_finds_no_hip_where_there_is_none(record_unchanged, build):
    assert record_unchanged(build("hip/probe.c")).output.count("absent") == 3
