import csv
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from support import FIXTURES, TIMEOUT

from thapi_py.views import smi as view

# The machine's own GPUs would take the first ids.
SMI = [
    sys.executable,
    "-c",
    "import sys; sys.modules['polars'] = None\n"
    "from thapi_py.telemetry import monitor; monitor._SOURCES = ('host', 'spyre')\n"
    "from thapi_py.cli import thapi; thapi.main()",
    "smi",
    "-d0.05",
]


@pytest.fixture(autouse=True)
def no_spyre(tmp_path, monkeypatch):
    for name in [each for each in os.environ if "AIU" in each]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AIUSMI_METRIC_FILE", f"{tmp_path}/metrics.%BUSID")
    monkeypatch.setenv("MEMORY_TRACKING_FOLDER", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def smi(*arguments, status=0):
    done = subprocess.run([*SMI, *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def test_a_live_file_beside_a_missing_one():
    with subprocess.Popen(
        [sys.executable, FIXTURES / "spyre/writer.py", "live"], stdout=subprocess.PIPE
    ) as writer:
        try:
            writer.stdout.readline()
            done = smi("dmon", "-s", "live", "-gA", "-c4", "gone")
        finally:
            writer.kill()
    lines = done.stdout.splitlines()
    assert lines[:2] == ["#MetricFile,0,live", "#MetricFile,1,gone"]
    rows = list(csv.DictReader(lines[2:]))
    assert [row["ID"] for row in rows] == ["0", "1"] * 4
    busy = [row for row in rows[::2] if float(row["rdmem GiB/s"] or 0)]
    keys = ("pwr W", "gtemp C", "wrmem GiB/s", "pt_act %", "actmem GiB", "smact %")
    assert {tuple(map(row.get, keys)) for row in busy} == {("75.0", "50.6", "0.000", "83.00", "", "")}
    assert list(rows[1].values())[5:] == [""] * 15
    assert done.stderr.count("spyre1: gone cannot be read") == 1


MODEL = {
    "kind": "thapi pt_act model",
    "format": 1,
    "idle_power": 25,
    "curve": {
        "threshold": 40,
        "intercept": 1.5,
        "slope": 2,
        "base": 10,
        "rise": 25,
        "steepness": 9,
        "midpoint": 50,
    },
}


def test_a_fitted_model_gives_pt_act(tmp_path):
    (tmp_path / "model").write_text(json.dumps(MODEL))

    def shown(*options):
        lines = smi("-s", "-c4", "--pt-act-model=model", *options, "live").stdout.splitlines()
        return {row["pt_act %"] for row in csv.DictReader(lines[1:]) if float(row["rdmem GiB/s"] or 0)}

    with subprocess.Popen(
        [sys.executable, FIXTURES / "spyre/writer.py", "live"], stdout=subprocess.PIPE
    ) as writer:
        try:
            writer.stdout.readline()
            assert (shown(), shown("--idle-power=55")) == ({"22.50"}, {"41.50"})  # at 75 W
        finally:
            writer.kill()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": None}, "is not a model from `thapi fit-pt-act`"),
        ({"format": 2}, "upgrade thapi-py"),
        ({"idle_power": float("nan")}, "idle_power must be a number"),
        ({"curve": []}, "threshold must be a number"),
        ({}, "-f would overwrite it"),
    ],
)
def test_models_that_are_refused(in_process, tmp_path, changes, message):
    (tmp_path / "model").write_text(text := json.dumps(MODEL | changes))
    assert (
        message
        in in_process("smi", "-c1", "--pt-act-model=model", "-f", "out" if changes else "model", status=1).err
    )
    assert [each.read_text() for each in tmp_path.iterdir()] == [text]


def test_ids_and_filename(tmp_path):
    done = smi("-c1", "-i", "1,7", "-f", "out", "a", "b")
    lines = (tmp_path / "out").read_text().splitlines()
    assert lines[:2] == ["#MetricFiles", "# 1 b"]
    [row] = [line.split() for line in lines[4:]]
    assert (row[0], row[5:], done.stdout) == ("1", ["-"] * 10, "")
    assert "skipping id 7" in done.stderr and "spyre0" not in done.stderr


def test_with_no_device_it_shows_the_host():
    done = smi("-c1")
    names, _, row = [line.split() for line in done.stdout.splitlines()]
    assert names[3:] == ["hostcpu", "hostmem"]
    assert row[0] == "-" and 0 < float(row[4]) <= 100
    assert "looked for Spyre metric files" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, None])
def test_it_ends_cleanly(number):
    with subprocess.Popen(
        SMI,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert [process.stdout.readline()[:1] for _ in range(3)] == [b"#", b"#", b" "]
        process.send_signal(number) if number else process.stdout.close()
        assert process.wait(TIMEOUT) == 0
        assert len(process.stderr.readlines()) == 1


def test_outputs_that_are_refused(tmp_path):
    (tmp_path / "metrics").write_bytes(b"AiuM")
    assert "is a metric file" in smi("-c1", "-f", "metrics", status=1).stderr
    assert (tmp_path / "metrics").read_bytes() == b"AiuM"
    assert "is a metric file" in smi("-c1", "-f", "./later", "later", status=1).stderr
    assert "cannot write to 'no/out'" in smi("-c1", "-f", "no/out", status=1).stderr


@pytest.mark.parametrize("word", ["-d0", "-dnan", "-dx", "-c0", "-gX", "-i0,x", "--idle-power=inf", "."])
def test_bad_options(word, in_process):
    assert re.search(r"is not .*thapi smi --help", in_process("smi", word, status=1).err)


def test_text_stays_text():
    devices = [view.Listed(0, "nvidia0", "\x1b[2J\n", False), view.Listed(1, "spyre0", "=A1,b", True)]
    assert view.Csv([]).heading(devices).splitlines()[:2] == [
        r"#Device,0,nvidia0,\x1b[2J\n",
        '#MetricFile,1,"\'=A1,b"',
    ]
    assert view.Text([]).heading(devices).splitlines()[1] == r"# 0 nvidia0 \x1b[2J\n"


def test_a_small_value_is_not_shown_as_zero():
    line = view.Csv(view.columns("D")).line(0, time.gmtime(0), {"busy": 0.1, "rdmem": 1, "wrmem": 0})
    assert line == "0,19700101,00:00:00,,,,,1,0.001,0.000,,,,\n"
