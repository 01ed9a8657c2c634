"""However a program comes by a function, its calls are traced once, and lookups keep their meaning."""

import subprocess
from pathlib import Path

import pytest

LIBRARY = ("-shared", "-fPIC")


def test_the_loader_opened_by_absolute_path_closed_and_reopened(record_unchanged, build):
    loader = subprocess.check_output(["cc", "-print-file-name=libOpenCL.so"], text=True).strip()
    run = record_unchanged(build("opencl/lookup/by_path.c"), Path(loader).resolve())
    assert run.output == "platforms: some\nmissing: 1\nglobal: 0\n" * 3
    assert run.calls() == {"clGetPlatformIDs": 3}


def test_default_next_the_programs_handle_and_the_loaders(record_unchanged, workload):
    run = record_unchanged(workload("lookup/by_scope"))
    assert run.output.count("same address: 1, error: 0") == 4
    assert run.calls() == {"clGetPlatformIDs": 5}


@pytest.mark.quick
def test_another_interposer_still_runs(record_unchanged, workload, build):
    interposer = build("opencl/lookup/interposer.c", *LIBRARY)
    run = record_unchanged(workload("lookup/interposed"), env={"LD_PRELOAD": interposer})
    assert run.output == "interposed\nplatforms: some\n" * 3 + "1001 1001\n"
    assert run.calls() == {"clGetPlatformIDs": 3}


def test_a_probe_for_an_absent_runtime_finds_nothing(record_unchanged, build):
    assert record_unchanged(build("opencl/lookup/probe.c")).output == "absent\n" * 4


LINKINGS = {
    "PIE": ["-fPIE", "-pie"],
    "PIE, bound at once": ["-fPIE", "-pie", "-Wl,-z,now"],
    "not PIE": ["-fno-pie", "-no-pie"],
    "not PIE, from PIC": ["-fPIC", "-no-pie"],
    "library": LIBRARY,
}
LINK_ALL = "-Wl,--no-as-needed"


@pytest.mark.parametrize("linking", LINKINGS)
@pytest.mark.parametrize("runtime", ["absent", "present"])
def test_weak_references(record_unchanged, build, linking, runtime):
    loader = [LINK_ALL, "-lOpenCL"] if runtime == "present" else []
    program = build("opencl/lookup/weak.c", *LINKINGS[linking], *loader)
    if linking == "library":
        program = build("opencl/lookup/host.c", LINK_ALL, program)
    run = record_unchanged(program)
    assert run.output.split()[-5:] == [runtime] * 3 + ["rw-p", "r--p"]
    assert run.trace.calls["name"].to_list() == ["clGetPlatformIDs"] * (3 if loader else 0)


def test_a_weak_reference_to_a_runtime_that_only_its_own_library_sees(record_unchanged, build):
    plugin = build("opencl/lookup/weak.c", *LIBRARY, LINK_ALL, "-lOpenCL")
    program = build("opencl/lookup/host.c", LINK_ALL, build("opencl/lookup/opener.c", *LIBRARY))
    run = record_unchanged(program, env={"PLUGIN": plugin})
    assert run.output.count("present") == 3
    assert run.calls() == {"clGetPlatformIDs": 3}


def test_a_first_call_from_the_constructor_of_a_linked_library(record, workload, build):
    library = workload("lookup/constructor", *LIBRARY)
    run = record(build("opencl/lookup/host.c", "-Wl,--no-as-needed", library))
    assert run.output == "constructed\nwith LTTng\n"
    assert run.commands() == {"clEnqueueMarkerWithWaitList": 1}


def test_a_first_call_from_the_constructor_of_a_plugin(record, workload, build):
    run = record(build("opencl/lookup/host.c"), workload("lookup/constructor", *LIBRARY))
    assert run.output == "constructed\nwith LTTng\n"
    assert run.commands() == {"clEnqueueMarkerWithWaitList": 1}


def test_a_process_that_makes_no_call_never_maps_lttng(record, build):
    assert record(build("opencl/lookup/host.c"), "libOpenCL.so.1").output == "without LTTng\n"


def test_a_program_built_with_address_sanitizer(record_unchanged, workload):
    # The workload and PoCL both leave memory allocated at exit.
    run = record_unchanged(workload("saxpy", "-fsanitize=address"), env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert run.commands()["saxpy"] == 100
