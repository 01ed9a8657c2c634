"""Forked children, on PoCL's device that has no threads and so survives a fork."""

from collections import Counter

import polars as pl
from support import THREADLESS


def test_children_are_traced_under_their_own_pids(record, workload):
    run = record(workload("forks"), env=THREADLESS)
    markers = dict(map(int, line.split()) for line in run.output.splitlines())
    assert sorted(markers.values()) == [1, 2, 3, 4, 5]
    calls = run.trace.calls.filter(name="clEnqueueMarkerWithWaitList")
    assert Counter(calls["pid"]) == Counter(run.trace.device["pid"]) == markers
    assert calls.filter(pl.col("tid") != pl.col("pid")).is_empty()
    assert run.trace.diagnostics.is_empty()
