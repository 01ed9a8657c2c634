"""Captured commands do not run and get nothing of the tracer's. A graph is one command."""

import pytest

OBJECTS = """function k; memory d D 8; queue q; immediate a {order}; immediate b {order}
    event fork plain; event join plain"""
CAPTURES = {
    "one list": "kernel a k; fill a d 8 signal=fork; wait a fork; reset a fork; kernel a k",
    "a list joins with a command": """kernel a k signal=fork; kernel b k wait=fork
        kernel b k signal=join; wait a join""",
    "a list joins with a wait": "signal a fork; wait b fork; kernel b k; signal b join; barrier a wait=join",
}


def play(order, capture):
    return [
        OBJECTS.format(order=order),
        f"kernel a k; sync a; capture a; kernel b k; sync b; {capture}; end_capture a g",
        "graph a g; sync a; host_reset fork; host_reset join; graph a g signal=join; sync a",
        "kernel a k; sync a; host_reset fork; kernel b k signal=fork; sync b",
    ]


@pytest.mark.parametrize("order", ["", "in_order"])
@pytest.mark.parametrize("case", CAPTURES)
def test_capture_by_the_experimental_names(traced, untraced, script, case, order):
    command = script(*play(order, CAPTURES[case]))
    run = traced(*command)
    assert run.ground_truth.captured == untraced(*command).ground_truth.captured
    assert len(run.ground_truth.captured) >= 4
    assert run.commands() == {"k": 4, "zeCommandListAppendGraphExp": 2}
    run.ground_truth.assert_agrees(run.trace)


def test_capture_by_the_drivers_handles_of_older_and_newer_lists(traced, untraced, script):
    command = script("""function k; event e plain; event f plain
        immediate a; capture a; kernel a k; end_capture a g; kernel a k signal=e; sync e
        immediate b; capture b; kernel b k; kernel b k; end_capture b h; kernel b k signal=f; sync f""")
    wrapping = {"ZE_ENABLE_LOADER_INTERCEPT": "1"}
    run = traced(*command, env=wrapping)
    assert run.ground_truth.captured == untraced(*command, env=wrapping).ground_truth.captured
    assert len(run.ground_truth.captured) == 3
    assert run.commands() == {"k": 2}


@pytest.mark.heavy
@pytest.mark.parametrize("case", CAPTURES)
def test_capture_by_the_stable_names(traced, untraced, script, sycl, case):
    command = script("stable_graphs", *play("in_order", CAPTURES[case]))
    run = traced(*command, env=sycl.env)
    assert run.ground_truth.captured == untraced(*command, env=sycl.env).ground_truth.captured
    assert run.commands() == {"k": 4, "zeCommandListAppendGraphExt": 2}
    assert sorted(run.trace.device["duration"]) == sorted(
        map(run.ground_truth.duration, run.ground_truth.commands)
    )


def test_a_regular_list_in_a_graph_gives_no_rows_and_then_no_stale_timings(traced, script):
    run = traced(
        *script("""
        function k; queue q; immediate a; regular r; kernel r k; close r
        capture a; lists a r; end_capture a g; graph a g; sync a; execute q r; sync q
        """)
    )
    assert run.trace.device.sort("call")["name"].to_list() == ["zeCommandListAppendGraphExp", "k"]
    run.ground_truth.assert_agrees(run.trace, may_lose={0})
