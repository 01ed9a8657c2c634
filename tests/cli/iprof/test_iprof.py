import json
import os
import re
import shutil

import pytest
from support import messages

import thapi_py


@pytest.fixture
def saxpy(build):
    return build("opencl/saxpy.c", "-lOpenCL")


@pytest.mark.quick
def test_help_and_version(iprof):
    assert "--backend-level" in iprof("-h").stdout
    assert iprof("-v").stdout == f"iprof (thapi-py) {thapi_py.__version__}\n"


@pytest.mark.quick
def test_demo_program(record, saxpy):
    run = record(saxpy, options=["-b", "opencl"])
    assert run.output == "y[999999] = 201\n"
    assert run.commands() == {"saxpy": 100, "clEnqueueWriteBuffer": 2, "clEnqueueReadBuffer": 1}
    assert run.traffic() == {"clEnqueueWriteBuffer": 8_000_000, "clEnqueueReadBuffer": 4_000_000}
    assert messages(run.errors) == []


def test_no_analysis_then_replay_of_the_newest(iprof, saxpy, tmp_path):
    iprof("--no-analysis", "true")
    live = iprof("--no-analysis", saxpy)
    assert live.stdout == "y[999999] = 201\n"
    location = re.fullmatch(r"THAPI: Trace location: (.*)\n", live.stderr)[1]
    assert re.fullmatch(r"thapi--\d{4}-\d\d-\d\dT[\d:+-]+(_1)?", os.path.basename(location))
    replay = iprof("-r")
    assert replay.stderr == live.stderr
    assert "1 Hostnames | 1 Processes | 1 Threads |" in replay.stdout


def test_trace_replays_without_its_manifest(replay, record, saxpy):
    run = record(saxpy)
    (run.folder / "thapi_manifest.json").unlink()
    assert json.loads(replay("-j", run.folder).stdout) | {"run": run.tally["run"]} == run.tally


def test_metadata(iprof, replay):
    done = iprof(
        "--metadata", "sh", "-c", "exit 4", status=4, env={"LTTNG_UST_THAPI_METADATA": "run \x1b[2J"}
    )
    lines = done.stdout.splitlines()
    assert lines[:3] == ["Metadata", "", "command: sh -c 'exit 4'"]
    assert {"exit status: 4", f"hosts: {os.uname().nodename}", "run \\x1b[2J"} < set(lines)
    assert "run \x1b[2J" in json.loads(replay("--metadata", "-j").stdout)["metadata"]


def test_debug_goes_to_stderr(iprof):
    done = iprof("--debug", "-j", "true")
    assert any("LD_PRELOAD=" in each for each in messages(done.stderr))
    assert json.loads(done.stdout)


def test_several_traces_add_up_and_one_named_twice_counts_once(replay, upstream):
    basic, clinfo = upstream("cl_basic") / "trace", upstream("cl_clinfo") / "trace"
    tally = json.loads(replay("-j", basic, clinfo, basic / "node0").stdout)
    assert tally["host"]["1"]["data"]["Total"]["call"] == 58 + 192


def test_layout_of_2023(iprof, upstream, tmp_path):
    recording = upstream("cl_basic")
    shutil.copytree(recording / "trace/node0/ust", tmp_path / "lttng-traces/iprof-20230717-101500/0/ust")
    assert iprof("-j", "-r").stdout.strip() == (recording / "tally.json").read_text().strip()
    assert "Hostname: node0" in iprof("-e", "-r").stdout


def test_levels_filter_and_say_what_they_hide(replay, upstream):
    trace = upstream("cl_basic") / "trace"
    hidden = replay("--backend-level", "ze:1,hip:0", trace)
    assert hidden.stdout == ""
    assert messages(hidden.stderr) == [
        "--backend-level leaves out cl (with 388.30us of device time); add all:LEVEL to keep the rest"
    ]
    kept = replay("-j", "--backend-level", "ze:1,all:7", trace)
    assert list(json.loads(kept.stdout)["host"]) == ["7"]
    assert messages(kept.stderr) == []


@pytest.mark.parametrize(("backends", "warnings"), [("all", 0), ("cl,cxi", 1)])
def test_only_a_named_backend_is_missed(record, saxpy, backends, warnings):
    run = record(saxpy, options=["-b", backends])
    assert run.errors.count("can only be replayed") == warnings
    assert run.trace.device.height == 103


def test_backend_level_never_changes_what_is_recorded(record, saxpy):
    run = record(saxpy, options=["--backend-level", "ze:1"])
    assert "host" not in run.tally
    assert run.trace.device.height == 103
