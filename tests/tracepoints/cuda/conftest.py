import functools
import importlib.metadata
import itertools
import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from support import FIXTURES, unavailable

CUPTI_PACKAGES = {12: "nvidia-cuda-cupti-cu12", 13: "nvidia-cuda-cupti"}
RECORDS = {"KERNEL": "Kernel", "COPY": "Memcpy", "PEER": "MemcpyPtoP", "FILL": "Memset"}
SHARED = ["-shared", "-fPIC", "-O0"]


@functools.cache
def installed(package, name):
    try:
        files = importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        unavailable(f"{package} is not installed")
    return next(Path(each.locate()) for each in files if each.name == name)


@pytest.fixture(scope="session")
def headers():
    """NVIDIA's own, from the nvidia-cuda-runtime package."""
    return installed("nvidia-cuda-runtime", "cuda.h").parent


@pytest.fixture(scope="session")
def driver(build, headers):
    sources = sorted((FIXTURES / "cuda" / "driver").glob("*.c"))
    flags = [*SHARED, "-Wl,-soname,libcuda.so.1,-Bsymbolic-functions", f"-isystem{headers}"]
    return Path(build(*sources, *flags, name="libcuda.so.1"))


@pytest.fixture(scope="session")
def real_cupti():
    """NVIDIA's library of that major version."""
    return lambda major: installed(CUPTI_PACKAGES[major], f"libcupti.so.{major}")


@pytest.fixture(scope="session")
def cupti_flags(headers, shared_folder):
    """For compiling against NVIDIA's headers of that version, as fixtures/cuda/cupti/stand_in.h says."""

    @functools.cache
    def flags(major):
        folder = installed(CUPTI_PACKAGES[major], "cupti_activity.h").parent
        names = re.findall(r"_CBID_(cu\w+) +=", (folder / "cupti_driver_cbid.h").read_text())
        callbacks = "".join(f"CALLBACK({name})\n" for name in names)
        generated = shared_folder.once(
            ["callbacks", major], lambda to: (to / "callbacks.inc").write_text(callbacks)
        )
        text = (folder / "cupti_activity.h").read_text()
        found = [f"-isystem{each}" for each in (folder, headers, FIXTURES / "cuda" / "cupti", generated)]
        for macro, name in RECORDS.items():
            newest = max(map(int, re.findall(rf"}} CUpti_Activity{name}(\d+);", text)))
            found.append(f"-D{macro}_RECORD=CUpti_Activity{name}{newest}")
        return found

    return flags


@pytest.fixture(scope="session")
def cupti(build, driver, cupti_flags):
    """The stand-in for that major version."""

    def library(major):
        name, sources = f"libcupti.so.{major}", sorted((FIXTURES / "cuda" / "cupti").glob("*.c"))
        flags = [*SHARED, f"-Wl,-soname,{name},-Bsymbolic-functions", *cupti_flags(major), driver]
        return Path(build(*sources, *flags, name=name))

    return library


@pytest.fixture
def workload(build, headers, driver):
    """Builds a program of fixtures/cuda/, linked with the stand-in unless there are other flags."""
    return lambda name, *flags: build(f"cuda/{name}.c", "-O0", f"-isystem{headers}", *(flags or [driver]))


@pytest.fixture(params=["events", "cupti13"])
def timer(request):
    return request.param


def add_ground_truth(process, ground_truth, pids):
    """The ``executed`` commands, counts of ``events`` and ``driver_calls``, and the ``cuptis`` at work."""
    lines = [each for each in map(json.loads, ground_truth.read_text().splitlines()) if each["pid"] in pids]
    (process.pid,) = {each["pid"] for each in lines}
    process.executed = sorted((each for each in lines if "duration" in each), key=lambda each: each["tid"])
    process.events = sum(each["kind"] == "event" for each in lines)
    process.driver_calls = sum(each["count"] for each in lines if each["kind"] == "calls")
    process.cuptis = [Path(each["library"]).resolve() for each in lines if each["kind"] == "cupti"]


@pytest.fixture
def traced(record_unchanged, driver, cupti, tmp_path):
    """Like ``record_unchanged``, with the ground truth.

    ``version=11080`` sets CUDA_STAND_IN_VERSION, and so on. ``timer`` is "events", or "cupti12" or
    "cupti13" for a stand-in.
    """
    files = (tmp_path / f"cuda_ground_truth{number}.jsonl" for number in itertools.count())

    def run(*command, timer, options=(), **settings):
        ground_truth = settings["ground_truth"] = next(files)
        env = {f"CUDA_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        env["LD_LIBRARY_PATH"] = str(driver.parent)
        env["THAPI_CUPTI"] = str(cupti(12 if timer == "cupti12" else 13))
        options = [*options, "--device-timer=events"] if timer == "events" else options
        done = record_unchanged(*command, options=options, env=env)
        add_ground_truth(done, ground_truth, set(done.trace.calls["pid"]))
        done.timer = timer
        return done

    return run


@pytest.fixture
def case(traced, workload):
    """Traces one case of fixtures/cuda/cases.c."""
    return lambda name, **keywords: traced(workload("cases"), name, **keywords)


@pytest.fixture
def traced_together(record, driver, cupti, tmp_path):
    """Traces several commands in one job, which costs little more than one. Each may begin with NAME=VALUE.

    ``timer`` is "cupti13" or a value of --device-timer; only "auto" leaves CUPTI to be searched for.
    The result's ``processes`` has each one's ground truth, ``output``, ``status`` and part of the ``trace``.
    """

    def run(commands, *, timer="auto", env=None):
        stems = {label: tmp_path / f"process{number}" for number, label in enumerate(commands)}
        script = ["ulimit -c 0"]
        for label, stem in stems.items():
            words = ["env", f"CUDA_STAND_IN_GROUND_TRUTH={stem}.jsonl", *map(str, commands[label])]
            script.append(f"{shlex.join(words)} > {shlex.quote(f'{stem}.out')}; echo $?")
        env = {"LD_LIBRARY_PATH": str(driver.parent)} | (env or {})
        options = [] if timer.startswith("cupti") else [f"--device-timer={timer}"]
        if timer != "auto":
            env["THAPI_CUPTI"] = str(cupti(13))
        done = record("sh", "-c", "\n".join(script), options=options, env=env)
        done.processes = {}
        for (label, stem), status in zip(stems.items(), done.output.split(), strict=True):
            process = SimpleNamespace(status=int(status), output=stem.with_suffix(".out").read_text())
            add_ground_truth(process, stem.with_suffix(".jsonl"), set(done.trace.calls["pid"]))
            names, own = ("calls", "device", "traffic", "timers"), pl.col("pid") == process.pid
            process.trace = SimpleNamespace(**{name: getattr(done.trace, name).filter(own) for name in names})
            done.processes[label] = process
        return done

    return run
