"""However a program comes by a Level Zero function, its calls are traced once."""

import pytest

SET_UP = dict.fromkeys(["zeInit", "zeDriverGet", "zeDeviceGet", "zeContextCreate"], 1)


@pytest.mark.parametrize("way", ["dlsym", "tables"])
def test_functions_found_at_run_time(traced, untraced, build, way):
    program = build("ze/lookup/barriers.c")
    run = traced(program, way)
    assert run.output == untraced(program, way).output
    assert "overflow" not in run.output
    calls = {name: count for name, count in run.calls().items() if not name.endswith("ProcAddrTable")}
    assert calls == SET_UP | {
        "zeInit": 2 if way == "tables" else 1,
        "zeCommandListCreateImmediate": 1,
        "zeCommandListAppendBarrier": 2,
    }
    assert run.commands() == {"zeCommandListAppendBarrier": 2}
    run.ground_truth.assert_agrees(run.trace)


def test_extension_lookup_tools_and_sysman(traced, workload):
    """zeStandInSetNextTicks is in no model: it has its effect, and no row."""
    run = traced(workload("lookup/extensions"), options=["-m", "full"])
    assert run.output == "1 driver, the same: 1\nmissing: 1\nstable: 1\n"
    assert run.calls() == SET_UP | {
        "zeDriverGetExtensionFunctionAddress": 5,
        "zeInitDrivers": 2,
        "zeCommandListCreateImmediate": 1,
        "zeCommandListAppendBarrier": 1,
        "zeCommandListHostSynchronize": 1,
        "zesDeviceEnumPowerDomains": 1,
        "zetMetricGroupGet": 1,
    }
    assert run.trace.device["duration"].to_list() == [123 * 52]


@pytest.mark.parametrize(
    "variables",
    [["ZE_ENABLE_LOADER_INTERCEPT"], ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION"]],
    ids=["wrapped handles", "validation"],
)
def test_the_loaders_own_layers(traced, workload, variables):
    run = traced(workload("every_command"), "regular", "0", env=dict.fromkeys(variables, "1"))
    assert run.calls()["zeCommandListAppendMemoryFill"] == 2
    run.ground_truth.assert_agrees(run.trace)


def test_a_probe_for_an_absent_loader_finds_nothing(record_unchanged, build):
    assert record_unchanged(build("ze/lookup/probe.c")).output == "absent\n" * 6


def test_a_loader_without_a_driver(record_unchanged, workload):
    run = record_unchanged(workload("lookup/no_driver"), env={"ZE_ENABLE_ALT_DRIVERS": "/no/such/driver.so"})
    assert run.output == "0x78000001\n"
    assert run.trace.calls.select("name", "error").rows() == [("zeInit", True)]
