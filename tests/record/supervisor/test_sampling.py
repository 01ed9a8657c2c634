"""iprof -s, on a device that the sampling process finds in place of NVIDIA's."""

import json
import os
import signal

import pytest
from support import messages, wait_until

import thapi_py
from thapi_py.record.supervisor import sampling
from thapi_py.store.problems import Code, Problem

SITE = """
import os, signal, sys, time, types

def find(settings):
    from thapi_py.telemetry.source import Device

    class Card(Device):
        name, reads = "card", 0

        def read(self):
            self.reads += 1
            if self.reads > 1 and os.environ.get("FAULT") == "crash":
                os.abort()
            if self.reads > 1 and os.environ.get("FAULT") == "hang":
                time.sleep(1000)
            return {"pwr": 50, "energy": 50 * time.monotonic(), "gtemp": 40}

        def notes(self):
            return ["card is pretended"]

    return [Card()]

sys.modules["thapi_py.telemetry.nvidia"] = types.SimpleNamespace(find=find)
"""


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(SITE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("THAPI_SYSFS", str(tmp_path / "site"))  # the machine's own RAPL may add a note


def power(tally):
    [row] = [row for row in tally["telemetry"] if (row["device"], row["metric"]) == ("card", "pwr")]
    return row


@pytest.mark.quick
def test_samples_enclose_the_calls(record, queries):
    run = record(queries, "3", options=["-s"])
    times, calls = run.trace.samples["time"], run.trace.calls
    assert times.min() < calls["start"].min() <= (calls["start"] + calls["duration"]).max() < times.max()
    counter = run.trace.samples.filter(device="card", metric="energy")["value"]
    assert power(run.tally)["energy"] == pytest.approx(counter[-1] - counter[0])
    assert messages(run.errors) == ["telemetry: card is pretended"]


def test_a_job_with_no_calls_samples_once_and_keeps_it_in_the_summary(iprof, tmp_path):
    options = ["-s", "-j", "--keep", "summary", "--trace-output", tmp_path / "t"]
    done = iprof(*options, "true", prefix=["mpiexec.mpich", "-n", "2"])
    row = power(json.loads(done.stdout))
    assert (row["hosts"], row["mean"], row["peak"]) == (1, pytest.approx(50), 50) and row["energy"] > 0
    assert [each.name for each in tmp_path.glob("t/*/*")] == ["thapi_summary.parquet"]
    assert done.stderr.count("card is pretended") == 1


def test_a_crashing_library_harms_nothing(record, queries):
    run = record(queries, "3", options=["-s"], env={"FAULT": "crash"})
    assert run.calls()["clGetPlatformInfo"] == 3
    assert "telemetry: the sampling process was killed by signal 6" in run.errors
    assert run.trace.samples.filter(device="card", metric="gtemp")["value"].to_list() == [40]


def test_a_hanging_library_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "hang")
    monkeypatch.setattr(sampling, "_STOP_SECONDS", 0.1)
    process = sampling.Sampling(tmp_path, tmp_path)
    process.begin()
    hung = Problem(Code.TELEMETRY, "telemetry: the sampling process hung, so later samples are missing")
    assert process.stop()[-1] == hung
    assert thapi_py.open(tmp_path).samples.filter(device="card", metric="gtemp")["value"].to_list() == [40]


def test_samples_survive_a_kill(launch):
    run = launch("-s", "sh", "-c", "echo running; exec cat")
    run.line()
    [sampler] = run.processes("thapi-sampler")
    os.kill(sampler, signal.SIGKILL)
    run.process.kill()
    run.finish()
    wait_until(lambda: not run.processes(), "the supervisor has saved the trace")
    assert set(thapi_py.open(run.trace).samples.filter(device="card", metric="gtemp")["value"]) == {40}
