"""Traffic rows, on PoCL."""

import pytest

NARROW, WIDE = 4, 16  # bytes per pixel
TRANSFERS = [
    ("clEnqueueWriteBuffer", 101, "pageable", "device"),
    ("clEnqueueReadBuffer", 102, "device", "pageable"),
    ("clEnqueueCopyBuffer", 103, "device", "device"),
    ("clEnqueueFillBuffer", 104, None, "device"),
    ("clEnqueueMapBuffer", 105, None, None),
    ("clEnqueueWriteBufferRect", 2 * 3 * 5, "pageable", "device"),
    ("clEnqueueReadBufferRect", 2 * 3 * 7, "device", "pageable"),
    ("clEnqueueCopyBufferRect", 3 * 5 * 7, "device", "device"),
    ("clEnqueueWriteImage", 2 * 3 * NARROW, "pageable", "device"),
    ("clEnqueueReadImage", 2 * 5 * WIDE, "device", "pageable"),
    ("clEnqueueCopyImage", 2 * 7 * WIDE, "device", "device"),
    ("clEnqueueFillImage", 3 * 3 * NARROW, None, "device"),
    ("clEnqueueCopyImageToBuffer", 3 * 5 * WIDE, "device", "device"),
    ("clEnqueueCopyBufferToImage", 3 * 7 * NARROW, "device", "device"),
    ("clEnqueueMapImage", 5 * 5 * WIDE, None, None),
    ("clEnqueueSVMMemcpy", 201, "pageable", "shared"),
    ("clEnqueueSVMMemcpy", 202, "shared", "pageable"),
    ("clEnqueueSVMMemcpy", 203, "shared", "shared"),
    ("clEnqueueSVMMemFill", 204, None, "shared"),
    ("clEnqueueSVMMap", 205, None, None),
]


@pytest.mark.quick
@pytest.mark.parametrize(("option", "commands"), [("--profile", len(TRANSFERS)), ("--no-profile", 0)])
def test_bytes_and_directions(record, workload, option, commands):
    trace = record(workload("transfers"), options=[option]).trace
    assert trace.traffic.select("name", "bytes", "source", "destination").rows() == TRANSFERS
    assert trace.device.height == commands
    assert trace.diagnostics.is_empty()


def test_a_refused_enqueue_is_only_a_failed_call(record_unchanged, workload):
    run = record_unchanged(workload("failed_enqueues"))
    statuses = [int(line) for line in run.output.split()]
    assert len(statuses) == 5
    assert run.trace.calls.filter("error")["result"].to_list() == statuses
    assert run.commands() == {"clEnqueueWriteBuffer": 1}
    assert run.traffic() == {"clEnqueueWriteBuffer": 64}
    assert run.trace.diagnostics.is_empty()
