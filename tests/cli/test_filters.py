import json

import pytest
from support import counts
from support.ctf_writer import TraceWriter

from thapi_py.ingest import save_summary

pytestmark = pytest.mark.quick


@pytest.fixture
def trace(tmp_path):
    """Host b begins 1 ms after host a. Each makes a call of 1.5 ms every 2 ms, named for its start."""
    for host, first in (("a", 0), ("b", 1)):
        writer = TraceWriter(host)
        for start in range(first, 6, 2):
            writer.event(f"lttng_ust_opencl:at{start}_entry", at=(start + 7) * 10**6)
            writer.event(f"lttng_ust_opencl:at{start}_exit", at=writer.now + 1_500_000)
        writer.save(tmp_path / "trace" / host / "ust")
    return tmp_path / "trace"


@pytest.mark.parametrize(
    ("times", "starts"), [("0.001:0.004", [1, 2, 3]), ("3500us:", [4, 5]), (":1 ms", [0]), (":", range(6))]
)
def test_time_range_keeps_whole_calls_by_their_starts(trace, replay, times, starts):
    save_summary(trace / "a")  # which it must pass over
    block = json.loads(replay("-j", trace, "--time-range", times).stdout)["host"]["1"]
    assert counts(block, "time") == {f"at{start}": 1_500_000 for start in starts}


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("1", "not a range"),
        ("a:b", "not a range"),
        ("1:2:3", "not a range"),
        ("2:1", "does not end after"),
        ("1h:", "nothing starts within"),
    ],
)
def test_bad_time_ranges(trace, replay, times, message):
    assert message in replay(trace, "--time-range", times, status=1).stderr


def test_upstream_traces(upstream, replay):
    folder = upstream("saved_interval")
    first = json.loads(replay("-j", folder, "--time-range", ":1ns").stdout)
    assert first["host"]["1"]["data"]["Total"]["call"] == 1
    refused = replay(upstream("saved_aggreg"), "--region", "a", status=1)
    assert "a filter by region needs more than the totals" in refused.stderr


@pytest.mark.parametrize(
    "name", ["cl_basic", "cuda_mock", "mpi_2ranks", "omp_full", "ze_mock", "ze_mock_stock_ust"]
)
def test_a_range_that_holds_all_of_an_upstream_trace_changes_nothing(upstream, replay, name):
    """Level Zero's recordings have a command without a timing, and so without a start."""
    folder = upstream(name) / "trace"
    whole, within = (json.loads(replay("-j", folder, *more).stdout) for more in ([], ["--time-range=0:1h"]))
    assert within == whole and whole["host"]
