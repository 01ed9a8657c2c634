"""One line with the cause and the cure, a non-zero status, and the program never runs."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import TIMEOUT, messages


@pytest.fixture
def refused(iprof, replay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=1, **keywords):
        if arguments[:1] == ("-r",) and not keywords:
            done = replay(*arguments[1:], status=status)
        else:
            done = iprof(*arguments, status=status, **keywords)
        assert done.stdout == ""
        # Only exec can tell that a program is unfit, and the trace's location is printed before that.
        said = done.stderr.splitlines()[done.stderr.startswith("THAPI: Trace location") and status > 1 :]
        assert len(said) == 1, done.stderr
        assert not (tmp_path / "ran").exists()
        assert not list(tmp_path.glob("thapi-traces/*"))
        return messages(done.stderr)[0]

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-b", "opnecl"], "unknown backend 'opnecl'; did you mean cl?"),
        (["--backend", "cdua"], "unknown backend 'cdua'; did you mean cuda?"),
        (["-b", ""], "unknown backend ''; choose from cl, "),
        (["-b", "cl:x"], "bad level 'x' for cl; use a whole number"),
        (["--backend-level", "cl:-1"], "bad level '-1' for cl"),
        (["--backend-level", "cl:"], "bad level '' for cl"),
        (["-b", "cxi"], "cxi can only be replayed, from upstream's traces; to record, choose from cl"),
        (["-m", "most"], "invalid choice: 'most'"),
        (["--max-name-size", "big"], "'big' is not a length"),
        (["--debug", "9"], "invalid choice"),
        (["--jsno"], "unknown option --jsno; did you mean --json?"),
        (["--m"], "--m is ambiguous; write --max-name-size or --metadata"),
        (["--archive"], "this release does not have upstream iprof's --archive; leave it out"),
        (["--trace-output", "."], "exists; remove it or give another --trace-output"),
        (["--trace-output", "/proc/no/trace"], "cannot create /proc/no/trace"),
        (["--analysis-output", "no/such/report"], "cannot create no/such/report"),
        (["--analysis-output", "."], "is a folder; name a file"),
    ],
)
def test_bad_options(refused, arguments, expected):
    assert expected in refused(*arguments, "touch", "ran")


@pytest.mark.quick
def test_no_program(refused):
    assert refused().startswith("no program given")
    assert "expected one argument" in refused("-b")


def test_missing_program(refused, tmp_path):
    assert refused("./nope", status=127) == "./nope: no such file; check the path"
    assert refused("nope", status=127) == "nope: command not found; check the name and PATH"
    shutil.copy("/bin/true", tmp_path / "here")
    assert "write ./here" in refused("here", status=127)


def test_program_that_cannot_run(refused, tmp_path):
    program = tmp_path / "app"
    program.write_bytes(b"\x7fELF\0\0 for another machine")
    assert "chmod +x" in refused("./app", status=126)
    program.chmod(0o755)
    assert "not a program for this machine" in refused("./app", status=126)
    program.write_text("#!/no/such/shell\n")
    assert "interpreter is missing" in refused("./app", status=127)
    assert "iprof -r" in refused(tmp_path, status=126)


def test_report_never_overwrites_the_program(refused, tmp_path):
    shutil.copy("/bin/true", tmp_path / "app")
    assert "is the program itself" in refused("--analysis-output", "app", "./app")


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["--trace-output", "x", "true"], {}),
        (["--analysis-output", "x", "true"], {}),
        (["-r", "x"], {}),
        (["true"], {"THAPI_HOME": "x"}),
        (["-r"], {"THAPI_HOME": "x"}),
    ],
)
def test_relative_path_in_a_removed_working_directory(refused, arguments, env):
    prefix = ["sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"]
    message = refused(*arguments, prefix=prefix, env=env)
    assert message == "x is relative to a working directory that was removed; change to one that exists"


def test_no_file_may_be_written(refused):
    assert "raise `ulimit -f`" in refused("touch", "ran", prefix=["prlimit", "--fsize=0"])


def test_lttng_not_installed(refused, tmp_path):
    message = refused(shutil.which("touch"), "ran", env={"PATH": str(tmp_path)})
    assert message == "LTTng is not installed (lttng is not on PATH); install lttng-tools"


def test_daemon_that_does_not_start(refused, tmp_path):
    broken = tmp_path / "lttng-sessiond"
    broken.write_text("#!/bin/sh\necho 'out of luck' >&2\nexit 1\n")
    broken.chmod(0o755)
    message = refused("touch", "ran", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert message == "lttng-sessiond did not start (out of luck); see `thapi doctor`"


def test_paths_that_hold_no_trace(refused, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "metadata").write_text("somebody else's file")
    (tmp_path / "file").touch()
    assert refused("-r", "empty") == "empty holds no trace; name a folder that iprof wrote"
    assert "No such file" in refused("-r", "gone")
    assert "Not a directory" in refused("-r", "file")
    assert "there is no trace in" in refused("-r")


@pytest.fixture
def copy(upstream, tmp_path):
    return shutil.copytree(upstream("cl_basic") / "trace", tmp_path / "copy")


@pytest.mark.parametrize("size", [0, 20, 5000])
def test_cut_metadata(refused, copy, size):
    os.truncate(next(copy.rglob("metadata")), size)
    assert "is cut short" in refused("-r", copy)


def remove_metadata(host):
    next(host.rglob("metadata")).unlink()


def remove_streams(host):
    for stream in list(host.rglob("*channel*")):
        stream.unlink()


def leave_a_dangling_link(host):
    shutil.rmtree(host)
    host.symlink_to(host.with_name("gone"))


def describe(root, *hosts):
    (root / "thapi_manifest.json").write_text(json.dumps({"format": 1, "hosts": hosts}))


@pytest.mark.parametrize(
    ("damage", "has_manifest", "expected"),
    [
        (remove_metadata, True, "has no metadata file"),
        (remove_metadata, False, "has no metadata file"),
        (remove_streams, True, "has no stream files"),
        (leave_a_dangling_link, True, "which does not exist"),
        (leave_a_dangling_link, False, "which does not exist"),
        (shutil.rmtree, True, "node0 is not there"),
    ],
)
def test_missing_data(refused, replay, copy, upstream, damage, has_manifest, expected):
    damage(copy / "node0")
    if has_manifest:
        describe(copy, "node0")
    message = refused("-r", copy)
    assert message.startswith("trace data is missing: ")
    assert expected in message

    shutil.copytree(upstream("cl_clinfo") / "trace/node0", copy / "node1")
    if has_manifest:
        describe(copy, "node0", "node1")
    partial = replay("-j", copy)
    assert messages(partial.stderr) == [message]
    assert json.loads(partial.stdout)["host"]["1"]["data"]["Total"]["call"] == 192


def test_empty_host_and_the_users_own_files_are_not_missing_data(replay, copy):
    (copy / "idle").mkdir()
    (copy / "plots").mkdir()
    (copy / "plots/tally.txt").write_text("mine")
    assert messages(replay(copy).stderr) == []
    describe(copy, "node0", "idle")
    assert messages(replay(copy).stderr) == []


def test_newer_format(refused, copy):
    (copy / "thapi_manifest.json").write_text(json.dumps({"format": 3}))
    assert "trace format 3" in refused("-r", copy)


@pytest.mark.parametrize("text", ["", "[]", '{"format": "1"}', '{"format": 1, "command": 3}'])
def test_damaged_manifest(refused, copy, text):
    (copy / "thapi_manifest.json").write_text(text)
    assert "is damaged" in refused("-r", copy)


def iprof_after(code, *arguments):
    """Runs iprof in a Python that has first run ``code``."""
    script = f"import sys; {code}; from thapi_py.cli.iprof import main; main()"
    command = [sys.executable, "-P", "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_a_reader_that_is_missing_is_refused_before_the_program_runs(tmp_path):
    without = "sys.modules['thapi_py.reader._babeltrace'] = None"
    done = iprof_after(without, "--reader", "babeltrace2", "touch", tmp_path / "ran")
    assert (done.returncode, (tmp_path / "ran").exists()) == (1, False)
    assert done.stderr.startswith("iprof: this needs babeltrace2")


def test_an_analysis_that_is_gone_by_the_end_of_the_run(tmp_path):
    done = iprof_after(
        "sys.modules['thapi_py.store.sources'] = None", "--trace-output", tmp_path / "t", "true"
    )
    _, message = done.stderr.splitlines()
    assert done.returncode == 1
    assert message.startswith("iprof: the analysis does not load")
    assert message.endswith(f"run `iprof -r {tmp_path}/t`")


def test_a_program_of_the_wheel_that_cannot_run(tmp_path):
    for name, mode in {"lttng": 0o755, "lttng-sessiond": 0o755, "lttng-consumerd": 0o644}.items():
        (tmp_path / name).touch(mode)
    code = f"import pathlib; from thapi_py.record.lttng import tools; folder = pathlib.Path('{tmp_path}')"
    done = iprof_after(f"{code}; tools.bundled = lambda: folder", "true")
    assert done.stderr.startswith(f"iprof: {tmp_path}/lttng-consumerd is missing or not executable")
