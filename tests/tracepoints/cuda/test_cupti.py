"""Finding CUPTI, doing without it, and leaving it to the program's own profiler."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import in_order, losses, messages
from support.cuda_ground_truth import (
    assert_times_are_true,
    assert_traffic_is_true,
    excuse_stalls,
    ground_truth,
    timed_rows,
)

FIRST_CALLS = ["subscribe", "subscribe_v2", "buffers", "clock"]  # of fixtures/cuda/profiler.c


def timers(process):
    return process.trace.timers.filter("used")["timer"].to_list()


@pytest.fixture
def place(tmp_path):
    """Puts a copy of a library in a folder, by default under its own name."""

    def copy(library, folder, name=""):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(library, tmp_path / folder / (name or Path(library).name))

    return copy


def test_each_way_of_finding_it(traced_together, workload, build, driver, cupti, place, tmp_path):
    program, other = [workload("profiled"), "before"], build("launcher/nothing.c", "-shared", "-fPIC")
    expected = {
        "named": place(cupti(12), "named", "renamed.so"),
        "loaded": place(cupti(12), "loaded"),
        "wheel of 13": place(cupti(13), "a/site-packages/nvidia/cu13/lib"),
        "wheel of 12": place(cupti(12), "b/site-packages/nvidia/cuda_cupti/lib"),
        "beside cudart": place(cupti(13), "runtime"),
        "linker": place(cupti(13), "linker"),
        "folders": place(cupti(12), "folder"),
        "toolkit": place(cupti(13), "toolkit/extras/CUPTI/lib64"),
    }
    on_path = f"LD_LIBRARY_PATH={driver.parent}:{tmp_path / 'linker'}"
    commands = {
        "named": [f"THAPI_CUPTI={expected['named']}", on_path, *program, expected["loaded"]],
        "loaded": [on_path, *program, expected["loaded"]],
        "wheel of 13": [on_path, *program, place(other, "a/site-packages/torch/lib", "libtorch.so")],
        "wheel of 12": [on_path, *program, place(other, "b/site-packages/jaxlib", "plugin.so")],
        "beside cudart": [on_path, *program, place(other, "runtime", "libcudart.so.13")],
        "linker": [on_path, *program],
        "folders": [f"THAPI_CUPTI_PATH={tmp_path / 'absent'}:{tmp_path / 'folder'}", *program],
        "toolkit": program,
    }
    env = {"CUDA_HOME": str(tmp_path / "toolkit"), "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    run = traced_together(commands, env=env)
    used = {label: process.cuptis for label, process in run.processes.items()}
    assert used == {label: [library] for label, library in expected.items()}
    for label, process in run.processes.items():
        assert_times_are_true(process, "cupti")
        ((timer, library),) = process.trace.timers["timer", "detail"].rows()
        assert (timer, process.events) == ("activity", 0) and expected[label].samefile(library)
    assert messages(run.errors) == []


def test_events_take_over_when_it_is_missing_or_fails(traced_together, workload, real_cupti, tmp_path):
    """NVIDIA's library cannot work with the stand-in driver."""
    program = [workload("profiled"), "before"]
    libraries = {"12": real_cupti(12), "13": real_cupti(13), "missing": tmp_path / "libcupti.so.13"}
    commands = {label: [f"THAPI_CUPTI={library}", *program] for label, library in libraries.items()}
    run = traced_together(commands | {"our own extra": program})
    for process in run.processes.values():
        assert (process.status, process.output, timers(process)) == (0, "done ", ["events"])
        assert_times_are_true(process, "events")
    assert losses(run) == {}
    said = messages(run.errors)
    assert all(line.startswith("CUDA commands were timed with events, because ") for line in said)
    assert [sum(str(library) in line for line in said) for library in libraries.values()] == [1, 1, 1]


@pytest.fixture
def profiler(build, cupti, cupti_flags):
    """Builds fixtures/cuda/profiler.c, linked with the stand-in unless there are other flags."""

    def library(*flags):
        flags = flags or [cupti(13), f"-Wl,-rpath,{cupti(13).parent}"]
        return build("cuda/profiler.c", "-shared", "-fPIC", *cupti_flags(13), *flags, name="profiler.so")

    return library


def test_the_programs_own_profiler_wins(traced_together, workload, profiler, cupti, place):
    program, linked, by_dlsym = workload("profiled"), profiler(), profiler("-DBY_DLSYM")
    same, another = (f"PROFILER_CUPTI={each}" for each in (cupti(13), place(cupti(13), "another")))
    routes = {"linked": (same, linked), "dlsym": (same, by_dlsym), "another copy": (another, by_dlsym)}
    commands = {
        (when, route, first): [setting, program, when, library, first]
        for when in ("before", "after")
        for route, (setting, library) in routes.items()
        for first in (["subscribe", "buffers"] if when == "before" else FIRST_CALLS)
    }
    commands["before", "injected", "subscribe"] = [f"CUDA_INJECTION64_PATH={linked}", program, "before"]
    run = traced_together(commands, timer="cupti13")

    def outcome(when, _, first):
        seen = ["awaited", "pending", "late", "last"] if when == "before" else ["late", "last"]
        launches = 0 if first == "buffers" else len(seen)
        return 0, ["done", *seen, str(launches)], ["events"] if when == "before" else ["activity", "events"]

    outcomes = {label: (p.status, p.output.split(), timers(p)) for label, p in run.processes.items()}
    assert outcomes == {label: outcome(*label) for label in commands}
    for process in run.processes.values():
        assert in_order(process.trace.device, "raw_name", "duration") == ground_truth(
            process, "name", "duration"
        )
        assert_traffic_is_true(process)
    assert losses(run) == {}
    assert messages(run.errors) and all("timed with events" in line for line in messages(run.errors))


def test_the_program_gets_its_own_copy_and_not_ours(traced_together, workload, profiler, real_cupti, cupti):
    """Its profiler finds the stand-in through a RUNPATH. Ours, of the same soname, is NVIDIA's."""
    program = [workload("profiled"), "after", profiler(), "subscribe"]
    run = traced_together({"refused": [f"THAPI_CUPTI={real_cupti(13)}", *program], "extra": program})
    for process in run.processes.values():
        assert (process.status, process.output.split()) == (0, ["done", "late", "last", "2"])
        assert process.cuptis == [cupti(13)]


def test_a_program_that_opens_our_copy_finds_it_by_its_soname(traced_together, workload, profiler, cupti):
    command = [f"OPEN_FIRST={cupti(13)}", workload("profiled"), "after", profiler(cupti(13)), "subscribe"]
    (process,) = traced_together({"without a RUNPATH": command}, timer="cupti13").processes.values()
    assert (process.status, process.output.split()) == (0, ["done", "late", "last", "2"])
    assert (process.cuptis, timers(process)) == ([cupti(13)], ["activity", "events"])


def test_cupti_is_not_detached_where_that_would_hang_or_crash(
    traced_together, workload, profiler, place, cupti
):
    program, old = workload("profiled"), "CUDA_STAND_IN_CUPTI_VERSION=23"
    another = f"THAPI_CUPTI={place(cupti(13), 'another')}"
    commands = {
        "stuck": [program, "stuck", profiler(), "subscribe"],
        "old": [old, program, "graph", profiler(), "subscribe"],
        "new, another copy": [another, program, "graph", profiler(), "subscribe"],
        "old, another copy": [old, another, program, "graph", profiler(), "subscribe"],
    }
    run = traced_together(commands, timer="cupti13")
    *served, refused = run.processes.values()
    assert [(each.status, each.output.split()) for each in served] == [(0, ["done", "late", "last", "2"])] * 3
    assert refused.status == 1 and sum("could not be detached" in line for line in messages(run.errors)) == 1


def test_it_is_left_alone_under_nsight_and_without_callbacks(traced_together, workload):
    settings = ["NV_NSIGHT_INJECTION_TRANSPORT_TYPE=uds", "NSYS_PROFILING_SESSION_ID=1"]
    settings.append("CUDA_STAND_IN_CUPTI_NAMELESS=1")
    run = traced_together(
        {each: [each, workload("profiled"), "before"] for each in settings}, timer="cupti13"
    )
    for process in run.processes.values():
        assert (timers(process), process.cuptis) == (["events"], [])
        assert_times_are_true(process, "events")
        assert_traffic_is_true(process)


def test_nothing_is_lost_when_a_profiler_starts_amid_launches(traced_together, workload, profiler):
    command = [workload("profiled"), "amid", profiler(), "subscribe"]
    run = traced_together(dict.fromkeys(range(3), command), timer="cupti13")
    stalls = sum(map(excuse_stalls, run.processes.values()))
    for process in run.processes.values():
        seen = Counter(process.output.split()[:-1])
        assert seen.pop("meanwhile") >= 2 * 19
        assert (seen, timers(process)) == ({"done": 1, "late": 1, "last": 1}, ["activity", "events"])
        assert timed_rows(process)["raw_name", "duration"].rows() == ground_truth(process, "name", "duration")
    assert sum(losses(run).values()) == stalls


def test_asked_for_activity_records_it_never_uses_events(traced_together, workload, profiler, tmp_path):
    program = workload("profiled")
    commands = {
        "alone": [program, "before"],
        "missing": [f"THAPI_CUPTI={tmp_path / 'libcupti.so.13'}", program, "before"],
        "ousted": [program, "after", profiler(), "subscribe"],
        "prefetch": [workload("cases"), "prefetches"],
    }
    run = traced_together(commands, timer="activity")
    assert {label: process.events for label, process in run.processes.items()} == dict.fromkeys(commands, 0)
    timed = {label: p.trace.device.drop_nulls("duration").height for label, p in run.processes.items()}
    assert timed == {"alone": 5, "missing": 0, "ousted": 2, "prefetch": 2}
    assert_traffic_is_true(run.processes["missing"])
    assert sum("CUDA commands were not timed, because" in line for line in messages(run.errors)) == 2
