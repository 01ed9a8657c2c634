"""Runs that went wrong, as the first release recorded them. Never made again.

Format 1 stores their state as English sentences, in the manifest and in a job's node states. Calls are as
fixtures/format1/ending.c makes them, and NAME.replay.json has what that release's own `iprof -r` gave.
"""

import json
from collections import Counter

import pytest
from support import FIXTURES, counts, diagnostics, extract, messages

import thapi_py

# By trace: the ranks whose calls it has, its exit status, and a part of the first message.
EXPECTED = {
    "failed": ([0], 3, None),
    "killed": ([0], 137, "cut short"),
    "killed-summary": ([0], 137, "cut short"),
    "not_found": ([], 127, "no traced call was recorded"),
    "paused": ([], 0, "start was never called"),
    "static": ([], 0, "./static is linked statically"),
    "no_telemetry": ([0], 0, "telemetry: only the host is sampled"),
    "lost": ([], None, "TRACE/node is not there"),
    "unfinished": ([0], None, "the recording did not finish"),
    "unfinished_empty": ([], None, "the recording did not finish"),
    "rank_killed": ([0, 1, 2, 3], 137, "rank 2 was killed by signal 9"),
    "rank_killed_with_iprof": ([0, 1, 2, 3], None, "rank 3 was killed together with iprof"),
    "rank_unstartable": ([0, 1, 2], None, "rank 3 was killed together with iprof"),
    "rank_static": ([0, 1, 2], 0, "on node1: ./static is linked statically"),
    "rank_missing": ([0, 1, 2], None, "rank 3 never started under iprof"),
    "node_missing": ([0, 1], None, "ranks 2-3 never started under iprof"),
    "node_dead": ([0, 1, 2, 3], None, "node1 (ranks 2-3) did not finish recording"),
    "node_dead_reported": ([0, 2, 3], 137, "rank 0 was killed by signal 9"),
    "node_gone": ([0, 1], None, "node1 (ranks 2-3) did not finish recording"),
    "job_dead": ([0, 1, 2, 3], None, "node0, node1 (ranks 0-3) did not finish recording"),
}
NO_TABLES = ("killed-summary", "node_missing", "lost")
# The first release did not say this.
KILL = "the run may have been cut short: ./ending ended with status 137, which stands for signal 9 (Killed)"
LOSSES_OF_A_KILL = [
    ("commands_without_timing", "late", 1),
    ("recording_problems", KILL, 1),
    ("unfinished_calls", "hipDeviceSynchronize", 1),
    ("unfinished_regions", "solve", 1),
]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1_problems").resolve()
    extract(FIXTURES / "format1" / "problems.tar.xz", folder)
    assert {each.parent.name for each in folder.glob("*/thapi_manifest.json")} == EXPECTED.keys()
    return folder


def expected_messages(trace, released):
    """Those of the first release, and the causes that it stored and did not show."""
    said = messages(released["stderr"])
    if trace.name == "lost":
        [cause] = json.loads((trace / "thapi_manifest.json").read_text())["problems"]
        return [f"{said[0]}; when it was recorded, {cause}"]
    hint = "(`iprof -r` on that host reads it, if it is still there)"
    said = [each.replace("on this machine;", f"on this machine {hint};") for each in said]
    said = [each.replace("by --start-paused", "by `iprof --start-paused`") for each in said]
    return [KILL, *said] if trace.name.startswith("killed") else said


def replayed_as_released(replay, trace, option):
    """The tally and the messages, which like the status must be those of the first release."""
    released = json.loads(trace.with_suffix(".replay.json").read_text())[option]
    done = replay("-j", option, trace, status=released["status"])
    said, tally = messages(done.stderr.replace(str(trace), "TRACE")), json.loads(done.stdout or "{}")
    assert said == expected_messages(trace, released)
    for cut in said:
        if "metadata" in tally and cut.startswith(
            (KILL, "the trace is partial", "the recording did not finish")
        ):
            tally["metadata"].remove(f"incomplete: {cut}")
    expected = json.loads(released["stdout"] or "{}")
    for row in expected.get("telemetry", ()):  # the release's rounding could put a mean past the peak
        row["mean"] = row["mean"] and min(row["mean"], row["peak"])
    assert tally == expected
    return tally, said


@pytest.mark.parametrize("name", EXPECTED)
def test_replay(traces, replay, name):
    ranks, status, first = EXPECTED[name]
    tally, said = replayed_as_released(replay, traces / name, "--metadata")
    assert first in said[0] if first else said == []
    found = counts(tally["host"]["1"])["hipGetDevice"] if "host" in tally else 0
    assert found == sum(10 + rank for rank in ranks)
    statuses = [line for line in tally.get("metadata", []) if line.startswith("exit status")]
    assert statuses == ([] if status is None else [f"exit status: {status}"])


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith(("rank", "node", "job"))])
def test_a_job_by_rank(traces, replay, name):
    """A rank without calls counts in the spread only if the job is whole."""
    replayed_as_released(replay, traces / name, "--by-rank")


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in NO_TABLES])
def test_tables(traces, name):
    trace = thapi_py.open(traces / name)
    ranks = trace.calls.filter(name="hipGetDevice")["rank"].fill_null(0)
    assert Counter(ranks) == {rank: 10 + rank for rank in EXPECTED[name][0]}
    stored = json.loads((traces / f"{name}.replay.json").read_text())["--metadata"]
    released = expected_messages(traces / name, stored)
    problems = trace.diagnostics.filter(name="recording_problems")["detail"]
    assert {each.replace(str(traces / name), "TRACE") for each in problems} == {
        each for each in released if not each.startswith(("1 ", "no traced call", "recording was paused"))
    }


def test_what_a_kill_cuts_short(traces, read):
    trace = read(traces / "killed")
    assert sorted(diagnostics(trace)) == LOSSES_OF_A_KILL
    assert trace.calls.filter(trace.calls["duration"].is_null())["name"].to_list() == [
        "solve",
        "hipDeviceSynchronize",
    ]
    assert trace.device["name", "duration", "region"].rows() == [("late", None, "solve")]


def test_every_reader_follows_the_link_of_a_host_that_was_never_saved(traces, read):
    assert (traces / "unfinished" / "node").is_symlink()
    assert read(traces / "unfinished").calls["name"].to_list() == ["hipGetDevice"] * 10
