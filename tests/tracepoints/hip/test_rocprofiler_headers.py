"""The tracer's and the stand-in's declarations, against those of rocprofiler-sdk 1.2 in Triton's wheel.

That has no record for copies, and no payload for a dispatch's callback.
"""

import re
import subprocess

import pytest
from support import FIXTURES, REPOSITORY

HEADERS = REPOSITORY / ".venv" / "rocm-headers"  # from scripts/setup --dev
TRACER, STAND_IN = REPOSITORY / "tracepoints/rocprofiler/sdk.h", FIXTURES / "hip/rocm/sdk.h"
REAL = ["agent", "buffer", "buffer_tracing", "callback_tracing", "external_correlation", "registration"]

# The real struct, the tracer's, whether their sizes must agree, and each field as "real" or "real=ours".
DISPATCH = "size agent_id queue_id kernel_id dispatch_id workgroup_size grid_size"
INFO = " ".join(f"dispatch_info.{field}=info.{field}" for field in DISPATCH.split())
RECORD = "size kind operation thread_id start_timestamp end_timestamp"
STRUCTS = [
    ("client_id", "client_id_1", True, "size name handle"),
    ("tool_configure_result", "configure_result", True, "size initialize finalize tool_data"),
    ("callback_tracing_record", "callback_record_1", True, "thread_id kind operation phase payload"),
    (
        "callback_tracing_code_object_kernel_symbol_register_data",
        "kernel_symbol",
        False,
        "kernel_id kernel_name",
    ),
    ("record_header", "record_header", True, "category kind payload"),
    ("agent_v0", "agent", False, "size id type location_id domain"),
    (
        "buffer_tracing_kernel_dispatch_record",
        "record",
        False,
        f"{RECORD} correlation_id.external=external_id",
    ),
    ("buffer_tracing_kernel_dispatch_record", "dispatch", False, INFO),
]


def layouts(of_tracer):
    for real, ours, whole, fields in STRUCTS:
        struct = f"struct sdk_{ours}" if of_tracer else f"rocprofiler_{real}_t"
        if whole:
            yield f"sizeof({struct})"
        for field in (each.split("=")[-1 if of_tracer else 0] for each in fields.split()):
            yield from (f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})")


@pytest.fixture
def values(tmp_path):
    def evaluate(headers, expressions):
        source = "typedef struct hipArrayMemoryRequirements hipArrayMemoryRequirements;\n"  # as in C++
        source += "".join(f'#include "{each}"\n' for each in ["stddef.h", "stdio.h", *headers])
        source += "int main(void) {\n"
        source += "".join(f'printf("%ld\\n", (long)({each}));\n' for each in expressions) + "}\n"
        flags = ["-w", "-DSDK_MAJOR=1", "-D__HIP_PLATFORM_AMD__", f"-I{HEADERS}"]
        subprocess.run(
            ["cc", *flags, "-xc", "-", "-o", tmp_path / "values"], input=source.encode(), check=True
        )
        return subprocess.check_output([tmp_path / "values"], text=True).split()

    return evaluate


@pytest.mark.parametrize(
    ("header", "prefix"), [(TRACER, "SDK_"), (STAND_IN, "ROCPROFILER_")], ids=["ours", "stand-in"]
)
def test_structs_and_numbers_are_the_real_ones(values, header, prefix):
    names = re.findall(rf"^  {prefix}(\w+) = \d+,$", header.read_text(), re.MULTILINE)
    assert len(names) >= 14
    real = [*layouts(False), *(f"ROCPROFILER_{name}" for name in names)]
    own = [*layouts(header == TRACER), *(prefix + name for name in names)]
    if header == STAND_IN:
        for each in (real, own):
            each.append("sizeof(rocprofiler_buffer_tracing_kernel_dispatch_record_t)")
    expected = values([f"rocprofiler-sdk/{name}.h" for name in REAL], real)
    assert list(zip(real, values([header], own), strict=True)) == list(zip(real, expected, strict=True))
