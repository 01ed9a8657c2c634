"""Timings are harvested as the run goes, so that an abrupt end loses little and memory stays bounded."""

import signal

import pytest
from support.ze.ground_truth import assert_losses_counted

SYNCHRONISED = {
    "immediate list": "immediate l; {work}; sync l",
    "synchronous list": "immediate l synchronous; {work}",
    "event": "immediate l; {work}; barrier l signal=last; sync last",
    "polled event": "immediate l in_order; {work}; kernel l k signal=last; poll last",
    "event behind a burst": "immediate l in_order; {work}; {work}; signal l last; sync last",
    "queue": "queue q; regular l; {work}; close l; execute q l; sync q",
    "synchronous queue": "queue q synchronous; regular l; {work}; close l; execute q l",
    "fence": "queue q; fence done q; regular l; {work}; close l; execute q l fence=done; sync done",
    "polled fence": "queue q; fence done q; regular l; {work}; close l; execute q l fence=done; poll done",
}
OBJECTS = "function k; queue unused; memory d D 8; event e plain; event last plain"
WORK = "kernel l k; fill l d 8 signal=e; kernel l k"


@pytest.mark.parametrize("way", SYNCHRONISED)
def test_an_abort_after_synchronising_loses_nothing(traced, script, way):
    run = traced(*script(OBJECTS, SYNCHRONISED[way].format(work=WORK), "abort"), status=128 + signal.SIGABRT)
    assert len(run.ground_truth.commands) >= 3
    run.ground_truth.assert_timings(run.trace)
    run.ground_truth.assert_traffic(run.trace)


def test_an_exit_without_clean_up_harvests_what_has_ended(traced, script):
    """The program learns of the end only through another list."""
    run = traced(
        *script(
            OBJECTS,
            f"queue q; regular l; {WORK}; barrier l; signal l last; close l; execute q l",
            "immediate other synchronous; wait other last",
        )
    )
    assert len(run.ground_truth.commands) == 4
    run.ground_truth.assert_agrees(run.trace)


def test_an_exit_harvests_a_burst_that_no_marker_has_followed(traced, script):
    run = traced(
        *script(
            "function k; immediate l in_order; event never plain",
            "repeat 40; kernel l k; again; kernel l k wait=never; sleep 500",
        ),
        jitter=0,
    )
    assert run.trace.device.sort("call")["duration"].to_list() == [
        *map(run.ground_truth.duration, run.ground_truth.commands),
        None,
    ]


@pytest.mark.parametrize("ending", ["", "_exit"], ids=["return", "_exit"])
def test_commands_that_wait_for_ever_block_nothing_and_are_counted(traced, script, ending):
    run = traced(
        *script(
            """
            function stuck; function free; immediate a; event never plain; event e stamped; event f plain
            kernel a stuck signal=e wait=never; barrier a wait=e; reset a e
            queue q; regular l; kernel l stuck wait=never; close l; execute q l
            immediate b; kernel b free signal=f; sync f; host_reset f; destroy f; status e; destroy b
            """,
            ending,
        )
    )
    assert run.output == "unsignalled\n"
    (ran,) = run.ground_truth.commands
    assert run.trace.device.sort("call").select("name", "duration").rows() == [
        ("stuck", None),
        ("zeCommandListAppendBarrier", None),
        ("stuck", None),
        ("free", run.ground_truth.duration(ran)),
    ]
    assert_losses_counted(run.trace)


def test_live_events_stay_bounded_over_100_000_launches(traced, script):
    """The program never waits on the host for the busy list, only for a list that follows it."""
    batch = "kernel busy k;" * 500 + "signal busy e; wait pace e; reset pace e"
    run = traced(
        *script(
            "function k; event e plain; immediate busy in_order; immediate pace synchronous",
            *[batch] * 200,
            "sync busy",
        ),
        jitter=0,
    )
    assert len(run.ground_truth.commands) == 100_000
    run.ground_truth.assert_agrees_in_any_order(run.trace)
    assert run.ground_truth.most_live_events < 5000


def test_lists_that_come_and_go_give_their_events_back(traced, script):
    once = "regular l; kernel l k; close l; execute q l; sync q; clear l; kernel l k; destroy l"
    run = traced(*script("function k; queue q", *[once] * 2000), jitter=0, recycle=1)
    run.ground_truth.assert_agrees(run.trace)
    assert run.ground_truth.most_live_events < 500
