"""Upstream's MPI recording replays to what upstream printed, and its faults are not copied."""

import json

import pytest
from support import upstream_differences as differ
from support.ctf_writer import TraceWriter


@pytest.mark.parametrize(
    ("flags", "file", "differences"),
    [
        ([], "tally.txt", []),
        (["-k"], "tally_kernel_verbose.txt", []),
        (["-e"], "tally_extended.txt", [differ.threads_are_in_order]),
    ],
)
def test_text(reports, flags, file, differences):
    differ.check(*reports("mpi_2ranks", flags, file), [differ.ties_are_ordered_by_name, *differences])


@pytest.mark.quick
def test_json(reports):
    ours, theirs = map(json.loads, reports("mpi_2ranks", ["-j"], "tally.json"))
    assert ours == theirs


def test_sizes_are_per_process_and_only_for_what_moves(read):
    trace, derived, double = TraceWriter(), 0x8C000005, 0x4C00080B

    def call(name, datatype, count, result=0, **peer):
        trace.event(f"lttng_ust_mpi:MPI_{name}_entry", count=count, datatype=datatype, **peer)
        trace.event(f"lttng_ust_mpi:MPI_{name}_exit", mpiResult=result)

    for trace.pid, size in ((1, 24), (2, 100)):
        trace.tid = trace.pid
        trace.event("lttng_ust_mpi_type:property", datatype=derived, size=size)
    trace.pid = trace.tid = 1
    call("Send", derived, 2, dest=1)
    trace.event("lttng_ust_mpi_type:property", datatype=derived, size=7)
    call("Send", derived, 2, dest=1)
    call("Allreduce", double, 2**30)
    call("Send", double, 1, dest=-1)
    call("Send", double, 1, result=6, dest=99)
    call("Reduce_local", double, 1)
    call("Send", derived + 1, 1, dest=1)
    tables = read(trace)
    assert tables.traffic["bytes"].to_list() == [48, 14, 2**33]
    assert tables.diagnostics.rows() == [("node", "transfers_without_size", None, 1)]
