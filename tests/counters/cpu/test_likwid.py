"""Reading what likwid-perfctr printed."""

import re

import pytest
from support import FIXTURES

from thapi_py import ThapiError
from thapi_py.counters.cpu import likwid

pytestmark = pytest.mark.quick

CSV = FIXTURES / "counters/likwid/two_threads_MEM_DP.csv"


@pytest.fixture
def recordings(third_party):
    return third_party / "counters/likwid"


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    return tmp_path / "file"


def test_flops_are_the_weighted_instructions(recordings):
    (run,) = likwid.read(recordings / "firedrake_FLOPS_DP_marker.txt").kernels
    assert (run.name, run.calls, run.duration_us.avg) == ("run", 1, pytest.approx(850310))
    assert run.metrics["cpu.flops"].avg == 458590 + 2 * 930 + 4 * 586 + 8 * 1884124
    assert run.metrics["cpu.flops"].avg / run.duration_us.avg == pytest.approx(18.2707, abs=1e-4)
    assert run.metrics["likwid.dp_mflop_per_s"].avg == 18.2707
    assert "MEM_DP" in run.missing["cpu.memory_bytes"]


@pytest.mark.parametrize(
    ("file", "name", "metric", "value"),
    [
        ("zen3_FLOPS_DP_marker.txt", "saxpy", "cpu.flops", 21158),
        ("zen4_FLOPS_DP.txt", "(whole program)", "cpu.flops", 577889172),
        ("zen4_L2.txt", "(whole program)", "likwid.l2_bandwidth_mbytes_per_s", 15060.2159),
        ("zen4_L3.txt", "(whole program)", "likwid.l3_data_volume_gbytes", 4.8851),
        ("clx_FLOPS_SP_marker_gpu.txt", "saxpy_cpu", "cpu.flops", 111 + 8 * 25000000),
    ],
)
def test_recordings(recordings, file, name, metric, value):
    assert likwid.recognises(recordings / file)
    results = likwid.read(recordings / file)
    assert [(kernel.name, kernel.metrics[metric].avg) for kernel in results.kernels] == [(name, value)]
    assert results.threads == 1
    assert ("saxpy_gpu" in " ".join(results.notes)) == ("gpu" in file)


def test_other_files_are_not_recognised(unpublished):
    folder = unpublished / "likwid"
    for path in (*folder.glob("likwid-*"), folder, folder / "absent"):
        assert not likwid.recognises(path)
        with pytest.raises(ThapiError, match=r"holds no table|cannot read"):
            likwid.read(path)


def test_threads_are_combined_per_call():
    results = likwid.read(CSV)
    (triad,) = results.kernels
    assert (results.device, results.threads, triad.calls, triad.duration_us.avg) == ("Made-up CPU", 2, 4, 5e5)
    assert triad.metrics["cpu.flops"].avg == (3e6 + 4 * 5e6 + 8 * 1e6) / 4
    assert triad.metrics["cpu.memory_bytes"].avg == 64 * 4e6 / 4
    assert triad.metrics["likwid.operational_intensity"].avg == 31 / 256
    assert triad.metrics["likwid.dp_mflop_per_s"].avg == 16.75
    assert triad.metrics["likwid.cpi"] == (0.5, 1, 1.5)
    assert triad.missing == {"likwid.clock_mhz": "LIKWID gave no value"}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeffMy run,,\r\n,,\r\n" + text.replace("\n", "\r\n,,,\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: (
            text.replace(",", ";").replace(".", ",").replace("000000;", ".000.000;").replace(",.000.000", "")
        ),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).replace(",", "\t"),
        lambda text: text.replace("HWThread", "Core").replace("DP [MFLOP/s]", "DP MFLOP/s"),
        lambda text: text.replace(",", ",,").replace(" ", "\xa0").replace("\n", "\r"),
        lambda text: text.upper().replace("TRIAD", "triad").replace("MADE-UP", "Made-up"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_spreadsheet_changes_nothing(tmp_path, change, encoding):
    assert likwid.read(written(tmp_path, change(CSV.read_text()), encoding)) == likwid.read(CSV)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace(".", ","), "line 7.*decimal commas"),
        (lambda text: text[: text.index("CAS_COUNT_RD,MBOX1")], "cut short"),
        (lambda text: text.replace("5000000,0", "5.00E+06,0"), "line 12: a spreadsheet has rounded"),
        (lambda text: text.replace("10.5000", "10-May"), "line 24: '10-May' is not a number"),
    ],
)
def test_damage_is_named(tmp_path, change, cause):
    with pytest.raises(ThapiError, match=cause):
        likwid.read(written(tmp_path, change(CSV.read_text())))


def test_counters_that_did_not_count_are_not_zero(tmp_path):
    (triad,) = likwid.read(written(tmp_path, CSV.read_text().replace(",128,", ",0,"))).kernels
    assert "not counting" in triad.missing["cpu.memory_bytes"]
    (triad,) = likwid.read(written(tmp_path, re.sub(r",\d000000", ",0", CSV.read_text()))).kernels
    assert not triad.metrics
    assert "every counter read 0" in triad.missing["cpu.flops"]
