"""``--device-timer``, the search for CUPTI, and what a trace says about its timers."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import messages
from support.activity_writer import ACTIVITY, CUDA, EVENTS, HIP, KERNEL, NO_TIMER, TIMED, ActivityWriter

import thapi_py
from thapi_py.ingest import save_summary
from thapi_py.record import profiling_libraries

NO_CUPTI, RIVAL = "libcupti was not found", "the program started a profiler of its own"
GET_CUPTI = "install thapi-py[cuda13] (or [cuda12] for a CUDA 12 driver), or set THAPI_CUPTI to its path"
LIBRARY = "/lib/libcupti.so.13"
SHOW = ("sh", "-c", 'echo "$THAPI_DEVICE_TIMER $THAPI_CUPTI_PATH"')


def written(*steps, backend=CUDA, host="node", pids=(100,)):
    """A step is a timer and its text, or None for a command. Timings come last."""
    trace, issued = ActivityWriter(host, backend=backend), []
    for trace.pid in pids:
        trace.write("thapi:rank", rank=trace.pid // 100)
        with trace.call("cuInit"):
            pass
        for step in steps:
            if step:
                trace.timer(*step)
            else:
                with trace.call("cuLaunchKernel"):
                    issued.append((trace.pid, trace.command("k", KERNEL)))
    for trace.pid, number in issued:
        trace.close(number, TIMED, 5, 5)
    return trace


@pytest.mark.parametrize(
    ("backend", "steps", "expected"),
    [
        (CUDA, [(ACTIVITY, LIBRARY), None], None),
        (CUDA, [(EVENTS, "--device-timer is events"), None], None),
        (CUDA, [(EVENTS, NO_CUPTI)], None),
        (CUDA, [(ACTIVITY, LIBRARY), None, (EVENTS, RIVAL)], None),
        (
            CUDA,
            [(ACTIVITY, LIBRARY), None, (EVENTS, RIVAL), None],
            f"some CUDA commands were timed with events, because {RIVAL}",
        ),
        (
            CUDA,
            [(EVENTS, NO_CUPTI), None],
            f"CUDA commands were timed with events, because {NO_CUPTI}; {GET_CUPTI}",
        ),
        (
            CUDA,
            [(NO_TIMER, RIVAL), None],
            f"CUDA commands were not timed, because {RIVAL}; "
            "to use events, record without `iprof --device-timer activity`",
        ),
        (
            HIP,
            [(EVENTS, "rocprofiler-sdk was not found"), None],
            "HIP commands were timed with events, because rocprofiler-sdk was not found; "
            "install rocprofiler-sdk, from ROCm 6.2 or later",
        ),
    ],
)
def test_a_fallback_is_told_once_if_it_timed_anything(replay, tmp_path, backend, steps, expected):
    for host in "ab":
        written(*steps, backend=backend, host=host, pids=(100, 200)).save(tmp_path / "job" / host)
    assert messages(replay(tmp_path / "job").stderr) == ([expected] if expected else [])


def test_timers_are_in_python_and_json_with_or_without_the_raw_trace(replay, read, tmp_path):
    job, steps = tmp_path / "job", [(ACTIVITY, LIBRARY), None, (EVENTS, RIVAL)]
    written(*steps, host="a", pids=(100, 200)).save(job / "a" / "ust")
    written(*steps, None, host="b", pids=(300,)).save(job / "b" / "ust")
    raw = read(job).timers
    assert raw.sort("pid", "time").drop("time").rows() == [
        row
        for host, rank in (("a", 1), ("a", 2), ("b", 3))
        for row in (
            (host, rank, 100 * rank, "cuda", "activity", LIBRARY, True),
            (host, rank, 100 * rank, "cuda", "events", RIVAL, host == "b"),
        )
    ]
    for dropped in (None, "a", "b"):
        if dropped:
            save_summary(job / dropped)
            shutil.rmtree(job / dropped / "ust")
        assert thapi_py.open(job).timers.equals(raw)
        done = replay("-j", job)
        assert json.loads(done.stdout)["timers"] == [
            {"backend": "cuda", "timer": "activity", "detail": LIBRARY, "processes": 3},
            {"backend": "cuda", "timer": "events", "detail": RIVAL, "processes": 1},
        ]
        assert messages(done.stderr) == [f"some CUDA commands were timed with events, because {RIVAL}"]


@pytest.mark.parametrize("timer", [None, "activity", "events"])
def test_the_program_gets_the_setting(record, tmp_path, timer):
    toolkit = cupti_in(tmp_path / "toolkit" / "lib64")
    env = {"CUDA_HOME": str(toolkit.parent), "THAPI_DEVICE_TIMER": "left over", "VIRTUAL_ENV": ""}
    run = record(*SHOW, options=["--device-timer", timer] if timer else [], env=env | {"CONDA_PREFIX": ""})
    setting, _, folders = run.output.strip().partition(" ")
    assert (setting, folders.split(":")[0]) == (timer or "auto", "" if timer == "events" else str(toolkit))
    manifest = json.loads((run.folder / "thapi_manifest.json").read_text())
    assert (manifest["format"], manifest["device_timer"]) == (2, setting)


def test_each_rank_gets_the_setting(iprof):
    done = iprof("--no-analysis", "--device-timer=events", *SHOW, prefix=["mpiexec.mpich", "-n", "2"])
    assert done.stdout.split() == ["events", "events"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-r", "--device-timer", "auto"], "is for recording"),
        (["--device-timer", "cupti", "true"], "invalid choice"),
        (["--device-timer", "events", "--no-profile", "true"], "times no command"),
    ],
)
def test_bad_usage(iprof, options, said):
    assert said in iprof(*options, status=1).stderr


def cupti_in(folder, major=13):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"libcupti.so.{major}").touch()
    return folder


def test_where_cupti_is_looked_for(tmp_path):
    packages = "lib/python3.12/site-packages/nvidia"
    expected = [
        cupti_in(tmp_path / "mine"),
        cupti_in(tmp_path / "v[e]nv" / packages / "cu13/lib"),
        cupti_in(tmp_path / "conda" / packages / "cuda_cupti/lib", 12),
        cupti_in(tmp_path / "home/extras/CUPTI/lib64"),
        cupti_in(tmp_path / "path/lib64", 12),
        cupti_in(tmp_path / "conda/lib"),
        cupti_in(tmp_path / "nvcc/targets/x86_64-linux/lib"),
    ]
    cupti_in(tmp_path / "home/lib64", 11)
    (tmp_path / "path/lib").symlink_to("lib64")
    for folder in ("nvcc/bin", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "nvcc/bin/nvcc").touch(0o755)
    (tmp_path / "bin/nvcc").symlink_to(tmp_path / "nvcc/bin/nvcc")
    names = {"THAPI_CUPTI_PATH": "mine", "VIRTUAL_ENV": "v[e]nv", "CONDA_PREFIX": "conda", "PATH": "bin"}
    names |= {"CUDA_HOME": "home", "CUDA_PATH": "path"}

    found = profiling_libraries.cupti_folders({key: str(tmp_path / name) for key, name in names.items()})
    assert found[: len(expected)] == list(map(str, expected))
    assert not [each for each in found[len(expected) :] if each.startswith(str(tmp_path))]
    # From the dev extra.
    assert found[-2:] == [
        f"{sysconfig.get_path('platlib')}/nvidia/{each}/lib" for each in ("cu13", "cuda_cupti")
    ]


def test_recording_does_not_import_polars():
    code = "import sys, thapi_py.cli.iprof, thapi_py.record.run; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
