"""What the commands print, from Python. tests/analysis/diff has ``thapi_py.diff``."""

import io
import json
import re
import shutil
import signal

import polars as pl
import pytest
from support.activity_writer import COPY, DEVICE, KERNEL, PAGEABLE, TIMED, ActivityWriter

import thapi_py
from thapi_py.api import trace as trace_module
from thapi_py.ingest import save_summary
from thapi_py.store.manifest import Manifest

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::RuntimeWarning")]

US = 1000
NAME = "solve<b>$x$"


def written(folder, **described):
    """1,000 copies of 16 B that take 20 us each, then in the region "step" one kernel of 500 us."""
    trace = ActivityWriter()
    for _ in range(1000):
        with trace.call("cuMemcpy", 20 * US) as start:
            trace.close(trace.command("cuMemcpy", COPY, 16, (PAGEABLE, DEVICE)), TIMED, start + US, US)
    with trace.region("step"), trace.call("cuLaunchKernel", 5 * US) as start:
        trace.close(trace.command(NAME, KERNEL), TIMED, start + 5 * US, 500 * US)
    trace.save(folder / "node" / "ust")
    described = {"command": ["./app", "<i>\x1b"], "hosts": ["node"], "exit_status": 0} | described
    Manifest(elapsed=2 * 10**9, **described).save(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return written(tmp_path_factory.mktemp("trace"))


def test_the_tally(folder):
    trace = thapi_py.open(folder)
    rows = trace.tally().filter(pl.col("section") != "host")["section", "name", "total", "calls"]
    assert [tuple(each.values()) for each in rows.to_arrow().to_pylist()] == [
        ("device", "cuMemcpy", 1000 * US, 1000),
        ("device", NAME, 500 * US, 1),
        ("traffic", "cuMemcpy", 16000, 1000),
    ]
    assert trace.tally(region="step")["name"].to_list() == ["step", "cuLaunchKernel", NAME]
    assert trace.tally(time_range=(0, 0.0002)).filter(section="host")["calls"].to_list() == [10]


@pytest.mark.parametrize("option", ["extended", "by_rank", "self_time", "kernel_verbose"])
def test_the_tally_is_the_commands(folder, replay, option):
    frame = thapi_py.open(folder).tally(backends="cuda:2,region", **{option: True})
    printed = replay("--csv", "-b", "cuda:2,region", f"--{option.replace('_', '-')}", folder).stdout
    assert frame.equals(pl.read_csv(io.StringIO(printed), schema=frame.schema))
    assert printed.splitlines()[0].split(",") == frame.columns


def test_advice_is_the_commands(folder, in_process):
    trace, printed = thapi_py.open(folder), json.loads(in_process("advise", folder, "--json").out)
    findings = trace.findings()
    assert findings["rule"][0] == "tiny-copies"
    assert findings["share"][0] == pytest.approx(20 / 20.5, abs=0.03)
    assert findings.drop("share").to_dicts() == printed["findings"]
    assert trace.device_use().to_dicts() == printed["devices"]
    assert trace.device_use()["busy"].to_list() == [1500 * US]
    assert trace.bandwidths().rows() == [("pageable to device", 1000, 16000, 1000 * US)]
    nothing = trace.findings(region="step")
    assert (nothing.height, nothing.schema) == (0, findings.schema)


def test_the_repr_and_the_html_form(folder, monkeypatch):
    trace = thapi_py.open(folder)
    assert repr(trace) == f"<Trace {folder}; ./app '<i>\\x1b', 2.00s, node>"
    html = trace._repr_html_()
    assert "<tr><td>solve&lt;b&gt;$x$</td><td>500.00us</td><td>1</td></tr>" in html
    assert "Elapsed: 2.00s wall time" in html and "<i>" not in html
    monkeypatch.setattr(trace_module, "_MOST_TO_TALLY", 1000)
    assert "<table" not in trace._repr_html_()


def test_a_crash_is_never_silent(tmp_path):
    trace = thapi_py.open(written(tmp_path, exit_status=128 + signal.SIGSEGV))
    assert "Segmentation fault" in repr(trace) and "Segmentation fault" in trace._repr_html_()
    for method in (trace.tally, trace.findings, trace.findings, trace.plot):
        with pytest.warns(RuntimeWarning, match="Segmentation fault") as heard:
            method()
        assert [each.filename for each in heard] == [__file__]


def test_a_summary_has_a_tally_and_no_findings(tmp_path, monkeypatch):
    save_summary(written(tmp_path / "run") / "node")
    shutil.rmtree(tmp_path / "run" / "node" / "ust")
    monkeypatch.chdir(tmp_path)
    trace = thapi_py.open("run")
    monkeypatch.chdir("/")
    assert trace.tally().filter(name=NAME)["total"].to_list() == [500 * US]
    assert "totals only" in repr(trace)
    with pytest.raises(thapi_py.ThapiError, match="needs the raw trace"):
        trace.findings()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("tally", {"region": "absent"}, "no region named 'absent'"),
        ("findings", {"region": "absent"}, "no region named 'absent'"),
        ("tally", {"region": 5}, "not the name of a region"),
        ("tally", {"by_site": True}, "needs stacks"),
        ("tally", {"backends": ["mpi", "cdua"]}, "did you mean cuda"),
        ("tally", {"extended": True, "by_rank": True}, "either"),
        *(("tally", {"time_range": each}, "not a time range") for each in ("12", (2, 1), (-1, None), 3)),
    ],
)
def test_bad_arguments(folder, method, arguments, message):
    with pytest.raises(thapi_py.ThapiError, match=re.escape(message)):
        getattr(thapi_py.open(folder), method)(**arguments)


def test_a_plot_that_does_not_exist(folder):
    with pytest.raises(thapi_py.ThapiError, match="choose from communication"):
        thapi_py.open(folder).plot("pie")
