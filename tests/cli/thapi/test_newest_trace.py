"""A command that is given no trace reads the newest, and says which."""

import json
import os

import pytest
from support.ctf_writer import TraceWriter

COUNT = "SELECT name, COUNT(*) AS n FROM calls GROUP BY name"


@pytest.fixture
def saved(tmp_path):
    """Two traces in the home. The newer, of one clFinish, has the name that sorts first."""
    folders = []
    for name, function, time in (("thapi--b", "clFlush", 1000), ("thapi--a", "clFinish", 2000)):
        trace = TraceWriter()
        trace.event(f"lttng_ust_opencl:{function}_entry")
        trace.event(f"lttng_ust_opencl:{function}_exit", errcode_ret_val=0)
        folders.append(tmp_path / "thapi-traces" / name)
        trace.save(folders[-1])
        os.utime(folders[-1], (time, time))
    return folders


@pytest.mark.parametrize(
    ("words", "written"),
    [
        (["query", COUNT], None),
        (["export", "--format=csv", "-o", "out"], "out/calls.csv"),
        (["report"], "report.html"),
    ],
    ids=["query", "export", "report"],
)
def test_the_newest_is_read_and_named(saved, in_process, tmp_path, words, written):
    done = in_process(*words)
    shown = (tmp_path / written).read_text() if written else done.out
    assert "clFinish" in shown and "clFlush" not in shown
    assert f"reading the newest trace, {saved[1]}\n" in done.err


def test_advise_names_the_newest(saved, in_process):
    assert f"reading the newest trace, {saved[1]}\n" in in_process("advise").err


def test_iprof_names_the_newest(saved, replay):
    done = replay()
    assert "clFinish" in done.stdout and f"THAPI: Trace location: {saved[1]}\n" in done.stderr


def test_a_trace_that_is_named_is_read_in_silence(saved, in_process):
    done = in_process("query", saved[0], COUNT, "-j")
    assert json.loads(done.out) == [{"name": "clFlush", "n": 1}]
    assert "newest" not in done.err


def test_no_trace_at_all(in_process, tmp_path):
    assert f"there is no trace in {tmp_path}/thapi-traces" in in_process("advise", status=1).err


@pytest.mark.parametrize("words", [["thapi-traces/thapi--a"], ["my trace"], ["./mistyped"]])
def test_forgotten_sql(saved, in_process, tmp_path, words):
    (tmp_path / "my trace").mkdir()
    assert "the SQL is missing" in in_process("query", *words, status=1).err


def test_sql_without_quotes(saved, in_process):
    assert "put the SQL in quotes" in in_process("query", *COUNT.split(), status=1).err
