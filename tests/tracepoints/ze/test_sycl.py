"""Intel's SYCL runtime, through dpctl, on the stand-in driver."""

from collections import Counter

import pytest
from support import FIXTURES

pytestmark = pytest.mark.heavy

PROGRAM = FIXTURES / "sycl" / "copies_and_kernels.py"
ADAPTERS = {
    "v1": {"UR_LOADER_USE_LEVEL_ZERO_V2": "0"},
    "v1, immediate lists": {"UR_LOADER_USE_LEVEL_ZERO_V2": "0", "UR_L0_USE_IMMEDIATE_COMMANDLISTS": "1"},
    "v2": {"UR_LOADER_USE_LEVEL_ZERO_V2": "1"},
}


def kinds(ground_truth):
    return Counter(each["kind"] for each in ground_truth.commands)


def assert_all_timed(run):
    assert run.ground_truth.stalls == []
    run.ground_truth.assert_agrees(run.trace)
    assert run.trace.diagnostics.rows() == []


def assert_workload_timed(run, adapter):
    assert f"adapter {adapter[:2]}\n" in run.output
    assert kinds(run.ground_truth) - Counter(barrier=100) == {"kernel": 10, "copy": 11, "fill": 1}
    assert_all_timed(run)


@pytest.mark.parametrize("properties", ["", "in_order", "in_order enable_profiling", "enable_profiling"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_command_is_timed(traced, untraced, sycl, adapter, properties):
    command, env = (sycl.python, PROGRAM, *properties.split()), sycl.env | ADAPTERS[adapter]
    run = traced(*command, env=env)
    assert_workload_timed(run, adapter)
    assert kinds(run.ground_truth) == kinds(untraced(*command, env=env).ground_truth)
    assert ("zexCounterBasedEventCreate2" in run.calls()) == (adapter == "v2")
    if "in_order" in properties:
        assert "result 1\n" in run.output
    if "enable_profiling" in properties:
        kernels = [each for each in run.ground_truth.commands if each["kind"] == "kernel"]
        durations = [
            run.ground_truth.duration(each) for each in sorted(kernels, key=lambda each: each["serial"])
        ]
        assert f"durations {' '.join(map(str, durations))}\n" in run.output


@pytest.mark.parametrize("properties", ["in_order", "in_order enable_profiling"])
def test_v2_with_counter_based_pools(traced, sycl, properties):
    command = sycl.python, PROGRAM, *properties.split()
    run = traced(*command, env=sycl.env | ADAPTERS["v2"], without="zexCounterBasedEventCreate2")
    assert "zeEventPoolCreate" in run.calls()
    assert_workload_timed(run, "v2")


@pytest.mark.parametrize(
    ("ip_version", "adapter"), [(0x030F0007, "v1"), (0x05004000, "v2")], ids=["Ponte Vecchio", "Battlemage"]
)
def test_the_adapter_that_the_runtime_chooses(traced, sycl, ip_version, adapter):
    run = traced(sycl.python, PROGRAM, "in_order", env=sycl.env, ip_version=ip_version)
    assert_workload_timed(run, adapter)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_tensors(traced, sycl, adapter):
    run = traced(sycl.python, FIXTURES / "sycl" / "tensors.py", env=sycl.env | ADAPTERS[adapter])
    assert run.output == "(1000,)\n"
    assert len(run.ground_truth.commands) == 3
    assert any("dpctl::tensor::kernels::add" in name for name in run.commands())
    assert run.ground_truth.stalls == []
    assert Counter(run.trace.device.select("kind", "duration").rows()) == Counter(
        (each["kind"], run.ground_truth.duration(each)) for each in run.ground_truth.commands
    )
