"""A trace's state is told by codes, and by fixed sentences only in the traces that have no codes."""

import json

import pytest

from thapi_py import ThapiError
from thapi_py.store import job_outcome
from thapi_py.store.job_state import JobState, NodeState
from thapi_py.store.manifest import FILE_NAME, Manifest
from thapi_py.store.problems import Code, Problem

pytestmark = pytest.mark.quick


def load(folder, **members):
    (folder / FILE_NAME).write_text(json.dumps({"format": 1} | members))
    return Manifest.load(folder / FILE_NAME)


@pytest.mark.parametrize(
    ("sentence", "code"),
    [
        (
            "the recording did not finish (it was killed, or is still running), so its last events",
            "unfinished",
        ),
        ("the trace is partial: a, b (ranks 2-3) did not finish recording, having died", "unfinished"),
        ("the trace is partial: rank 1 was killed by signal 9 (Killed)", "partial"),
        ("the trace is partial: ranks 4-7 never started under iprof", "partial"),
        ("telemetry: the sampling process hung, so later samples are missing", "telemetry"),
        ("on a, b and 1,200 more: telemetry: no device answered", "telemetry"),
        ("on a: the disk had no room for the last 4,096 bytes of events", "other"),
        ("/jobs that did not finish/telemetry: 1/app is linked statically", "other"),
    ],
)
def test_the_sentences_of_format_1(tmp_path, sentence, code):
    assert load(tmp_path, problems=[sentence]).problems == [(code, sentence)]


def test_a_stored_code_holds_whatever_the_words(tmp_path):
    problems = [Problem(Code.UNFINISHED, "reworded"), Problem(Code.OTHER, "telemetry: no")]
    Manifest(problems=problems).save(tmp_path)
    assert Manifest.load(tmp_path / FILE_NAME).problems == problems
    assert json.loads((tmp_path / FILE_NAME).read_text())["problems"] == ["reworded", "telemetry: no"]


def test_a_nodes_codes_reach_the_manifest(tmp_path):
    shared = JobState(tmp_path)
    shared.create()
    shared.post("a", NodeState("node0", "done", {"0": 0}, problems=[Problem(Code.TELEMETRY, "reworded")]))
    shared.post("b", NodeState("node1", "running", {"1": None}))
    manifest = job_outcome.completed(Manifest(ranks=3), shared.states())
    assert [each.code for each in manifest.problems] == ["unfinished", "partial", "telemetry"]
    assert manifest.problems[-1].text == "on node0: reworded"


def test_a_nodes_state_with_a_member_of_a_later_release(tmp_path):
    shared = JobState(tmp_path)
    shared.create()
    (tmp_path / "thapi_job" / "nodes" / "a").write_text('{"host": "node0", "endings": {"0": 3}, "new": 1}')
    assert shared.state("a") == NodeState("node0", endings={"0": 3})


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (None, "iprof was killed, and app with it"),
        (139, "app ended with status 139, which stands for signal 11 (Segmentation fault)"),
        *((status, None) for status in (0, 1, 128, 255)),
    ],
)
def test_what_a_status_alone_says(tmp_path, status, said):
    problems = load(tmp_path, command=["app"], exit_status=status).problems
    assert [each.text.partition("cut short: ")[2] for each in problems] == ([said] if said else [])


def test_a_code_of_a_later_release(tmp_path):
    assert load(tmp_path, problems=["a text"], problem_codes=["new"]).problems == [(Code.OTHER, "a text")]


@pytest.mark.parametrize("codes", [[], ["other", "other"], 7, None])
def test_damaged_codes(tmp_path, codes):
    with pytest.raises(ThapiError, match="is damaged"):
        load(tmp_path, problems=["a problem"], problem_codes=codes)
