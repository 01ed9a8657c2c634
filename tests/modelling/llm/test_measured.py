"""Telemetry beside the theory, from logs and traces of made-up runs."""

import pytest
from pytest import approx
from support.ctf_writer import TraceWriter
from support.terminal import fitting

from thapi_py.store import samples

GIB = 2**30
STEP = 15_140_929_536  # bytes that a step of Llama 3.1 8B moves at a context of 1,000, to within a token
RUN = "--context", "1000", "--itl", "100ms"
# A long wait, loading, one sample of prefill, decoding that begins and ends within a sample, and a wait.
READS = [*[0.5] * 4000, 3, 3, 3, 190, 60, *[140, 141, 139] * 4, 30, 0, 0]
WRITES = [*[0] * 4000, 5, 5, 5, 9, 1, *[0.01] * 12, 0, 0, 0]


def text_log(columns, rows, heading=""):
    """``columns`` has each one's unit, and ``rows`` for each second the cells of each device."""
    lines = [heading, f"#ID Date      Time  hostcpu {' '.join(columns)}"]
    lines.append(f"#   YYYYMMDD  HH:MM:SS  % {' '.join(columns.values())}")
    for second, devices in enumerate(rows, 86_390):  # it passes midnight
        when = f"{20270131 if second < 86_400 else 20270201}  {second // 3600 % 24:02}:{second // 60 % 60:02}"
        lines += [f"  {id_} {when}:{second % 60:02} 9.5 {cells}" for id_, cells in enumerate(devices)]
    return "\n".join(lines) + "\n"


def as_csv(text, delimiter=","):
    _, names, units, *rows = (line.split() for line in text.splitlines())
    headings = [
        "ID",
        "Date (YYYYMMDD)",
        "Time (HH:MM:SS)",
        *map(" ".join, zip(names[3:], units[3:], strict=True)),
    ]
    rows = [[cell.replace(".", ",") if delimiter == ";" else cell for cell in row] for row in rows]
    return "".join(delimiter.join(row) + "\n" for row in [headings, *rows])


SPYRE = text_log(
    {"rdmem": "GiB/s", "wrmem": "GiB/s", "peakmem": "GiB", "actmem": "GiB"},
    [[f"{read} {written} 16.5 16.25", "0 0 - -"] for read, written in zip(READS, WRITES, strict=True)],
)
FORMS = {
    "text": SPYRE.encode(),
    "units as in the manual": SPYRE.replace("GiB", "GB").encode(),
    "with warnings, and cut short": (SPYRE + "thapi: a warning\n  0 20270201  02:00:00 9.5 1").encode(),
    "csv with floats for ids": as_csv(SPYRE).replace("\n0,", "\n0.0,").encode(),
    "csv with a warning and a total": (as_csv(SPYRE) + "thapi: a warning\nTotal,,,1,2,3,4,5\n").encode(),
    "csv": as_csv(SPYRE).encode(),
    "csv from a spreadsheet": as_csv(SPYRE, ";").replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_rate_of_decoding_is_found_among_the_rest(config, answer, tmp_path, form):
    (tmp_path / "log").write_bytes(FORMS[form])
    busy, idle = answer(config(), *RUN, "--measured=log", "--peak-bandwidth=200")["measured"]
    assert (busy["device"], busy["memory_bytes"]) == ("ID 0", 16.5 * GIB)
    assert (busy["read_bandwidth"], busy["write_bandwidth"]) == approx((140 * GIB, 0.01 * GIB))
    assert busy["share_of_peak"] == approx(140.01 * GIB / 200e9)
    assert (busy["implied_seconds"], busy["least_seconds"]) == approx(
        (STEP / 140.01 / GIB, STEP / 200e9), 1e-4
    )
    assert [idle[key] for key in ("busy_samples", "memory_bytes", "bandwidth")] == [0, None, None]


def test_the_report(config, in_process, tmp_path):
    (tmp_path / "log").write_text(SPYRE)

    def report(*options):
        return in_process("llm-memory", config(), *RUN, "--measured=log", *options)

    lines = [" ".join(line.split()) for line in report("--peak-bandwidth=200").out.splitlines()]
    assert "ID 0 16.50 GiB 109.4% 140.00 GiB/s 10.24 MiB/s 140.01 GiB/s 99.3% 75.2%" in lines
    assert lines[-2].startswith(
        "ID 0: decoding uses 75.2% of the bandwidth over 18 samples, so it is near the"
    )
    assert lines[-1] == "ID 1: too little memory traffic to have run this model."
    assert "something else limits it" in report("--peak-bandwidth=2000").out
    assert "that peak is too low" in report("--peak-bandwidth=100").out
    assert "Give --peak-bandwidth for its share" in report().out
    assert "less than the weights" in report("--dtype=fp32").out
    assert "with traffic is 1, and --tensor-parallel is 2" in report("--tp=2").err
    assert "75.2%" in "".join(fitting(64, lambda: report("--peak-bandwidth=200")))


@pytest.mark.parametrize(
    ("percents", "verdict", "doubt"),
    [
        ([45] * 3 + [4] * 300, "decoding uses 4.0%", "For a while it moved 11.2 times as much"),
        ([80, 80, 0] * 9, "decoding uses 80.0%", "sample more often"),
        ([0.1] * 99 + [50], "too little memory traffic to have run", ""),
        ([1] * 9, "decoding uses 1.0%", "too little traffic for a decode step in 100.00ms"),
        ([80] * 9, "decoding uses 80.0%", "takes 9.46ms.\n"),
    ],
)
def test_verdicts(config, in_process, tmp_path, percents, verdict, doubt):
    (tmp_path / "log").write_text(text_log({"dram": "%"}, [[each] for each in percents]))
    out = in_process("llm-memory", config(), *RUN, "--measured=log", "--peak-bandwidth=2000").out
    assert f"ID 0: {verdict}" in out and doubt in out


def test_a_time_range_counts_from_the_first_line(config, answer, tmp_path):
    (tmp_path / "log").write_text(SPYRE)
    loading = answer(config(), "--measured=log", "--time-range=4000:4003")["measured"][0]
    assert [loading[key] for key in ("bandwidth", "busy_samples", "memory_bytes")] == [
        8 * GIB,
        3,
        16.25 * GIB,
    ]


def test_a_gpus_name_gives_its_peak(config, answer, tmp_path):
    heading = "#Devices\n# 0 nvidia0 NVIDIA H200\n# 1 nvidia1 Unheard of\n# 2 intel0 Another"
    columns = {"rdmem": "GiB/s", "wrmem": "GiB/s", "dram": "%"}
    text = text_log(columns, [["- - 50", "- - 25", "90 10 10"]] * 3, heading)
    devices = '#Device,0,nvidia0,NVIDIA H200\n#Device,1,nvidia1,"A, B"\n#Device,2,intel0,\n'
    for content in (text, devices + as_csv(text.replace(heading, ""))):
        (tmp_path / "log").write_text(content)
        found = answer(config(), "--measured=log")["measured"]
        assert {
            each["device"]: [each[key] for key in ("bandwidth", "peak_bandwidth", "share_of_peak")]
            for each in found
        } == {
            "nvidia0": [2400e9, 4800e9, 0.5],
            "nvidia1": [None, None, 0.25],
            "intel0": [100 * GIB, 1000 * GIB, 0.1],
        }


def test_a_trace_of_two_hosts(config, answer, tmp_path):
    for host, product in (("node2", "NVIDIA H200"), ("node10", "Unheard of")):
        writer = TraceWriter(host)
        writer.event("lttng_ust_thapi:device", device=0xA0, text=product)
        writer.save(tmp_path / "trace" / host / "ust")
        with (tmp_path / "trace" / host / "thapi_samples.tsv").open("wb") as file:
            sampled = samples.Writer(file, host, 0)
            for tick, percent in enumerate([0, 0, 95, 80, 80, 80, 80, 20, 20, 20]):
                sampled.add(
                    tick * 10**9, {"host": {"hostcpu": 5}, "nvidia0": {"dram": percent, "actmem": 17 * GIB}}
                )
    keys = "host", "memory_bytes", "share_of_peak", "bandwidth"
    found = answer(config(), "--measured=trace")["measured"]
    assert [[each[key] for key in keys] for each in found] == [
        ["node2", 17 * GIB, 0.8, approx(0.8 * 4800e9)],
        ["node10", 17 * GIB, 0.8, None],
    ]
    assert answer(config(), "--measured=trace", "--time-range=6.5:")["measured"][0]["share_of_peak"] == 0.2


def test_what_aiu_smi_printed(config, answer, unpublished):
    """Three lines of each have traffic."""
    for suffix, rate in (("txt", 365.384), ("csv", 293.530)):
        [found] = answer(
            config(), "--measured", unpublished / f"aiu-smi/aiu-smi-1.3.1_on_synthetic.{suffix}"
        )["measured"]
        assert (found["read_bandwidth"], found["memory_bytes"]) == (approx(rate * GIB), None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not a log of `thapi smi`"),
        (text_log({"pwr": "W"}, [["75"]]), "no samples of a device's memory or its traffic; log with"),
        (text_log({"rdmem": "GiB/s"}, []), "no samples"),
        (text_log({"rdmem": "MB/s"}, [["75"]]), "'rdmem MB/s' is not in the unit"),
        (text_log({"rdmem": "GiB/s"}, [["x"]]), "line 4: 'x' is not a number"),
        (text_log({"rdmem": "GiB/s"}, [["-1"]]), "line 4: rdmem is negative"),
        (text_log({"rdmem": "GiB/s"}, [["1"]]).replace("0131", "0231"), "is not a date and time"),
    ],
)
def test_logs_that_are_refused(config, in_process, tmp_path, content, message):
    (tmp_path / "log").write_text(content)
    assert message in in_process("llm-memory", config(), "--measured=log", status=1).err


def test_a_log_that_is_missing(config, in_process):
    assert (
        "cannot read gone: No such file"
        in in_process("llm-memory", config(), "--measured=gone", status=1).err
    )
