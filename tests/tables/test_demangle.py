import subprocess

import pytest

from thapi_py.tables.demangle import demangle

pytestmark = pytest.mark.quick

SYMBOLS = [
    "_Z5saxpyfPf",
    "_Z3fooIiEvT_",
    "_Z1kILi3ELb1ELm4EEvv",
    "_ZN12_GLOBAL__N_11kEPf",
    "_ZN1a1bISt6vectorIiSaIiEEEEvT_",
    "_ZNK1A3getEv",
    "_ZN1AclEi",
    "_Z5applyIPFviEEvT_S0_",
    "_Z4pickIiEPFviET_",
    "_ZZ4mainENKUliE_clEi",
    "_Z6launchIZ4mainEUliE_EvT_",
    "_ZN2ns8variableE",
    "_Z5saxpyfPf.kd",
    "_ZN6Kokkos4Impl33cuda_parallel_launch_local_memoryINS0_11ParallelForI4AxpyNS_11RangePolicyIJNS_4CudaEEEES5_EEEEvT_",
    "plain",
    "i",
    "_Znot_a_name",
]


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_agrees_with_binutils(symbol):
    assert demangle(symbol) == subprocess.check_output(["c++filt", "-p", symbol], text=True).strip()


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("_ZTSZ4mainE6Kernel", "main::Kernel"),
        ("__omp_offloading_3b_a1f2__Z4axpyPfi_l12", "axpy_l12"),
        ("__omp_offloading_3b_a1f2_main_l12", "__omp_offloading_3b_a1f2_main_l12"),
    ],
)
def test_sycl_and_openmp_names(symbol, expected):
    assert demangle(symbol) == expected
