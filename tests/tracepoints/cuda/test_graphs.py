"""Graphs: the cases of fixtures/cuda/graphs.c. test_commands.py has random ones."""

import json
import re
from collections import Counter

import polars as pl
import pytest
from support import INCLUDE, in_order, losses, messages, trace_processor
from support.cuda_ground_truth import (
    assert_times_are_true,
    assert_traffic_is_true,
    ground_truth,
    timed_rows,
)


@pytest.fixture
def graphs(workload, driver):
    return workload("graphs", driver, INCLUDE)


def test_every_view_shows_a_graphs_kernels(traced, graphs, replay, in_process, tmp_path):
    run = traced(graphs, "decodes", timer="cupti13")
    assert_times_are_true(run)
    nodes = ["cuGraphLaunch(D)", "attention", "softmax", "cuGraphLaunch(DH)"]
    regions = ["prefill", "decode", "decode"]
    assert run.trace.device.sort("start")["name", "region"].rows() == [(n, r) for r in regions for n in nodes]
    assert (losses(run), messages(run.errors)) == ({}, [])
    durations = sorted(
        duration for name, duration in ground_truth(run, "name", "duration") if name == "softmax"
    )

    assert run.commands() == dict.fromkeys(nodes, 3)
    assert run.traffic() == {"cuGraphLaunch(D)": 3 * 16, "cuGraphLaunch(DH)": 3 * 32}
    assert run.tally["device"]["data"]["softmax"]["time"] == sum(durations)

    listed = re.findall(r'duration: (\d+), .* name: "softmax"', replay("-t", run.folder).stdout)
    assert sorted(map(int, listed)) == durations

    replay("-l", tmp_path / "timeline", run.folder)
    timeline = trace_processor.load(tmp_path / "timeline")
    assert sorted(each.duration for each in timeline.slices if each.name == "softmax") == durations
    assert {source.name for source, _ in timeline.arrows} == {"cuGraphLaunch"}

    in_process("export", run.folder, "-o", "tables")
    exported = pl.read_parquet(tmp_path / "tables" / "device.parquet")
    assert sorted(exported.filter(name="softmax")["duration"]) == durations
    answer = in_process("query", "--json", "--region", "decode", run.folder, "select name from device").out
    assert Counter(row["name"] for row in json.loads(answer)) == dict.fromkeys(nodes, 2)

    in_process("report", run.folder, "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(f">{name}<" in page for name in nodes)


def test_edits_and_allocations(traced_together, graphs, timer):
    commands = {name: [graphs, name] for name in ("edits", "allocates")}
    run = traced_together(commands, timer=timer)
    edits, allocates = run.processes.values()
    assert [size for (size,) in ground_truth(edits, "bytes")] == [10, 16, 20, 16, 10, 20, 16, 10, 6, 20]
    assert ground_truth(allocates, "name") == [("cuGraphLaunch(D)",), ("cuGraphLaunch(D2H)",)]
    for process in (edits, allocates):
        assert_traffic_is_true(process)
        assert_times_are_true(process, timer)
    assert losses(run) == {}


def test_cupti_gives_what_a_conditional_node_ran_and_moved(traced, graphs):
    run = traced(graphs, "branches", timer="cupti12")
    assert_times_are_true(run)
    assert run.commands() == {"cuGraphLaunch(D)": 2, "looped": 2 * 3, "cuGraphLaunch(DH)": 2 * 3}
    assert_traffic_is_true(run)
    assert losses(run) == {}


def test_with_events_a_conditional_node_is_a_transfer_without_a_size(traced, graphs):
    run = traced(graphs, "branches", timer="events")
    assert_times_are_true(run)
    assert timed_rows(run)["name"].to_list() == ["cuGraphLaunch"] * 2
    assert in_order(run.trace.traffic, "name", "bytes") == [("cuGraphLaunch(D)", 16)] * 2
    assert losses(run) == {("transfers_without_size", None): 2}


def test_a_fault_in_a_graph_is_its_kernels(traced, graphs):
    run = traced(graphs, "faults", timer="cupti13")
    assert run.output == "700\n"  # CUDA_ERROR_ILLEGAL_ADDRESS
    assert_times_are_true(run)
    assert sorted(run.trace.device["name", "error"].rows()) == [("fault", True), ("sound", False)]
