"""thapi metrics against stand-ins for the vendor tools, whose kernels copy 8 MiB and hit L2 once in four."""

import csv
import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import FIXTURES, processes_with, wait_until

import thapi_py
from thapi_py.base.errors import ThapiError
from thapi_py.counters.gpu import passes
from thapi_py.counters.gpu.catalogue import METRICS, counters_for
from thapi_py.counters.gpu.formulas import FORMULAS

HIT, BYTES, READ = "memory.l2_hit_rate", "memory.bytes_transferred_hbm", "memory.hbm_read_bandwidth"
FLOP, PRODUCT = "compute.total_flops", 2 * 2048**3
VERSIONS = {"gfx90a": 90010, "gfx942": 90402, "gfx950": 90500, "gfx1151": 110501, "gfx1201": 120001}
AMD = SimpleNamespace(**runpy.run_path(str(FIXTURES / "counters" / "tools" / "amd_limits.py")))
COUNTED = "echo >> runs; run=$(wc -l < runs); "


def program(script="echo launch copy 8000"):
    return ["sh", "-c", script]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Installs GPUs and their tools. Gives a function that lists the tools' calls."""
    tools, ground_truth = tmp_path / "bin", tmp_path / "ground_truth"
    shutil.copytree(FIXTURES / "counters" / "tools", tools)
    (tools / "python3").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("THAPI_SYSFS", str(tmp_path / "sys"))
    monkeypatch.setenv("STAND_IN_GROUND_TRUTH", str(ground_truth))

    def put(name, text):
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(text)

    def install(*gpus):
        put("class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 8\ngfx_target_version 0\n")
        for node, gpu in enumerate(gpus, 1):
            monkeypatch.setenv("STAND_IN_GPU", gpu)
            if gpu == "nvidia":
                put(f"bus/pci/devices/{node}/vendor", "0x10de\n")
                put(f"bus/pci/devices/{node}/class", "0x030200\n")
            else:
                put(
                    f"class/kfd/kfd/topology/nodes/{node}/properties", f"gfx_target_version {VERSIONS[gpu]}\n"
                )
        return lambda: [json.loads(line) for line in ground_truth.read_text().splitlines()]

    return install


@pytest.fixture
def measure(in_process):
    """Gives the kernels of the JSON, and the messages."""

    def run(*arguments, status=0):
        done = in_process("metrics", "-o", "out.json", *arguments, status=status)
        return json.loads(Path("out.json").read_text())["kernels"], done.err

    return run


@pytest.mark.quick
@pytest.mark.parametrize("gpu", ["gfx90a", "gfx942", "gfx950", "gfx1151", "nvidia"])
def test_every_metric_in_the_fewest_passes(machine, measure, gpu):
    calls = machine(gpu)
    (kernel,), _ = measure("--", *program())
    assert (kernel["name"], kernel["duration_us"]["avg"]) == ("copy", 8)
    assert kernel["metrics"][HIT]["avg"] == 25
    assert kernel["metrics"][BYTES]["avg"] == 16 << 20
    assert kernel["metrics"][READ]["avg"] == pytest.approx(1048.576)
    assert kernel["missing"]["memory.atomic_latency"]
    if gpu == "nvidia":
        assert len(calls()) == 1
        return
    asked = [name for call in calls() for name in call[1 : call.index("--output-format")]]
    assert len(asked) == len(set(asked))
    assert len(calls()) == fewest_passes(asked, gpu)


def fewest_passes(counters, gpu):
    return max(math.ceil(count / AMD.limits(gpu)[block]) for block, count in AMD.demand(counters).items())


@pytest.mark.quick
@pytest.mark.parametrize("gpu", [name for name in FORMULAS if name.startswith("gfx")])
def test_the_passes_of_every_amd_gpu_keep_to_amds_limits(gpu):
    groups = [found for name in METRICS if not isinstance(found := counters_for(name, gpu), str)]
    wanted = {name for group in groups for name in group}
    planned = passes.plan(groups, gpu)
    assert sorted(name for each in planned for name in each) == sorted(wanted)
    assert [fewest_passes(each, gpu) for each in planned] == [1] * fewest_passes(wanted, gpu)


def test_peaks_are_those_of_the_whole_gpu_only(machine, monkeypatch):
    machine("nvidia")
    assert thapi_py.counters.profile(program()).peak_gbytes_per_s == pytest.approx(3350, rel=0.01)
    monkeypatch.setenv("STAND_IN_MIG", "Enabled")
    assert thapi_py.counters.profile(program()).peak_gbytes_per_s is None


def test_ncu_locks_clocks_only_when_asked(machine, measure):
    calls = machine("nvidia")
    measure("--", *program())
    thapi_py.counters.profile(program())
    measure("--clock-control", "base", "--", *program())
    thapi_py.counters.profile(program(), clock_control="boost")
    assert [call[call.index("--clock-control") + 1] for call in calls()] == ["none", "none", "base", "boost"]
    with pytest.raises(ThapiError, match="time_only does not run"):
        thapi_py.counters.profile(program(), clock_control="base", time_only=True)


@pytest.mark.parametrize(
    ("name", "kind", "flop"),
    [
        ("gemm_hgmma_bf16", "bf16", PRODUCT),
        ("gemm_hmma_fp16", "fp16", PRODUCT),
        ("gemm_hgmma_tf32", "tf32", PRODUCT),
        ("gemm_dmma_fp64", "fp64", PRODUCT),
        ("gemm_qgmma_fp8", "fp8", PRODUCT),
        ("gemm_qgmma_fp8_sparse", "sparse fp8", PRODUCT),
        ("gemm_hmma_fp16_sparse", "sparse fp16", PRODUCT),
        ("gemm_igmma_int8", "int8", 0),
        ("copy", None, 0),
    ],
)
def test_tensor_flop(machine, name, kind, flop):
    machine("nvidia")
    results = thapi_py.counters.profile(program(f"echo launch {name} 25000"), profile="compute")
    (kernel,) = results.kernels
    assert kernel.metrics[FLOP].avg == flop + 1000
    assert kernel.metrics["compute.hbm_arithmetic_intensity"].avg == (flop + 1000) / (16 << 20)
    assert kernel.matrix_operations == ({kind: PRODUCT} if kind else {})
    assert not results.notes


@pytest.mark.parametrize(("chip", "name"), [("early", "gemm_hmma_fp16"), ("gh100", "gemm_omma_fp4")])
def test_tensor_work_without_a_counter_has_a_reason(machine, monkeypatch, chip, name):
    machine("nvidia")
    monkeypatch.setenv("STAND_IN_CHIP", chip)
    app = program(f"echo launch {name} 25000; echo launch copy 8000")
    product, copy = thapi_py.counters.profile(app, profile="compute").kernels
    assert not product.metrics
    assert "uses tensor cores" in product.missing[FLOP]
    assert copy.metrics[FLOP].avg == 1000


@pytest.mark.parametrize("options", [["--no-counters"], ["-p", "compute"]])
def test_a_product_on_the_roofline(machine, measure, in_process, options):
    machine("nvidia")
    app = program("echo launch gemm_hgmma_bf16 25000; echo launch gemm_igmma_int8 9000")
    measure(*options, "--", *app)
    out = in_process("roofline", "--no-plot", "--from", "out.json").out
    # 17.18 GFLOP in 25 us, of the 989.4 TFLOP/s on NVIDIA's data sheet.
    assert re.search(r"gemm_hgmma_bf16 +compute +1,024 +687,195 +671 +69.5% +bf16\n", out)
    assert "gemm_igmma_int8 is left out: its int8 work on tensor cores is not FLOPs" in out
    Path("bad.json").write_text(re.sub(r'"bf16": 9[\d.]+', '"bf16": 0', Path("out.json").read_text()))
    assert "is damaged" in in_process("roofline", "--from", "bad.json", status=1).err


def test_rates_alone_do_not_put_a_product_under_the_vector_roof(machine, measure, in_process):
    machine("nvidia")
    rates = "compute.hbm_gflops,compute.hbm_arithmetic_intensity"
    measure("-m", rates, "--", *program("echo launch gemm_hgmma_bf16 25000"))
    assert "its FLOPs are unknown" in in_process("roofline", "--no-plot", "--from", "out.json", status=1).out


def test_launches_of_one_name_are_averaged(machine):
    machine("nvidia")
    app = program("echo launch gemm_hgmma_bf16 25000; echo launch gemm_hgmma_bf16 27000")
    (kernel,) = thapi_py.counters.profile(app, num_replays=2).kernels
    assert (kernel.calls, kernel.matrix_operations) == (2, {"bf16": PRODUCT})


def test_a_ratio_is_counted_within_one_run():
    planned = passes.plan([["TCC_A", "TCC_B", "TCC_C"], ["TCC_HIT", "TCC_MISS"]], "gfx942")
    assert sorted(planned) == [["TCC_A", "TCC_B", "TCC_C"], ["TCC_HIT", "TCC_MISS"]]


def test_python_replays(machine):
    machine("gfx942")
    command = f"sh -c '{COUNTED}echo launch copy $((run * run))000'"
    (kernel,) = thapi_py.counters.profile(command, metrics=[HIT], num_replays=3).kernels
    assert (kernel.name, kernel.calls) == ("copy", 1)
    assert kernel.duration_us == pytest.approx((1, 14 / 3, 9))
    assert kernel.metrics == {HIT: (25, 25, 25)}


@pytest.mark.parametrize("gpu", ["gfx942", "nvidia"])
def test_filtering_rows(machine, measure, gpu):
    calls = machine(gpu)
    app = ["-m", HIT, "--", *program("echo launch add 3000; echo launch mul 5000; echo launch add 4000")]

    def rows(*options):
        return [(k["name"], k["calls"], k["duration_us"]["avg"]) for k in measure(*options, *app)[0]]

    assert rows("--top", 2) == [("mul", 1, 5), ("add", 1, 4)]
    assert rows("--top", 1, "--aggregate") == [("add", 2, 3.5)]
    assert rows("-k", "(?i)^MUL$") == rows("-k", "mu.") == [("mul", 1, 5)]
    assert ["mu." in " ".join(call) for call in calls()[-2:]] == [False, True]


def test_text_stays_text(machine, in_process):
    machine("gfx942")
    name = "=$(touch x);\x1b[2J"
    app = ["-m", f"{HIT},memory.atomic_latency", "--", "printf", "launch %s 8000\n", name]
    text = in_process("metrics", *app).out
    assert "=$(touch x);\\x1b[2J (1 launch)" in text
    assert re.search(rf"{HIT} +25 +%\n", text)
    assert re.search(r"TCC_HIT\w* +50000\n", text)
    assert "No value for memory.atomic_latency: " in text
    in_process("metrics", "-o", "out.csv", "--no-counters", *app)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [(row["avg"], bool(row["why_missing"])) for row in rows] == [("8.0", 0), ("25.0", 0), ("", 1)]
    assert rows[0]["kernel"] == f"'{name}"
    assert not Path("x").exists()


@pytest.mark.parametrize(
    ("fault", "status", "cause"), [("kill -SEGV $$", 139, "signal 11"), ("echo oops >&2; exit 3", 3, "oops")]
)
def test_finished_passes_are_kept(machine, measure, fault, status, cause):
    machine("gfx942")
    app = program(f"{COUNTED}echo launch copy ${{run}}000; if [ $run = 3 ]; then {fault}; fi")
    kernels, message = measure("-m", HIT, "-n", 4, "--", *app, status=status)
    assert cause in message
    assert kernels[0]["duration_us"] == {"min": 1, "avg": 1.5, "max": 2}
    assert measure("-m", HIT, "--from", re.search(r"--from (\S+)`", message)[1])[0] == kernels


def test_half_a_replay_gives_reasons_and_no_zeros(machine):
    machine("gfx942")
    with pytest.raises(thapi_py.counters.Unfinished, match="pass 2 of") as caught:
        thapi_py.counters.profile(program(f"{COUNTED}echo launch copy 8000; [ $run = 1 ]"))
    (kernel,) = caught.value.results.kernels
    assert kernel.duration_us.avg == 8
    assert "compute.total_flops" in kernel.missing.keys() - kernel.metrics.keys()


def test_a_time_out_ends_the_program(machine, in_process, tmp_path):
    machine("gfx942")
    assert "more than 0.3 s" in in_process("metrics", "--timeout", 0.3, "sleep", 100, status=1).err
    wait_until(
        lambda: not processes_with("STAND_IN_GROUND_TRUTH", str(tmp_path / "ground_truth")),
        "the program's end",
    )


@pytest.mark.parametrize(
    ("gpus", "arguments", "cause"),
    [
        ([], "true", "found no AMD or NVIDIA GPU"),
        (["gfx942", "nvidia"], "true", "(gfx942, nvidia)"),
        (["gfx942"], "true", "rocprofv3 recorded no kernel"),
        (["nvidia"], "true", "ncu recorded no kernel"),
        ([], "--arch gfx943 true", "gfx942"),
        ([], "-m memory.l2_hitrate true", HIT),
        ([], "-p quik true", "quick"),
        ([], "info l2_hit_rat", HIT),
        ([], "list", "list metrics"),
        ([], "-k *a true", "not a regular expression"),
        ([], "-n 0 true", "not a whole number"),
        ([], "--timeout nan true", "not a number above 0"),
        ([], "-o a.xml true", ".json, .csv or .txt"),
        ([], "-o no/a.csv true", "cannot write"),
        ([], "-g MEM true", "add --cpu"),
        ([], "--from a -n 2", "-n does not go with --from"),
        ([], "--from a --clock-control base", "--clock-control does not go with --from"),
        ([], "--cpu --clock-control base true", "--clock-control does not go with --cpu"),
        ([], "--time-only --clock-control base true", "--clock-control does not go with --time-only"),
        (["gfx942"], "--clock-control base true", "only ncu locks clocks"),
        (["nvidia"], "--clock-control reset true", "unknown clock control 'reset'"),
        ([], "--from absent", "absent"),
        ([], "", "either a program or a recording"),
    ],
)
def test_errors(machine, in_process, gpus, arguments, cause):
    machine(*gpus)
    assert cause in in_process("metrics", *arguments.split(), status=1).err


def test_tools_that_are_closed_or_missing(machine, in_process, monkeypatch, tmp_path):
    machine("nvidia")
    monkeypatch.setenv("STAND_IN_CLOSED", "1")
    assert "NVreg_RestrictProfilingToAdminUsers=0" in in_process("metrics", "true", status=1).err
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "none"))
    assert "install Nsight Compute" in in_process("metrics", sys.executable, status=1).err


def test_rocm_before_6_3(machine, in_process, monkeypatch, tmp_path):
    machine("gfx942")
    own_refusal = program("echo 'app: error: unrecognized arguments: --pmc' >&2; exit 2")
    assert "6.3" not in in_process("metrics", "--", *own_refusal, status=2).err
    monkeypatch.setenv("STAND_IN_ROCM", "6.2")
    assert "has no --pmc; install ROCm 6.3 or newer" in in_process("metrics", "true", status=1).err
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "none"))
    assert "install ROCm 6.3 or newer" in in_process("metrics", sys.executable, status=1).err


def test_saved_json(machine, measure, in_process):
    machine("nvidia")
    measure("--", *program())
    assert re.search(rf"{BYTES} +16777216 +B\n", in_process("metrics", "--from", "out.json").out)
    assert "would replace" in in_process("metrics", "--from", "out.json", "-o", "out.json", status=1).err
    Path("bad.json").write_text(Path("out.json").read_text().replace('"avg": 8.0', '"avg": "8"'))
    assert "is damaged" in in_process("metrics", "--from", "bad.json", status=1).err


def test_look_up(in_process):
    assert re.search(rf"{HIT} +%", in_process("metrics", "list", "metrics").out)
    assert re.search(rf"quick\n(  .*\n)*  {HIT}", in_process("metrics", "list", "profiles").out)
    assert re.search(r"MI300X +gfx942 +304 .*5324\.8", in_process("metrics", "list", "devices").out)
    assert "TCC_MISS" in in_process("metrics", "info", HIT).out


def test_time_only_on_opencl(measure, build):
    (kernel,), _ = measure("--time-only", "--aggregate", "--", build("opencl/saxpy.c", "-lOpenCL"))
    assert (kernel["name"], kernel["calls"], kernel["metrics"]) == ("saxpy", 100, {})
    assert 1 < kernel["duration_us"]["min"] < kernel["duration_us"]["max"]


def test_importing_stays_light():
    script = "import sys, thapi_py; thapi_py.counters.profile; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
