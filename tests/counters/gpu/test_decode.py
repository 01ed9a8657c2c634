import sqlite3
from contextlib import closing

import pytest
from support import FIXTURES

from thapi_py.base.errors import ThapiError
from thapi_py.counters.gpu.dispatches import Dispatch, Recording
from thapi_py.counters.gpu.evaluate import evaluate
from thapi_py.counters.gpu.recordings import read

pytestmark = pytest.mark.quick

OURS = FIXTURES / "counters" / "recordings"
COPY = OURS / "copy_counter_collection.csv"
HBM, L2_HITS = "memory.bytes_transferred_hbm", "memory.l2_hit_rate"


def decode(path, metrics=None, **options):
    return evaluate([[read(path)]], metrics, **options)


def averages(kernel):
    return {name.partition(".")[2]: value.avg for name, value in kernel.metrics.items()}


def test_rocprofv3():
    results = decode(COPY)
    assert (results.device, results.architecture, results.peak_gbytes_per_s) == ("MI300X", "gfx942", 5324.8)
    # Read: 128 * 1000 + 64 * 100 + 32 * 10. Written: 64 * 2000 + 32 * 20. In 2 us.
    assert averages(results.kernels[0]) == pytest.approx(
        {
            "hbm_read_bandwidth": 67.36,
            "hbm_write_bandwidth": 64.32,
            "hbm_bandwidth_utilization": 13168 / 5324.8,
            "bytes_transferred_hbm": 263360,
            "l2_hit_rate": 37.5,
        }
    )


def test_the_architecture_is_not_guessed(tmp_path):
    (path := tmp_path / "alone.csv").write_text(COPY.read_text())
    assert "does not name" in decode(path, [HBM]).kernels[0].missing[HBM]
    assert decode(path, [HBM], architecture="gfx942").kernels[0].metrics[HBM].avg == 263360
    with pytest.raises(ThapiError, match="gfx90a and gfx942"):
        decode(COPY, architecture="gfx90a")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ncu_details_before_and_after_a_spreadsheet(tmp_path, encoding):
    text = (
        (OURS / "ncu_details.csv").read_text().replace(",", ";").replace(".", ",").replace("2;000", "2.000")
    )
    (path := tmp_path / "saved.csv").write_text(f"My run\n;;\n{text.upper()};;\n", encoding, newline="\r\n")
    for source in (OURS / "ncu_details.csv", path):
        expected = {"bytes_transferred_hbm": 25_006_250, "l2_hit_rate": 40.25}
        assert averages(decode(source).kernels[0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cell", "architecture"),
    [("9.0", "sm_90"), ("12", "sm_120"), ('"8,6"', "sm_86"), ("1.21E+01", "sm_121"), ("n/a", "nvidia")],
)
def test_a_compute_capability_as_a_spreadsheet_writes_it(tmp_path, cell, architecture):
    (path := tmp_path / "a.csv").write_text((OURS / "ncu_details.csv").read_text().replace("9.0", cell))
    assert read(path).device.architecture == architecture


def test_ncu_raw():
    results = decode(OURS / "ncu_raw.csv")
    assert (results.device, results.kernels[0].duration_us.avg) == ("H200", 500)
    assert results.kernels[0].metrics[HBM].avg == 100_750_000


@pytest.mark.parametrize(
    ("paths", "flop"),
    [
        ({"src_fp16": 70, "src_fp16_dst_fp32": 70, "src_bf16_dst_fp32": 5, "src_int8": 900}, 75),
        ({"src_fp16_bf16_tf32_dst_fp32": 70, "src_fp16_dst_fp16": 5, "src_int4": 900}, 75),
        ({"src_fp8": 75, "src_fp8_sparsity_on": 70, "src_fp8_sparsity_off": 5}, 75),
        ({"src_fp16_dst_fp16_sparsity_on": 70, "src_fp16_dst_fp32_sparsity_off": 5}, 75),
        ({"src_fp16_dst_fp16": 70, "src_fp16_dst_fp32": 5, "src_fp16_sparsity_off": 75}, 75),
        ({"src_fp4_dst_fp32": 70, "src_fp4_dst_fp32_realtime": 64, "src_fp4_fp6_fp8_dst_fp32": 5}, 75),
        ({"op_hgmma_src_fp16": 70, "op_hmma_src_fp16_dst_fp32": 5, "src_fp16": 75}, 75),
        ({"op_hgmma_src_fp16": 70, "op_hmma_src_fp16_dst_fp32": 5, "op_hmma_src_fp16": 5}, 75),
        ({"src_int8": 900, "src_int8_sparsity_on": 900, "src_fp64": 0}, 0),
    ],
)
def test_tensor_work_is_counted_once(tmp_path, paths, flop):
    rows = "".join(f"0,k,sm__ops_path_tensor_{name}.sum,,{n}\n" for name, n in paths.items())
    (path := tmp_path / "a.csv").write_text(f"ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n{rows}")
    assert read(path).dispatches[0].counters["tensor_operations"] == flop


def test_rocpd(tmp_path):
    with closing(sqlite3.connect(tmp_path / "7_results.db")) as database:
        database.executescript("""
            CREATE TABLE counters_collection (dispatch_id, kernel_name, counter_name, value, start, end);
            INSERT INTO counters_collection VALUES
                (1, 'k', 'TCC_HIT_sum', 3, 1000, 5000), (1, 'k', 'TCC_MISS_sum', 1, 1000, 5000);
        """)
    (kernel,) = decode(tmp_path).kernels
    assert (kernel.duration_us.avg, kernel.metrics[L2_HITS].avg) == (4, 75)


@pytest.mark.parametrize(("grid", "microseconds"), [((64, 4, 2), 2), ((64, 4, 1), None)])
def test_a_rocpd_kernel_trace_times_only_launches_of_the_same_grid(tmp_path, grid, microseconds):
    with closing(sqlite3.connect(tmp_path / "counters.db")) as database:
        database.executescript("""
            CREATE TABLE counters_collection
                (dispatch_id, kernel_name, grid_size, counter_name, value, start, end);
            INSERT INTO counters_collection VALUES (1, 'k', 512, 'TCC_HIT_sum', 3, NULL, NULL);
        """)
    with closing(sqlite3.connect(tmp_path / "trace.db")) as database:
        database.executescript(f"""
            CREATE TABLE kernels (dispatch_id, name, start, end, grid_x, grid_y, grid_z);
            INSERT INTO kernels VALUES (1, 'k', 1000, 3000, {", ".join(map(str, grid))});
        """)
    (kernel,) = decode(tmp_path).kernels
    assert (kernel.duration_us and kernel.duration_us.avg) == microseconds


def test_passes_in_a_folder_pair_up_by_kernel_and_order(tmp_path):
    for name, rows in (("HIT", "1,a,1\n2,b,9\n3,a,3\n"), ("MISS", "5,b,1\n6,a,1\n7,a,1\n")):
        (tmp_path / f"{name}.csv").write_text(f"Dispatch_ID,Kernel_Name,TCC_{name}_sum\n{rows}")
    rates = [(kernel.name, kernel.metrics[L2_HITS].avg) for kernel in decode(tmp_path).kernels]
    assert rates == [("a", 50), ("b", 90), ("a", 75)]
    (kernel,) = decode(tmp_path, kernel_regex="^a", aggregate=True).kernels
    assert (kernel.calls, kernel.metrics[L2_HITS]) == (2, (50, 62.5, 75))


def run(*counters):
    return Recording([Dispatch("k", number, 1000, values) for number, values in enumerate(counters)])


def test_each_replay_is_computed_before_the_range():
    replays = [
        [run({"tcc_hit_sum": hits}), run({"tcc_miss_sum": misses})] for hits, misses in ((1, 3), (6, 2))
    ]
    (kernel,) = evaluate(replays, [L2_HITS]).kernels
    assert (kernel.calls, kernel.metrics[L2_HITS]) == (1, (25, 50, 75))


def test_a_gpu_taken_from_another_file_is_noted():
    results = evaluate([[read(COPY), run({"sq_waves": 1})]], None)
    assert any("some files name no GPU" in note for note in results.notes)


def test_unlike_passes_are_not_mixed():
    passes = [run({"tcc_hit_sum": 1}, {"tcc_hit_sum": 1}), run({"tcc_miss_sum": 1})]
    results = evaluate([passes], [L2_HITS], aggregate=True)
    assert (results.kernels[0].calls, results.kernels[0].metrics) == (2, {})
    assert "kept apart" in results.notes[0]


def test_rounded_timestamps_give_no_duration(tmp_path):
    text = "Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp\n1,k,1.62068E+14,1.62069E+14\n"
    (path := tmp_path / "a.csv").write_text(text)
    assert read(path).dispatches[0].duration_ns is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column Kernel_Name"),
        ("Dispatch_ID;Kernel_Name;SQ_WAVES\n1;k;1.234\n", "line 2: '1.234' may have a decimal mark"),
        ("Dispatch_ID,Kernel_Name,SQ_WAVES\n1,k,many\n", "'many' is not a number"),
        ("Dispatch_ID,Kernel_Name,SQ_WAVES\n1,k\n", "cut short"),
        ("Dispatch_ID,Kernel_Name,SQ_WAVES\n1,k,1,5\n", "more cells"),
        ("ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,week,1\n", "unknown unit"),
        ("SQLite format 3 and no more", "not a readable rocpd"),
    ],
)
def test_bad_files(tmp_path, text, cause):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(ThapiError, match=cause):
        read(path)


@pytest.mark.parametrize(
    ("folder", "ns", "hbm", "l2_hits", "l1_hits", "l2", "l1"),
    [
        ("MI200", 16320, 8389504 + 5828608, 34.698, 50, 25694080, 33554432),
        ("MI300A_A1", None, 8392192 + 8388608, 33.362, 62.5, 25187968, 67108864),
        ("MI300X_A1", None, 8403136 + 8388608, 33.290, 62.5, 25198208, 67108864),
        ("MI300X_rocm7", 6730, 8399360 + 8388608, 34.306, 62.5, 25556992, 67108864),
        ("MI350", 16919.75, 8398336 + 8388608, 33.772, 62.5, 25341952, 67108864),
    ],
)
def test_real_copies_of_8_mib(third_party, folder, ns, hbm, l2_hits, l1_hits, l2, l1):
    results = decode(third_party / "counters" / "rocprof-compute" / folder)
    kernel = results.kernels[:2][-1]
    found = averages(kernel)
    assert [found.get(f"bytes_transferred_{level}") for level in ("hbm", "l2", "l1")] == [hbm, l2, l1]
    assert (found["l2_hit_rate"], found["l1_hit_rate"]) == pytest.approx((l2_hits, l1_hits), abs=1e-3)
    assert (kernel.duration_us and kernel.duration_us.avg * 1000) == pytest.approx(ns, abs=0.1)
    if folder == "MI300X_rocm7":
        assert round(found["hbm_read_bandwidth"]) == 1248
    assert any("an estimate" in note for note in results.notes) == (folder == "MI350")


@pytest.mark.parametrize(
    ("file", "row", "metric", "expected"),
    [
        ("rocprofv3/gfx950/lds_conflict_counter_collection.csv", 2, "lds_bank_conflicts", 60),
        ("rocprofv3/gfx1151/decode_fetch_counter_collection.csv", 0, "hbm_read_bandwidth", 10880 / 3447),
        ("ncu/copy_blocked.csv", 0, "occupancy", 96.26),
        ("ncu/dsocr_k1_details.csv", 0, "hbm_read_bandwidth", 345.14),
        ("ncu/dsocr_k1_metrics.csv", 0, "bytes_transferred_hbm", 2.33e6),
        ("ncu/dsocr_k1_roofline.csv", 0, "hbm_gflops", (158.12 + 1.97) * 2.15),
    ],
)
def test_real_values(third_party, file, row, metric, expected):
    kernel = decode(third_party / "counters" / file).kernels[row]
    assert averages(kernel)[metric] == pytest.approx(expected, rel=2e-4)


def test_every_real_rocprofv3_file_has_timed_kernels(third_party):
    files = (third_party / "counters" / "rocprofv3").rglob("*.csv")
    files = [file for file in files if file.stem.endswith(("collection", "kernel_trace"))]
    assert len(files) == 8
    assert all(kernel.duration_us.min > 0 for file in files for kernel in decode(file).kernels)


def test_pasted_text(tmp_path):
    text = (OURS / "ncu_details.csv").read_text().replace(", int", ",\xa0int", 1).replace(",9.0,", ",,", 1)
    (path := tmp_path / "a.csv").write_text(f"```\n{text}```\n", "utf-8")
    results = decode(path)
    assert (results.architecture, results.kernels[0].name) == ("sm_90", "scale(float*, int)")
