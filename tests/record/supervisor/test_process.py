"""Runs stay apart, and nothing stays behind."""

import contextlib
import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest
from support import messages, wait_until

import thapi_py

as_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root; every other test runs as this user")


def query_count(folder):
    return thapi_py.open(folder).calls.filter(name="clGetPlatformInfo").height


@pytest.fixture
def open_folder():
    """One that other users can reach, unlike pytest's."""
    folder = Path(tempfile.mkdtemp(prefix="thapi-test-"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_two_runs_at_once_never_mix(launch, queries):
    runs = {count: launch(queries, str(count)) for count in (1000, 3000)}
    for run in runs.values():
        assert run.line() == "ready"
    for count, run in runs.items():
        assert run.finish() == 0
        assert query_count(run.trace) == count
        assert thapi_py.open(run.trace).calls["pid"].n_unique() == 1
        assert not run.leftovers()


def test_temporary_folders_are_private(launch):
    run = launch("sh", "-c", 'echo "$THAPI_LTTNG_HOME"; cat')
    folders = [Path(run.line()), *run.temporary.iterdir()]
    assert [stat.S_IMODE(each.stat().st_mode) for each in folders] == [0o700, 0o700]
    assert run.finish() == 0
    assert not any(each.exists() for each in folders)


def test_the_daemons_sockets_are_private_whatever_the_umask(launch, queries):
    script = 'echo "$THAPI_LTTNG_HOME"; exec "$0"'
    run = launch("sh", "-c", script, queries, prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    home = Path(run.line())
    assert run.line() == "ready"
    held = set()
    for pid in run.processes("lttng-"):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                held.add(os.readlink(descriptor))
    sockets = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    addresses = [Path(each[7]) for each in sockets if len(each) > 7 and f"socket:[{each[6]}]" in held]
    assert addresses and all(each.is_relative_to(home) for each in addresses)
    assert {stat.S_IMODE(each.stat().st_mode) for each in (home, *run.temporary.iterdir())} == {0o700}
    assert run.finish() == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigkill_saves_the_trace_and_leaves_nothing(launch, stuck, send):
    run = launch(stuck)
    run.line()
    assert run.processes("lttng-consumerd")
    send(run.process.pid, signal.SIGKILL)
    run.wait_until_clean()
    assert not any(each.is_symlink() for each in run.trace.iterdir())
    assert thapi_py.open(run.trace).device.height == 3


STALLED = """
import os, sys, time

if os.path.basename(sys.argv[0]) == "iprof":
    from thapi_py.record.program import Program

    start = Program.start
    Program.start = lambda *arguments: (start(*arguments), time.sleep(1000))
"""


@pytest.mark.parametrize("is_rank", [False, True])
def test_sigkill_as_the_program_starts(launch, stuck, tmp_path, is_rank):
    """On a busy node, the program can get far before iprof has a CPU again."""
    (tmp_path / "sitecustomize.py").write_text(STALLED)
    rank = {"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "1", "PALS_APID": str(tmp_path)} if is_rank else {}
    run = launch(stuck, env={"PYTHONPATH": str(tmp_path)} | rank)
    run.line()
    run.process.kill()
    run.wait_until_clean()
    assert thapi_py.open(run.trace).device.height == 3


def test_a_program_that_cannot_start_leaves_nothing(launch, tmp_path):
    (program := tmp_path / "app").write_text("#!/no/such/shell\n")
    program.chmod(0o755)
    run = launch(program)
    assert run.finish() == 127
    assert not run.trace.exists() and not run.leftovers()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("stage", ["thapi-supervise", "lttng-sessiond"])
def test_killed_during_start_up(launch, held_lttng, tmp_path, number, stage):
    # This lttng holds the start-up at its last step, so the signal always comes before the program.
    gate, ran = tmp_path / "gate", tmp_path / "ran"
    run = launch("touch", ran, env=held_lttng("start"))
    wait_until(lambda: run.processes(stage), f"{stage} runs")
    os.killpg(run.process.pid, number)
    gate.touch()
    assert run.finish() == (128 + number if number == signal.SIGTERM else -number)
    run.wait_until_clean()
    assert not ran.exists()
    assert not run.trace.exists()


@pytest.mark.parametrize(
    ("victim", "reason"), [("lttng-sessiond", "daemon died"), ("lttng-consumerd", "LTTng")]
)
def test_program_outlives_a_dead_daemon(launch, queries, victim, reason):
    run = launch(queries, "1000000")
    run.line()
    for pid in run.processes(victim):
        os.kill(pid, signal.SIGKILL)
    assert run.finish() == 0
    assert any("recording ended before the program did" in m and reason in m for m in messages(run.errors))
    assert "clGetPlatformIDs" in run.output
    assert not run.leftovers()


def test_very_long_tmpdir_and_odd_paths(iprof, queries, tmp_path):
    temporary = tmp_path.joinpath(*["très long dossier %s " * 8] * 8)
    temporary.mkdir(parents=True)
    home = tmp_path / "mes données: 1"
    program = shutil.copy(queries, tmp_path / "prögram with spaces")
    live = iprof(program, "5", env={"TMPDIR": str(temporary), "THAPI_HOME": str(home)}, input="")
    [folder] = (home / "thapi-traces").iterdir()
    assert query_count(folder) == 5
    assert "ready\n" + iprof("-r", env={"THAPI_HOME": str(home)}).stdout == live.stdout
    assert not list(temporary.iterdir())


def test_trace_moves_between_file_systems(record, queries):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        run = record(queries, "7", env={"TMPDIR": memory}, input="")
        assert not os.listdir(memory)
    assert query_count(run.folder) == 7


@as_root
def test_as_an_ordinary_user(launch, queries, open_folder):
    # The one capability lets it read a Python that is installed in root's home.
    user = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    (open_folder / "own").mkdir()
    os.chown(open_folder / "own", 4242, 4242)
    program = shutil.copy(queries, open_folder)
    env = {"TMPDIR": str(open_folder / "own"), "XDG_CACHE_HOME": str(open_folder / "cache")}
    run = launch(program, "11", prefix=user, folder=open_folder, env=env)
    assert run.line() == "ready"
    assert run.finish() == 0, run.errors
    assert query_count(run.trace) == 11
    assert {each.stat().st_uid for each in run.trace.rglob("*")} == {4242}
    assert not run.leftovers()
    assert not list((open_folder / "own").iterdir())


@as_root
def test_as_root_without_user_namespaces(launch, build, queries):
    """TMPDIR is inside a folder that only root can enter, where the daemon cannot write."""
    run = launch(queries, "13", prefix=[build("launcher/without_namespaces.c")])
    assert run.line() == "ready"
    assert {Path(f"/proc/{pid}").stat().st_uid for pid in run.processes("lttng-sessiond")} != {0}
    assert run.finish() == 0, run.errors
    assert query_count(run.trace) == 13
    assert {each.stat().st_uid for each in run.trace.rglob("*")} == {0}
    assert not run.leftovers()
