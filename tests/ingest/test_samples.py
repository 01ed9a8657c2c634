"""Reading samples: our file, and upstream's events."""

import csv
import json
import struct

import pytest
from support.ctf_writer import Single, TraceWriter

import thapi_py
from thapi_py.backends.upstream import sampling
from thapi_py.cli.thapi import app
from thapi_py.ingest import ReadOptions, samples, summarise
from thapi_py.store.sources import discover
from thapi_py.telemetry.source import HOST

pytestmark = pytest.mark.quick

SECOND = 10**9
LINES = f"0\tg\tgtemp\t30\n{SECOND}\tg\tpwr\t100\n{2 * SECOND}\tg\tpwr\t20\n{4 * SECOND}\tg\tpwr\t40\n"


def saved(folder, lines=LINES, **header):
    folder.mkdir(exist_ok=True)
    header = {"format": 1, "host": "n", "clock_offset": 7} | header
    (folder / "thapi_samples.tsv").write_text(f"{json.dumps(header)}\n{lines}")
    return folder


def test_the_tally_in_each_form(replay, tmp_path):
    folder = saved(tmp_path / "n")
    lines = replay(folder).stdout.splitlines()
    assert lines[0] == "Telemetry | "
    assert " ".join(lines[4].replace("|", "").split()) == "1 g pwr 3 50.00W 20.00W 100.00W 200.00J"
    _, row = csv.DictReader(replay(folder, "--csv", "-e").stdout.splitlines())
    assert [row[key] for key in ("section", "host", "name", "energy")] == ["telemetry", "n", "pwr", "200.0"]
    [row] = json.loads(replay(folder, "-j", "--time-range", "1:3").stdout)["telemetry"]
    assert (row["samples"], row["mean"], row["energy"]) == (2, 20, 20)
    assert "is for recording" in replay(folder, "-s", status=1).stderr


@pytest.mark.parametrize("chunk", [1, 40, 4096])
def test_the_figures_do_not_depend_on_the_chunks(tmp_path, monkeypatch, chunk):
    """g's power has a gap at 3 s. h's counter is reset at 3 s."""
    readings = {
        0: {"g gtemp": 30, "h energy": 5},
        1: {"g pwr": 100, "g gtemp": 50, "h energy": 15},
        3: {"h energy": 2},
        7: {"g pwr": 50, "g gtemp": 40, "h energy": 9},
    }
    lines = "".join(
        "\t".join([str(second * SECOND), *series.split(), f"{value}\n"])
        for second, values in readings.items()
        for series, value in (values | {"cpu hostmem": second}).items()
    ).replace("cpu", HOST)
    monkeypatch.setattr(samples, "_CHUNK", chunk)
    rows = summarise(discover([saved(tmp_path / "n", lines)]), ReadOptions()).telemetry
    assert {row[1:3]: row[3:] for row in rows.rows()} == {
        # samples, first, last, weight, weighted, min, peak and energy
        ("g", "pwr"): (2, SECOND + 7, 7 * SECOND + 7, 1 + 4, 100 + 4 * 50, 50, 100, 300),
        ("g", "gtemp"): (3, 7, 7 * SECOND + 7, 3, 120, 30, 50, None),
        ("h", "pwr"): (0, 7, 7 * SECOND + 7, None, None, None, None, 10 + 7),
        (HOST, "hostmem"): (4, 7, 7 * SECOND + 7, 4, 11, 0, 7, None),
    }


def test_a_report_of_samples_alone(tmp_path):
    assert app._thapi(["report", str(saved(tmp_path / "n")), "-o", str(tmp_path / "r.html")]) == 0
    assert 'href="#telemetry"' in (tmp_path / "r.html").read_text()


def test_times_take_the_offset_of_the_ctf_beside_them(tmp_path):
    folder = saved(tmp_path / "n")
    assert thapi_py.open(folder).samples.row(0) == ("n", "g", "gtemp", 7, 30)
    trace = TraceWriter()
    trace.event("other:event", a=1)
    trace.save(folder / "ust" / "uid")
    assert thapi_py.open(folder).samples["time"][0] == 0


def test_damage_is_left_out_and_counted(tmp_path):
    trace = thapi_py.open(saved(tmp_path / "n", "1\tg\tpwr\t5\nrubbish\n2\tg\tpwr\tnan\n3\tg\tpwr\t12"))
    assert trace.samples["value"].to_list() == [5]
    assert trace.diagnostics["name", "count"].rows() == [("damaged_bytes", 20), ("damaged_bytes", 10)]
    with pytest.raises(thapi_py.ThapiError, match="newer format"):
        _ = thapi_py.open(saved(tmp_path / "n", format=2)).samples


def by_series(samples):
    groups = samples.group_by("device", "metric", maintain_order=True)
    return {key: rows["value"].to_list() for key, rows in groups}


def raw_trace(pack):
    trace = TraceWriter()

    def ze(event, **fields):
        trace.event(f"lttng_ust_ze_sampling:{event}", hDevice=9, **fields)

    ze("deviceProperties", deviceIdx=2, pDeviceProperties_val=bytes(776))
    for handle, kind in ((1, 1), (2, 3), (3, 0)):
        ze("engineProperties", hEngines=handle, pEngineProperties_val=pack("<16xI4xI4x", kind, 1))
    ze("memoryProperties", hMemModule=4, pMemModuleProperties_val=pack("<24xI20x", 1))
    ze("fabricPortProperties", hFabricPort=5, pFabricPortProperties_val=pack("<276xI48x", 1))
    for step in (0, 1, 1, 3):  # half-seconds. The device's clock stands still once
        stamp = 1000 + 500_000 * step
        for domain, watts in ((0, 200), (2, 80)):
            counter = pack("<QQ", 77 + watts * 500_000 * step, stamp)
            ze("gpu_energy", hPowers=10 + domain, domainIdx=domain, pEnergyCounter_val=counter)
        for handle in (1, 2, 3):
            ze("engineStats", hEngines=handle, pEngineStats_val=pack("<QQ", handle * 50_000 * step, stamp))
        ze("gpu_frequency", hFrequency=6, domainIdx=0, pFreqState_val=pack("<48xd8x", 1600 if step else -1))
        bandwidth = pack("<4Q", 100 * step, 50 * step, 1000, stamp)
        ze("memStats", hMemModule=4, pMemState_val=pack("<24xQQ", 48, 64), pMemBandwidth_val=bandwidth)
        ze("fabricPort", hFabricPort=5, pFabricPortThroughput_val=pack("<3Q", stamp, 4 * step, 8 * step))
        trace.event("lttng_ust_cxi_sampling:cxi", interface_name="cxi0", counter="sent", value=2**60 + step)
    return trace


def test_upstreams_raw_events(read, monkeypatch):
    monkeypatch.setattr(sampling, "_WINDOW", 12)  # ``read`` tries batches that are smaller and larger
    assert by_series(read(raw_trace(struct.pack)).samples) == {
        ("intel2", "pwr"): [200, 200],
        ("intel2", "energy"): [0, 100, 100, 300],
        ("intel2.1", "pwr"): [80, 80],
        ("intel2.1", "energy"): [0, 40, 40, 120],
        ("intel2.1", "compute"): [10, 10],
        ("intel2.1", "copy"): [20, 20],
        ("intel2.0", "freq"): [1600] * 3,
        ("intel2.1", "rdmem"): [200, 200],
        ("intel2.1", "wrmem"): [100, 100],
        ("intel2.1", "dram"): [30, 30],
        ("intel2.1", "actmem"): [16] * 4,
        ("intel2.1", "memuse"): [25] * 4,
        ("intel2.1/port0", "rdrdma"): [8, 8],
        ("intel2.1/port0", "wrrdma"): [16, 16],
        ("cxi0", "sent"): [0, 1, 1, 3],
    }


def test_structs_that_stock_lttng_cut_give_no_values(read):
    def cut(layout, *values):
        return struct.pack(layout, *values).partition(b"\0")[0].ljust(struct.calcsize(layout), b"\0")

    assert set(read(raw_trace(cut)).samples["device"]) == {"cxi0"}


def test_upstreams_condensed_events(read, monkeypatch):
    monkeypatch.setattr(sampling, "_WINDOW", 1)
    trace = TraceWriter()

    def event(name, ts=0, **fields):
        trace.event(f"sampling:{name}", hostname="far", ts=ts, deviceIdx=1, **fields)

    for second, watts in ((0, 100), (2, 50), (3, 70)):
        event("power", second * SECOND, hPower=1, domain=0, power=watts)
    event("frequency", hFrequency=2, domain=1, frequency=900)
    event("computeEU", hEngine=3, subDevice=0, activeTime=Single(12.5))
    event("copyEU", hEngine=4, subDevice=0, activeTime=Single(0.0))
    event("fabricPort", hFabricPort=5, subDevice=0, rxThroughput=2.0, txThroughput=3.0)
    event("memModule", hMemModule=6, subDevice=0, pBandwidth=0.25, occupancy=60.0)
    event("nic", interface_name="cxi1", counter="sent", value=5)
    samples = read(trace).samples
    assert set(samples["host"]) == {"far"}
    assert by_series(samples) == {
        ("intel1", "pwr"): [100, 50, 70],
        ("intel1", "energy"): [0, 200, 250],
        ("intel1.1", "freq"): [900],
        ("intel1.0", "compute"): [12.5],
        ("intel1.0", "copy"): [0],
        ("intel1.0/port0", "rdrdma"): [2e6],
        ("intel1.0/port0", "wrrdma"): [3e6],
        ("intel1.0", "dram"): [25],
        ("intel1.0", "memuse"): [60],
        ("cxi1", "sent"): [5],
    }
