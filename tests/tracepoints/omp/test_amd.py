"""Offload to the stand-ins of fixtures/hip/rocm/, in programs that never call HIP."""

import subprocess

import pytest
from support import losses, messages
from support.rocm_stand_in import HSA, SDK

COPY, SUBMIT = "ompt_callback_target_data_op_emi:transfer_to_device", "ompt_callback_target_submit_emi"


@pytest.mark.parametrize(("sdk", "options"), [(0, []), (1, ["-b", "omp"])])
def test_kernels_and_copies_belong_to_their_rows(record, stand_in, rocm_folder, sdk, options):
    run = record(stand_in, "amd", rocm_folder(sdk) / HSA, options=options)
    threads = sorted(map(int, run.output.split()))
    rows = run.trace.device.join(run.trace.calls.select(call="id", row="name"), on="call").sort(
        "tid", "start"
    )
    assert rows["tid", "backend", "region", "row", "name", "geometry", "duration"].rows() == [
        (thread, "omp", "solve", *work)
        for thread in threads
        for work in [
            (COPY, "memcpy(HD)", None, 3000),
            (SUBMIT, "__omp_offloading_l7", "{4,1,1}, {256,1,1}", 40000),
        ]
    ]
    assert rows["device"].n_unique() == 1 and not rows["device"].has_nulls()
    assert run.trace.traffic["name", "bytes"].rows() == [(COPY, 256)] * 2
    assert run.trace.timers["backend", "timer"].rows() == [("omp", "activity")]
    assert (len(threads), losses(run), messages(run.errors)) == (2, {}, [])


def test_without_the_sdk_the_trace_says_why_there_is_no_device_time(record, stand_in, rocm_folder):
    run = record(stand_in, "amd", rocm_folder(None) / HSA)
    assert (run.trace.device.height, run.traffic(2)) == (0, {COPY: 512})
    ((backend, timer, reason),) = run.trace.timers["backend", "timer", "detail"].rows()
    assert (backend, timer) == ("omp", "none") and "not found" in reason
    assert messages(run.errors) == [
        f"OpenMP's work on AMD GPUs was not timed, because {reason}; "
        "install rocprofiler-sdk, from ROCm 6.2 or later"
    ]


@pytest.mark.parametrize("is_first", [True, False], ids=["ahead of libomp", "behind it"])
def test_our_tool_wins_over_the_sdks(record, clang, libraries, rocm_folder, is_first):
    sdk = ["-Wl,--no-as-needed", str(rocm_folder(1) / SDK), f"-Wl,-rpath,{rocm_folder(1)}"]
    program = clang(f"with_sdk{is_first}", *([] if is_first else [f"-L{libraries}", "-lomp"]), *sdk)
    assert "the SDK is the OMPT tool" in subprocess.check_output([program, "host"], text=True)
    run = record(program, "host")
    assert run.calls(2)["ompt_callback_target_emi:target"] == 1
    assert "SDK" not in run.output and messages(run.errors) == []


def test_the_users_tools_still_win(record_unchanged, offload, own_tool, build, rocm_folder):
    sdk = rocm_folder(1) / SDK
    profiler = build("hip/rocm/tool.c", "-shared", "-fPIC", "-DSDK_MAJOR=1", "-DEXPORTED")
    situations = [
        f"LD_PRELOAD=$LD_PRELOAD:{own_tool}:{sdk}",
        f"LD_PRELOAD=$LD_PRELOAD:{sdk}:{own_tool}",
        f"LD_PRELOAD=$LD_PRELOAD:{sdk} ROCP_TOOL_LIBRARIES={profiler}",
        f"LD_PRELOAD=$LD_PRELOAD:{profiler}:{sdk}",
    ]
    run = record_unchanged("sh", "-c", " && ".join(f"{each} {offload} host" for each in situations))
    assert (run.output.count("own tool saw 1"), run.output.count("the SDK is the OMPT tool")) == (1, 3)
    assert "OpenMP was not recorded, because the program has an OMPT tool of its own" in run.errors
