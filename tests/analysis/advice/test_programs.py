"""Each rule on a real program that has its fault, and on one that does the same work well."""

import sys
from pathlib import Path

import pytest
from support import FIXTURES, INCLUDE, sites

from thapi_py.analysis.advice.hosts import advise
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import discover

RULES = (
    *("tiny-copies", "pageable-copies", "wait-after-launch", "short-kernels"),
    *("allocation-in-loop", "compilation-in-loop", "failed-calls"),
)
# What the line that each is to name does.
CULPRITS = (
    "clEnqueueWrite",
    "clEnqueueWrite",
    "clFinish",
    "clEnqueueNDRange",
    "Buffer",
    "clBuild",
    "clEnqueueRead",
)


def found(run, region=None):
    advice, *_ = advise(discover([run.folder]), ReadOptions(region=region), lambda _: None)
    assert not advice.is_empty
    return {each.rule: each for each in advice.findings}


def test_each_fault_is_found_in_its_region(record, build):
    run = record(build("advice/faults.c", "-lOpenCL", INCLUDE), "faulty", options=["--stacks"])
    by_region = {rule: found(run, rule) for rule in RULES}
    assert [rule for rule in RULES if rule not in by_region[rule]] == []
    for rule, words in {
        "tiny-copies": "2000 copies of 64B",
        "pageable-copies": "36 copies to the device moved 301.99MB",
        "wait-after-launch": "998 of 1000 launches",
        "allocation-in-loop": "in 35 rounds",
        "compilation-in-loop": "6 of 7 builds",
        "failed-calls": "1 call(s) failed: clEnqueueReadBuffer",
    }.items():
        assert words in by_region[rule][rule].evidence
    for rule, function in zip(RULES, CULPRITS, strict=True):
        file, _, line = by_region[rule][rule].sites[0].rpartition(":")
        assert function in Path(file).read_text().splitlines()[int(line) - 1], rule


def test_python_code_that_leaves_the_device_idle(record, in_process):
    run = record(sys.executable, FIXTURES / "stacks/idle.py", options=["--cpu-samples"])
    finding, line = found(run)["idle-device"], sites.lines("idle.py")["prepare"]
    assert finding.at_stake == pytest.approx(int(run.output), rel=0.2)
    assert " ran prepare (" in finding.evidence and finding.sites[0] == line
    text = in_process("advise", run.folder).out
    assert f"\n   at {line}\n" in text
    in_process("report", run.folder, "-o", "report.html")
    assert f'<p class="site">at {line}</p>' in Path("report.html").read_text()


def test_a_sound_program_gets_no_advice(record, build):
    run = record(build("advice/faults.c", "-lOpenCL", INCLUDE), "sound")
    assert [found(run, region) for region in (None, *RULES)] == [{}] * 8


@pytest.mark.quick
def test_rank_imbalance(record, mpich_program):
    faulty, sound = (
        found(record(mpich_program, kind, options=["-b", "mpi"], prefix=["mpiexec.mpich", "-n", "2"]))
        for kind in ("faulty", "sound")
    )
    assert list(faulty) == ["rank-imbalance"]
    assert faulty["rank-imbalance"].where.startswith("rank 1 on ")
    assert faulty["rank-imbalance"].at_stake > 200_000_000  # half of 0.8 s, less the machine's noise
    assert sound == {}
