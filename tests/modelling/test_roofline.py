import json
import os
import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import FIXTURES

from thapi_py.counters import files
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results, Value


def kernel(name, flops, moved, microseconds=1000, kind="gpu"):
    counts = {FLOPS[kind]: flops, BYTES[kind]: moved}
    metrics = {key: Value.of([count]) for key, count in counts.items() if count is not None}
    return Kernel(name, 7, microseconds and Value.of([microseconds]), metrics)


def gpu(*kernels, device="Card"):
    return Results("gpu", list(kernels), device=device, peak_gflops=1000, peak_gbytes_per_s=100)


def rows(text):
    """By name: the bound, FLOP/B, GFLOP/s, GB/s, and the share of the roof."""
    found = re.findall(r"^ *\d+  (.+?) +((?:memory|compute) .*)$", text, re.MULTILINE)
    return {name: cells.split() for name, cells in found}


@pytest.fixture
def roofline(in_process, monkeypatch):
    def run(results, *options, status=0):
        named = {f"run{index}": each for index, each in enumerate(results)}
        monkeypatch.setattr(files, "load", lambda path: named[path.name])
        return in_process("roofline", "--from", *named, *options, status=status)

    return run


def test_a_real_triad_and_matrix_product_land_on_either_side(in_process, monkeypatch):
    monkeypatch.setattr("thapi_py.modelling.peaks._BYTES_PER_THREAD", 1_000_000_000)  # shorter runs
    cpu, program = min(os.sched_getaffinity(0)), FIXTURES / "counters/roofline/triad_and_product.py"
    options = ("-C", cpu, "--no-counters", "--no-plot")
    found = rows(in_process("roofline", *options, "--", sys.executable, program).out)
    # Load moves the ridge, but would have to slow one benchmark over 10 times more than another.
    assert {name: cells[:2] for name, cells in found.items()} == {
        "triad": ["memory", "0.05"],
        "product": ["compute", "83.3"],
    }
    peaks = json.loads(in_process("peaks", "-C", cpu, "--json").out)
    for name, column, peak in (("triad", 3, "memory"), ("product", 2, "double")):
        rate, share = (
            float(each.strip("%").replace(",", "")) for each in (found[name][column], found[name][4])
        )
        assert share == pytest.approx(100 * rate / peaks[peak]["rate"], rel=0.02)
        assert 1 < share < 3000  # wide enough for any load, and narrow enough for a wrong unit


@pytest.mark.quick
def test_verdicts(roofline):
    unknown = kernel("unknown", None, 1e6)
    unknown.missing[FLOPS["gpu"]] = "SQ_INSTS_VALU_FMA_F32 was not recorded"
    results = gpu(
        kernel("stream", 1e7, 5e7),
        kernel("dense", 8e8, 2e7),
        kernel("copy", 0, 9e7),
        kernel("spin", 5e8, 0),
        kernel("untimed", 9e6, 1e6, None),
        kernel("cached", 3e8, 3e8),
        kernel("tiny", 1e6, 1e6),
        kernel("empty", 0, 0),
        kernel("broken", float("nan"), 1),
        unknown,
    )
    out = roofline([results]).out
    assert "Card (tabled peaks)" in out and "meet at 10 FLOP/B" in out
    assert rows(out) == {
        "stream": ["memory", "0.2", "10", "50", "50%"],
        "dense": ["compute", "40", "800", "20", "80%"],
        "copy": ["memory", "0", "0", "90", "90%"],
        "spin": ["compute", "inf", "500", "0", "50%"],
        "untimed": ["memory", "9", "-", "-", "-"],
        "cached": ["memory", "1", "300", "300", "300%"],
        "tiny": ["memory", "1", "1", "1", "1%"],
    }
    for remark in (
        "copy: not drawn, since it does no FLOPs",
        "spin: not drawn, since it moves no bytes",
        "untimed: not drawn, since it has no duration",
        "cached: above the roof",
        "tiny: far below the roof",
        "empty is left out: it does no FLOPs and moves no bytes",
        "broken is left out: its FLOPs are nan",
        "unknown is left out: its FLOPs are unknown (SQ_INSTS_VALU_FMA_F32 was not recorded)",
    ):
        assert remark in out


def test_a_given_peak_moves_the_ridge(roofline):
    out = roofline([gpu(kernel("dense", 8e8, 2e7))], "--no-plot", "--peak-gflops", 5000).out
    assert rows(out) == {"dense": ["memory", "40", "800", "20", "20%"]}
    assert "given compute peak, tabled memory peak" in out


def on_matrix_cores(name, vector, moved, **kinds):
    return replace(kernel(name, vector + sum(kinds.values()), moved), matrix_operations=kinds)


def test_matrix_work_is_judged_against_the_peak_of_its_type(roofline, tmp_path):
    results = gpu(
        on_matrix_cores("large", 0, 1e7, bf16=8e9),
        on_matrix_cores("thin", 0, 5e7, bf16=2e9),  # past the ridge of the vector units only
        on_matrix_cores("mixed", 0, 1e7, bf16=2e9, tf32=2e9),  # 0.2 and 0.4 ms at the peaks
        on_matrix_cores("softmax", 7e8, 1e7, bf16=1e9),  # 0.7 ms, beside 0.1 ms
        kernel("plain", 8e8, 2e7),
        on_matrix_cores("narrow", 0, 1e7, fp4=8e9),
    )
    results.peak_matrix_gflops = {"bf16": 10_000, "tf32": 5000, "fp64": 2000}
    out = roofline([results]).out
    assert rows(out) == {
        "large": ["compute", "800", "8,000", "10", "80%", "bf16"],
        "thin": ["memory", "40", "2,000", "50", "50%", "bf16"],
        "mixed": ["compute", "400", "4,000", "10", "60%", "tf32"],
        "softmax": ["compute", "170", "1,700", "10", "70%", "vector"],
        "plain": ["compute", "40", "800", "20", "80%", "vector"],
    }
    assert "Matrix peak for bf16: 10,000 GFLOP/s, which meets memory at 100 FLOP/B" in out
    assert "narrow is left out: this GPU's peak for fp4 matrix work is unknown" in out
    assert "fp64" not in out
    assert "Matrix, tf32: 5,000 GFLOP/s" in (tmp_path / "roofline.svg").read_text()
    given = rows(roofline([results], "--no-plot", "--peak-gflops", 20_000).out)
    assert given["large"] == given["narrow"] == ["compute", "800", "8,000", "10", "40%"]


def test_matrix_work_is_never_judged_against_the_vector_peak(roofline):
    done = roofline([gpu(on_matrix_cores("large", 0, 1e7, bf16=8e9))], status=1)
    assert "give --peak-gflops" in done.out and "a peak that fits" in done.err


def test_recorded_regions_do_not_get_this_machines_peaks_unasked(roofline):
    results = [Results("cpu", [kernel("solve", 1e7, 1e7, kind="cpu")], threads=100_000)]
    assert "give --peak-bandwidth, or --this-machine" in roofline(results, "--peak-gflops", 9, status=1).err
    assert "ran on 100000 CPUs" in roofline(results, "--this-machine", status=1).err
    out = roofline(results, "--no-plot", "--peak-gflops", 20, "--peak-bandwidth", 40).out
    assert rows(out) == {"solve": ["compute", "1", "10", "10", "50%"]}


def test_several_recordings(roofline):
    before, after = gpu(kernel("k", 1e7, 5e7)), gpu(kernel("k", 1e7, 2e7))
    assert list(rows(roofline([before, after], "--no-plot").out)) == ["k (run0)", "k (run1)"]
    assert "different hardware" in roofline([before, gpu(device="Other")], status=1).err


def test_names_stay_text(roofline, tmp_path):
    results = [gpu(kernel("_f<b>&$\\frac$ 核\x1b", 1e7, 5e7))]
    roofline(results)
    texts = [each.text for each in ElementTree.parse(tmp_path / "roofline.svg").findall(".//{*}text")]
    assert "1  _f<b>&$\\frac$ 核\\x1b" in texts and "Memory: 100 GB/s" in texts
    roofline(results, "-o", "page.HTML")
    page = (tmp_path / "page.HTML").read_text()
    assert "<svg" in page and page.count("_f&lt;b&gt;&amp;") == 2 and "<b>" not in page


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<?xml"), ("a.png", b"\x89PNG"), ("a.html", b"<!DOCTYPE")]
)
def test_only_an_earlier_roofline_is_replaced(roofline, tmp_path, name, start):
    results, path = [gpu(kernel("k", 1e7, 5e7))], tmp_path / name
    roofline(results, "-o", name)
    earlier = path.read_bytes()
    assert earlier.startswith(start)
    assert "no kernel has both" in roofline([gpu(kernel("k", None, 1))], "-o", name, status=1).err
    assert path.read_bytes() == earlier
    path.write_text("mine")
    assert "not an earlier roofline" in roofline(results, "-o", name, status=1).err
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "a.pdf"], "cannot tell the format"),
        (["-o", "none/a.svg"], "No such file or directory"),
        (["--peak-gflops", "0"], "not a number from"),
        (["--peak-bandwidth", "nan"], "not a number from"),
        (["--precision", "single"], "are for CPU regions"),
        (["--", "true"], "either --from PATH or -- PROGRAM"),
    ],
)
def test_bad_options(roofline, options, message):
    assert message in roofline([gpu(kernel("k", 1, 1))], *options, status=1).err


def test_without_matplotlib(roofline, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    results = [gpu(kernel("k", 1e7, 5e7))]
    assert "pip install matplotlib" in roofline(results, status=1).err
    assert rows(roofline(results, "--no-plot").out)["k"][0] == "memory"


def test_a_failed_program_keeps_its_finished_calls_and_its_status(in_process):
    program = "import thapi_py\nwith thapi_py.region('done', flops=6, bytes=2): pass\nraise SystemExit(3)"
    given = ("--no-plot", "--no-counters", "--peak-gflops", 2, "--peak-bandwidth", 1)
    done = in_process("roofline", *given, "--", sys.executable, "-c", program, status=3)
    assert rows(done.out)["done"][:2] == ["compute", "3"] and "exited with status 3" in done.err


def test_a_recording_with_rates_and_no_totals(roofline):
    rates = {"compute.hbm_gflops": Value.of([60]), "compute.hbm_arithmetic_intensity": Value.of([2])}
    out = roofline([gpu(Kernel("k", metrics=rates))], "--no-plot").out
    assert rows(out) == {"k": ["memory", "2", "60", "30", "30%"]}


def test_a_recorded_copy_is_bound_by_the_memory_of_its_device(third_party, in_process):
    out = in_process(
        "roofline", "--no-plot", "--from", third_party / "counters/rocprof-compute/MI300X_rocm7"
    ).out
    # 304 CUs x 2100 MHz x 128 FLOP a cycle, and 5324.8 GB/s.
    assert "81,715 GFLOP/s and 5,325 GB/s" in out
    assert [cells[:2] for cells in rows(out).values()] == [["memory", "0"]]
