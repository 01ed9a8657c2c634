"""The stand-in HIP runtime on the stand-in Level Zero driver, and on OpenCL."""

import json

import pytest
from support import messages
from support import reference_tally as reference
from support.upstream_differences import parse


@pytest.fixture
def layered(build, ze_driver, runtime, traced, tmp_path):
    """Traces a program on both stand-ins. The result also has the commands that the ``driver`` ran."""

    def run(name, *arguments, **keywords):
        program = build(f"hip/{name}.c", *runtime("-DON_LEVEL_ZERO", "-lze_loader"))
        ground_truth = tmp_path / "ze_ground_truth.jsonl"
        env = {"ZE_ENABLE_ALT_DRIVERS": ze_driver, "ZE_STAND_IN_GROUND_TRUTH": str(ground_truth)}
        done = traced(program, *arguments, env=env, **keywords)
        lines = map(json.loads, ground_truth.read_text().splitlines())
        done.driver = [each for each in lines if each["record"] == "command" and each["kind"] != "query"]
        return done

    return run


def test_the_reference_tally(layered, replay):
    run = layered("reference")
    assert run.output == "counter 42, 3 callbacks, error 400 from a destroyed stream\n"
    done = replay("--backend-level", reference.BACKEND_LEVEL, run.folder)
    assert messages(done.stderr) == []
    report = done.stdout

    assert [heading for heading, _ in parse(report)] == [
        reference.HIP_HEADING,
        reference.ZE_HEADING,
        reference.DEVICE_HEADING,
        reference.TRAFFIC_HEADING,
    ]
    assert reference.section(report, reference.DEVICE_HEADING) == reference.DEVICE
    assert reference.section(report, reference.TRAFFIC_HEADING) == reference.TRAFFIC

    ze_columns, *ze_rows = reference.section(report, reference.ZE_HEADING)
    assert "Error" not in ze_columns
    ze_calls = {row[0]: row[3] for row in ze_rows}
    lives = {"zeEventCreate": "3", "zeEventHostReset": "9", "zeEventHostSignal": "3", "zeEventDestroy": "3"}
    assert ze_calls.items() >= lives.items()

    columns, *rows = reference.section(report, reference.HIP_HEADING)
    assert columns[-1] == "Error"
    calls_and_errors = {row[0]: (int(row[3]), int(row[-1])) for row in rows}
    named = {
        "hipStreamSynchronize": (2, 0),
        "hipDeviceSynchronize": (5, 0),
        "hipStreamQuery": (2, 1),
        "hipGetLastError": (2, 0),
        "__hipRegisterFatBinary": (1, 0),
        "__hipUnregisterFatBinary": (1, 0),
        "__hipRegisterFunction": (1, 0),
        "__hipRegisterVar": (2, 0),
        "__hipPushCallConfiguration": (2, 0),
        "__hipPopCallConfiguration": (2, 0),
    }
    assert calls_and_errors.items() >= named.items()
    assert calls_and_errors["Total"][1] == 1
    assert run.events == 1  # the program's own


@pytest.mark.parametrize("worker", [0, 1])
def test_the_lower_layer_alone_counts_and_sees_nothing_of_ours(layered, worker):
    run = layered("cases", "starts_with_a_copy", worker=worker)
    assert run.events == 0
    assert [each["kind"] for each in run.driver] == ["copy", "kernel"]
    assert run.trace.traffic["backend", "bytes"].rows() == [("ze", 7)]
    assert run.trace.device["backend"].to_list() == ["ze", "ze"]


@pytest.mark.parametrize("backends", ["hip", "hip,cl"])
def test_hip_times_its_own_commands_when_the_lower_layer_is_not_traced(layered, backends):
    run = layered("cases", "starts_with_a_copy", options=["-b", backends])
    assert run.trace.device.sort("call")["backend", "name", "duration"].rows() == [
        ("hip", name, each["duration"])
        for name, each in zip(["hipMemcpy(MM)", "quick"], run.executed, strict=True)
    ]
    assert run.traffic() == {"hipMemcpy(MM)": 7}


@pytest.mark.parametrize(
    ("options", "counter"), [([], "cl"), (["-b", "hip"], "hip")], ids=["both", "hip alone"]
)
def test_on_opencl_one_layer_counts(traced, build, runtime, options, counter):
    program = build("hip/cases.c", *runtime("-DON_OPENCL", "-lOpenCL"))
    run = traced(program, "starts_with_a_copy", options=options)
    assert bool(run.events) == (counter == "hip")
    assert run.trace.traffic["backend", "bytes"].rows() == [(counter, 7)]
    assert run.trace.device.sort("call")["backend", "kind"].rows() == [(counter, "copy"), (counter, "kernel")]
    assert run.trace.diagnostics.is_empty()
