"""Graphs that are built node by node and then changed, against the stand-in runtime's ground truth."""

import pytest
from support import losses
from support.hip_ground_truth import (
    assert_a_row_for_each_packet,
    assert_times_are_true,
    assert_traffic_is_true,
)


@pytest.mark.quick
@pytest.mark.parametrize("option", ["--device-timer=activity", "--device-timer=events", "--no-profile"])
def test_each_launch_has_the_traffic_of_its_nodes(traced, workload, option):
    run = traced(workload("graphs"), "changes", unchanged=True, options=[option], sdk=1)
    assert_traffic_is_true(run)
    assert run.trace.traffic.height == 7 * 7 - 2 + 1  # a node is twice disabled, and the host does a copy
    assert losses(run) == {}
    if option.endswith("activity"):
        kernels = assert_a_row_for_each_packet(run).filter(kind="kernel")
        assert kernels["geometry"].to_list() == ["{2,3,4}, {5,6,7}"] * 14
    elif option.endswith("events"):
        assert_times_are_true(run)
        assert run.trace.timers["timer", "detail"].rows() == [("events", "--device-timer is events")]
    else:
        assert run.trace.device.is_empty()


def test_records_give_the_traffic_of_a_graph_that_is_not_known(traced, workload):
    run = traced("sh", "-c", '"$0" unknown_node && "$0" failed_update', workload("graphs"), sdk=1)
    assert run.trace.traffic["name", "bytes"].rows() == [("hipGraphLaunch(DH)", 33)] * 2
    assert losses(run) == {}


def test_without_records_such_traffic_is_said_to_be_missing(traced, workload):
    script = (
        '"$0" unknown_node && "$0" failed_update && HIP_STAND_IN_ROCM=5 HIP_STAND_IN_MINOR=2 "$0" changes'
    )
    run = traced("sh", "-c", script, workload("graphs"))
    assert run.trace.traffic.is_empty()
    assert losses(run) == {("transfers_without_size", None): 1 + 1 + 9}
