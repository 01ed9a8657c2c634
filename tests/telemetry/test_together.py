"""Every source at once, through each of the three ways to sample. Expected values are the stand-ins'."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from pytest import approx
from support import FIXTURES, TIMEOUT

from thapi_py.analysis import telemetry
from thapi_py.ingest import telemetry as ingest_telemetry
from thapi_py.tables.schemas import SAMPLES

WATTS = {"nvidia0": 250, "nvidia1": 70.5, "amd0": 123, "intel0": 300, "intel1": 200, "spyre0": 75}
SECONDS = "1.2"  # a rate needs two polls in a row that no write disturbs, even on a busy machine
SAMPLER = f"""
import time, thapi_py
with thapi_py.Sampler(interval=0.1) as sampler:
    time.sleep({SECONDS})
print(sampler.summary().write_json())
"""


@pytest.fixture
def env(nvml, sysman, amdgpu, tmp_path):
    live = str(tmp_path / "live")
    with subprocess.Popen(
        [sys.executable, FIXTURES / "spyre/writer.py", live], stdout=subprocess.PIPE
    ) as writer:
        try:
            writer.stdout.readline()
            yield os.environ | nvml | sysman | amdgpu | {"AIUSMI_METRIC_FILE": live, "AIUSMI_OPTS": ""}
        finally:
            writer.kill()


def check(summary):
    means = {(row["device"], row["metric"]): row["mean"] for row in summary}
    assert {device: mean for (device, metric), mean in means.items() if metric == "pwr"} == approx(WATTS)
    assert {key: mean for key, mean in means.items() if key[1] == "smact"} == approx(
        {("nvidia0", "smact"): 62.5}
    )
    assert means["spyre0", "rdmem"] == approx(400 * 2**30, rel=0.5)
    assert {row["device"] for row in summary if row["energy"]} == set(WATTS)


def test_smi(env):
    command = [Path(sys.executable).with_name("thapi"), "smi", "-s", "-gA", "-d0.15", "-c1"]
    lines = subprocess.check_output(command, env=env, text=True, timeout=TIMEOUT).splitlines()
    rows = list(csv.DictReader(line for line in lines if not line.startswith("#")))
    assert [float(row["pwr W"]) for row in rows] == list(WATTS.values())
    assert [row["smact %"] for row in rows] == ["62.5", "", "", "", "", ""]


def check_against_theory(in_process, path):
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 4, "vocab_size": 9}
    Path("config.json").write_text(json.dumps(config))
    answer = json.loads(in_process("llm-memory", ".", "--dtype=fp32", "--json", "--measured", path).out)
    found = {each["device"]: each for each in answer["measured"]}
    assert (found["nvidia0"]["share_of_peak"], found["nvidia0"]["memory_bytes"]) == (approx(0.4), 2 * 2**30)
    return found


def test_a_log_of_smi_beside_the_theory(env, in_process):
    command = [Path(sys.executable).with_name("thapi"), "smi", "-gA", "-d0.25", "-c5", "-f", "log"]
    subprocess.run(command, env=env, timeout=TIMEOUT, check=True)
    assert check_against_theory(in_process, "log")["ID 5"]["read_bandwidth"] == approx(400 * 2**30, rel=0.5)


def test_sampler(env):
    check(json.loads(subprocess.check_output([sys.executable, "-c", SAMPLER], env=env, timeout=TIMEOUT)))


def test_iprof(env, record, in_process):
    run = record("sleep", SECONDS, options=["-s"], env=env)
    check(run.tally["telemetry"])
    check_against_theory(in_process, run.folder)


def test_the_time_that_a_device_is_silent_adds_no_energy():
    rows = [("h", "host", "hostmem", second * 10**9, 5.0) for second in range(11)]
    rows += [("h", "spyre0", "pwr", second * 10**9, watts) for second, watts in ((1, 50.0), (10, 100.0))]
    summary = telemetry.summary(
        ingest_telemetry.condensed(pl.DataFrame(rows, SAMPLES, orient="row")), per_host=True
    )
    assert summary.filter(metric="pwr").select("mean", "energy").row(0) == (75, 150)
