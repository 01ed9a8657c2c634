import functools
import gc
import itertools
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from polars.testing import assert_frame_equal
from support import FIXTURES, IPROF, REPOSITORY, TIMEOUT, Run, extract, unavailable
from support.shared import SharedFolder

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.iprof.command import _iprof
from thapi_py.cli.thapi import app
from thapi_py.ingest import ReadOptions, read_tables
from thapi_py.record.doctor import cuda_devices
from thapi_py.store.sources import discover

CC = ("cc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread")

has_gpu = functools.cache(cuda_devices)


def pytest_configure():
    """Under nohup, or in a script's background, programs would inherit deafness to the tests' signals."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # exec resets a handler to the default


def pytest_collection_finish():
    """Spares the garbage collector from going through all that was imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU with a working driver")


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """A folder of this worker's own."""
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, request):
    """A ``SharedFolder`` that all workers have in common."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "shared"
    folder.mkdir(exist_ok=True)
    return SharedFolder(folder)


@pytest.fixture(autouse=True)
def private_home(tmp_path, scratch, shared_folder, monkeypatch):
    """No test touches the user's traces or caches."""
    monkeypatch.setenv("THAPI_HOME", str(tmp_path))
    monkeypatch.setenv("LTTNG_HOME", str(tmp_path))
    # Under a limit on file sizes, Python would leave a cut .pyc for every later run. scripts/setup compiles.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch / "cache"))
    monkeypatch.setenv("POCL_CACHE_DIR", str(shared_folder.path / "pocl"))


@pytest.fixture(scope="session")
def build(shared_folder):
    """Compiles a file of fixtures/, once per run for each set of flags, and gives the binary's path."""

    def compile_(source, *flags, name=None, compiler=CC):
        name = name or Path(source).stem
        command = [*compiler, "-o", name, FIXTURES / source, *flags]
        folder = shared_folder.once(command, lambda folder: subprocess.run(command, check=True, cwd=folder))
        return str(folder / name)

    return compile_


@pytest.fixture(scope="session")
def nvcc(build):
    """Like ``build``, for this machine's NVIDIA GPU."""
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc in PATH")
    return lambda source, *flags: build(source, compiler=["nvcc", "-O2", "-arch=native", *flags])


@pytest.fixture(scope="session")
def ze_driver(build):
    """The stand-in Level Zero driver, for ZE_ENABLE_ALT_DRIVERS."""
    sources = sorted((FIXTURES / "ze" / "driver").glob("*.c"))
    return build(*sources, "-shared", "-fPIC", name="libze_stand_in.so")


@pytest.fixture
def mpich_program(build):
    """Its argument is "sound", or "faulty" for a rank that keeps the other waiting."""
    return build("advice/ranks.c", compiler=["mpicc.mpich", "-Wall", "-Wextra", "-Werror"])


@pytest.fixture
def iprof():
    """Runs iprof with these arguments, and expects that status unless it is None."""

    def run(*arguments, status=0, env=None, prefix=(), **keywords):
        done = subprocess.run(
            [*prefix, IPROF, *arguments],
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=TIMEOUT,
            env=os.environ | (env or {}),
            **keywords,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def in_process(tmp_path, monkeypatch, capfd, caplog):
    """Runs ``thapi`` in ``tmp_path`` without starting Python again. Gives its ``out`` and ``err``."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capfd.readouterr()
        caplog.clear()
        try:
            ended, problem = app._thapi([str(each) for each in arguments]), ""
        except ThapiError as error:
            ended, problem = error.status, str(error)
        out, err = capfd.readouterr()
        assert ended == status, problem
        return SimpleNamespace(out=out, err="\n".join([err, *caplog.messages, problem]))

    return run


@pytest.fixture
def replay(capfd):
    """Like ``iprof`` with ``-r``, without starting Python again, which takes longer than most replays."""

    def run(*arguments, status=0):
        capfd.readouterr()
        ended = console.status_of("iprof", _iprof, ["-r", *map(str, arguments)])
        stdout, stderr = capfd.readouterr()
        assert ended == status, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run


# -r refuses these.
_FOR_RECORDING = {"--device-timer", "--keep", "-s", "--sample", "--start-paused", "--traced-ranks"}


@pytest.fixture
def record(iprof, replay, tmp_path, request):
    """Traces a command, with the JSON tally kept apart from the program's output.

    The tests of iprof itself, in cli/ and record/, get the tally that it prints after the run. The others
    are about what is in the trace, and get their tally from ``replay`` where it can serve.
    """
    numbers = itertools.count()
    is_about_iprof = request.path.relative_to(REPOSITORY / "tests").parts[0] in ("cli", "record")

    def run(*command, options=(), **keywords):
        folder = tmp_path / f"trace{next(numbers)}"
        report = folder.with_suffix(".json")
        options = ["--json", "--analysis-output", report, *options]
        replays = not is_about_iprof and "prefix" not in keywords and not _FOR_RECORDING.intersection(options)
        analysis = "--no-analysis" if replays else "--analysis"
        done = iprof("--trace-output", folder, analysis, *options, "--", *command, **keywords)
        errors = done.stderr
        if replays and folder.exists():
            # -r refuses these too, but needs none of them to give the same tally.
            recorded = ("--device-timer=", "--stacks", "--cpu-samples")
            options = [each for each in options if not str(each).startswith(recorded)]
            said = replay(*options, folder).stderr.splitlines(keepends=True)
            errors += "".join(line for line in said if line not in done.stderr)
        return Run(done.returncode, done.stdout, errors, folder, report)

    return run


@pytest.fixture(scope="session")
def upstream(scratch):
    """Unpacks one of upstream's recordings: a folder with trace/ and what upstream printed for it."""

    def unpack(name):
        if not (scratch / name).exists():
            extract(FIXTURES / "upstream" / f"{name}.tar.xz", scratch)
        return scratch / name

    return unpack


def data_with(part):
    """The first folder of test data that has this part, if any."""
    named = os.environ.get("THAPI_TEST_DATA")
    folders = [Path(named)] if named else [REPOSITORY / ".test-data", REPOSITORY.parent / "shared" / "data"]
    return next((folder.resolve() for folder in folders if (folder / part).is_dir()), None)


@pytest.fixture(scope="session")
def third_party():
    """Other people's recordings, which are not ours to ship."""
    command = shlex.join(["scripts/fetch-test-data", *filter(None, [os.environ.get("THAPI_TEST_DATA")])])
    return data_with("ctf") or unavailable(f"no third-party recordings; run {command}")


@pytest.fixture(scope="session")
def unpublished():
    """The folder with the output of aiu-smi and likwid-bench. Nobody can fetch it, so even CI may skip."""
    if not (folder := data_with("counters/aiu-smi")):
        pytest.skip("no recordings of aiu-smi and likwid-bench, which no public repository has")
    return folder / "counters"


@pytest.fixture
def read(tmp_path):
    """The tables of a folder or a TraceWriter, checked to be the same for each reader and batch size."""
    numbers = itertools.count()

    def tables(trace):
        folder = trace if isinstance(trace, Path) else trace.save(tmp_path / f"written{next(numbers)}")
        files = discover([folder])
        expected = read_tables(files, ReadOptions("direct"))
        for options in (ReadOptions("babeltrace2"), ReadOptions("direct", 1), ReadOptions("babeltrace2", 7)):
            for name, table in read_tables(files, options).items():
                assert_frame_equal(table, expected[name])
        return SimpleNamespace(**expected, folder=folder)

    return tables
