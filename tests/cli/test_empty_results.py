"""Every command gives the same reason for the same empty trace."""

import pytest
from support import messages
from support.ctf_writer import TraceWriter

from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem

pytestmark = pytest.mark.quick

CASES = {
    "no calls": ({}, "no traced call was recorded"),
    "a note on telemetry": (
        {"problems": [Problem(Code.TELEMETRY, "no sensor")]},
        "no traced call was recorded",
    ),
    "paused": ({"start_paused": True}, "start was never called"),
    "lost": ({"problems": [Problem(Code.OTHER, "the disk was full")]}, "the disk was full"),
}


def empty(folder, **described):
    trace = TraceWriter("node")
    trace.event("lttng_ust_thapi:name", name_id=1, text="")
    trace.save(folder / "node" / "ust")
    Manifest(hosts=["node"], **described).save(folder)
    return folder


@pytest.mark.parametrize(("described", "reason"), CASES.values(), ids=CASES)
def test_the_reason(described, reason, replay, in_process, tmp_path):
    trace = empty(tmp_path / "trace", **described)
    for said in (
        replay(trace).stderr,
        replay(trace, "--timeline=t.pftrace").stderr,
        in_process("report", trace).err,
        in_process("advise", trace).err,
        in_process("diff", trace, trace, status=1).err,
    ):
        assert reason in said


def test_a_loss_is_not_blamed_on_the_program(replay, tmp_path):
    trace = empty(tmp_path / "trace", **CASES["lost"][0])
    assert messages(replay(trace).stderr) == ["the disk was full"]


def test_a_filter_that_selects_nothing_is_an_error(replay, in_process, tmp_path):
    trace, only = empty(tmp_path / "trace"), "--region=absent"
    for said in (
        *(replay(trace, only, *view, status=1).stderr for view in ([], ["-t"], ["--timeline=t.pftrace"])),
        *(in_process(name, trace, only, status=1).err for name in ("report", "advise")),
        in_process("diff", trace, trace, only, status=1).err,
        in_process("query", trace, "SELECT * FROM calls", only, status=1).err,
        in_process("export", trace, "-o", "tables", only, status=1).err,
    ):
        assert "there is no region named 'absent'" in said
