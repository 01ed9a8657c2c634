"""With the real ncu on a real NVIDIA GPU: `pytest -m gpu`."""

import shutil

import pytest
from support import FIXTURES

from thapi_py import counters

pytestmark = pytest.mark.gpu
ELEMENTS, THREADS, ROUNDS = 1 << 28, 1 << 20, 4096


@pytest.fixture(scope="module")
def program(nvcc):
    return nvcc(FIXTURES / "counters" / "known_work.cu")


def by_name(results):
    return {kernel.name.partition("(")[0]: kernel for kernel in results.kernels}


def test_counters_give_the_work_that_the_source_states(program):
    if not shutil.which("ncu"):
        pytest.skip("no ncu in PATH")
    kernels = by_name(counters.profile([program]))
    triad, strided, chain = ({k: v.avg for k, v in kernels[each].metrics.items()} for each in kernels)
    assert triad["memory.bytes_transferred_hbm"] == pytest.approx(12 * ELEMENTS, rel=0.05)
    assert triad["compute.total_flops"] == 2 * ELEMENTS
    assert triad["memory.global_load_efficiency"] == pytest.approx(100)
    assert strided["memory.global_load_efficiency"] == pytest.approx(100 * 4 / 32)
    assert chain["compute.total_flops"] == 2 * THREADS * ROUNDS


def test_times_alone(program):
    kernels = by_name(counters.profile([program], time_only=True, num_replays=2))
    assert {name: kernel.calls for name, kernel in kernels.items()} == {"triad": 1, "strided": 1, "chain": 1}


@pytest.mark.parametrize("kind", ["bf16", "tf32"])
def test_a_product_on_tensor_cores(nvcc, kind):
    if not shutil.which("ncu"):
        pytest.skip("no ncu in PATH")
    side = 7680  # a multiple of most of cuBLAS's tiles; one that overhangs adds a little work
    product = nvcc(FIXTURES / "counters" / "product.cu", "-lcublas")
    kernels = counters.profile([product, kind, str(side)], profile="compute", aggregate=False).kernels
    assert not [kernel.missing for kernel in kernels if "compute.total_flops" in kernel.missing]
    assert {each for kernel in kernels for each in kernel.matrix_operations} == {kind}
    on_tensor_cores = sum(kernel.matrix_operations.get(kind, 0) for kernel in kernels)
    total = sum(kernel.metrics["compute.total_flops"].avg for kernel in kernels)
    assert 2 * side**3 <= on_tensor_cores <= total < 1.04 * 2 * side**3
