"""Programs that are hard to trace give the right counts, or are told why there are none."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import THREADLESS, heavy, losses, messages

from thapi_py.record import untraceable


@pytest.fixture
def closer(build):
    return build("launcher/closer.c", "-lOpenCL")


@pytest.mark.parametrize(
    ("kind", "count", "step"), [("threads", 64, 200), ("children", 48, 1), heavy("children", 200, 1)]
)
def test_a_crowd(record, build, kind, count, step):
    """On one core, the threads fill its ring several times while some are preempted inside an event."""
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if kind == "threads" else []
    program = build("launcher/crowd.c", "-lOpenCL")
    run = record(*pinned, program, kind, str(step), str(count), env=THREADLESS)
    made = dict(map(int, line.split()) for line in run.output.splitlines())
    assert sorted(made.values()) == [step * n for n in range(1, count + 1)]
    calls = run.trace.calls.filter(name="clGetPlatformInfo")
    assert Counter(calls["tid"]) == made
    assert calls["pid"].n_unique() == (1 if kind == "threads" else count)
    assert messages(run.errors) == []


@pytest.mark.parametrize("way", ["close", "closefrom", "close_range", "dup2"])
def test_program_that_closes_all_descriptors(record, closer, way):
    run = record(closer, way, env=THREADLESS)
    assert run.output == "40 untouched, from 3 to 42\n" * 2
    assert run.calls()["clGetPlatformInfo"] == 200_007
    assert messages(run.errors) == []


def test_descriptors_closed_behind_the_c_library(record, closer):
    """LTTng can no longer wake its consumer, so a ring may overflow. Each call is then counted as lost."""
    run = record(closer, "syscall", env=THREADLESS)
    assert run.output == "40 untouched, from 3 to 42\n" * 2
    missing = 200_007 - run.calls()["clGetPlatformInfo"]
    lost = losses(run).get(("lost_events", None), 0)
    assert 0 <= missing <= lost <= 2 * missing  # a call is two events
    said = messages(run.errors)
    assert any(each.startswith(f"{lost:,} event") for each in said) if lost else said == []


@pytest.fixture
def claim(record, build):
    def run(limits):
        program = build("launcher/claimer.c", "-lOpenCL")
        done = record("prlimit", f"--nofile={limits}", program, env=THREADLESS)
        assert done.output == "0 written to or closed\n" * 2 + "0 of 997 left open\n"
        return done

    return run


def test_lttng_takes_no_number_below_the_soft_limit(claim):
    run = claim("1024:4096")
    assert run.calls()["clGetPlatformInfo"] == 200_007
    assert messages(run.errors) == []


def test_program_that_takes_lttngs_numbers_keeps_its_files(claim):
    run = claim("1024")
    assert messages(run.errors)[0].startswith("a process took descriptor 513 from LTTng with dup2")
    assert run.calls() == {"clGetPlatformIDs": 1, "clGetPlatformInfo": 7}


@pytest.fixture
def limited(record, build):
    """Runs a case of fixtures/launcher/limits.c."""
    program = build("launcher/limits.c", "-lOpenCL")
    return lambda case, limits="1024:4096": record("prlimit", f"--nofile={limits}", program, case)


@pytest.mark.parametrize(
    ("case", "output", "calls"),
    [("watches_its_limit", "1024 -1", 1), ("exits_with_none_left", "1023", 1), ("fails_to_dup", "-1", 2)],
)
def test_a_program_near_its_limit_sees_nothing_of_lttng(limited, case, output, calls):
    run = limited(case)
    assert (run.output.strip(), run.calls(), messages(run.errors)) == (output, {"clRetainContext": calls}, [])


def test_the_numbers_that_select_takes_are_the_programs(limited):
    assert int(limited("opens_many", "4096").output) == 2 + 1000


def test_a_child_without_a_descriptor_to_complain_with(limited):
    [message] = messages(limited("forks_with_none_left").errors)
    assert message.startswith("a process could not connect to LTTng")


def test_forks_after_the_end_are_not_blamed_on_the_limit(limited):
    [message] = messages(limited("leaves_a_child_that_forks").errors)
    assert "still running" in message


def test_process_with_too_few_descriptors_for_lttng(iprof, queries):
    """With these it gets as far as asking for the buffers, so that there is a trace without events."""
    done = iprof(
        "prlimit", "--nofile=11", queries, input="", status=None, env={"LTTNG_UST_REGISTER_TIMEOUT": "300"}
    )
    assert any(each.startswith("a process could not connect to LTTng") for each in messages(done.stderr))
    assert "damaged" not in done.stderr


def test_own_preload_sees_each_call_once(record, build, closer):
    own = build("launcher/own_preload.c", "-shared", "-fPIC")
    script = 'LD_PRELOAD="$LD_PRELOAD:$1" exec "$0" close'
    run = record("sh", "-c", script, closer, own, env=THREADLESS)
    assert run.output.splitlines()[-1] == "saw 200000 and 1"
    assert run.calls()["clGetPlatformInfo"] == 200_007


def test_static_program(record, iprof, build):
    program = build("launcher/nothing.c", "-static")
    run = record(program)
    expected = [f"{program} is linked statically, so its own calls are not traced; link it dynamically"]
    assert messages(run.errors) == messages(iprof("-r", run.folder).stderr) == expected


def test_what_counts_as_static(build, tmp_path):
    assert "statically" in untraceable.reason(build("launcher/nothing.c", "-static-pie"))
    dynamic = build("launcher/nothing.c")
    linker = subprocess.run(["ldd", dynamic], capture_output=True, text=True, check=True).stdout.split()[-2]
    (tmp_path / "cut").write_bytes(Path(dynamic).read_bytes()[:70])
    for path in (dynamic, linker, tmp_path / "cut", __file__):
        assert untraceable.reason(str(path)) is None


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to give a file away")
@pytest.mark.parametrize(("mode", "owner", "cause"), [(0o4755, 4242, "setuid"), (0o2755, 4242, "setgid")])
def test_setuid_program(iprof, tmp_path, mode, owner, cause):
    program = shutil.copy(shutil.which("id"), tmp_path)
    os.chown(program, owner, owner)
    os.chmod(program, mode)
    if f"={owner}" not in subprocess.run([program], capture_output=True, text=True).stdout:
        assert untraceable.reason(program) is None
        pytest.skip("the kernel ignores these bits here")
    [message] = messages(iprof(program).stderr)
    assert message.startswith(f"{program} is {cause}, so the dynamic linker ignores LD_PRELOAD")

    os.chown(program, os.getuid(), os.getgid())
    os.chmod(program, mode)
    assert untraceable.reason(program) is None
