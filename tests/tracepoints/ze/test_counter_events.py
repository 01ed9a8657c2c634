"""Counter-based events, and ordinary ones that the driver converts: timed, and never asked about too soon."""

import random

import pytest
from support import heavy

RELEASES = ["25.05", "25.09", "25.27", "25.35", "26.22", "26.27"]
FOR_IMMEDIATE, FOR_REGULAR, TIMESTAMPS = 1, 2, 16  # as in stand_in.h
STAMPED_COUNTER = f"counter e {FOR_IMMEDIATE | FOR_REGULAR | TIMESTAMPS}"
COUNTERS = [
    "counter e 1",
    "counter e default",
    "event e counters",
    STAMPED_COUNTER,
    "event e stamped_counters",
]
ORDINARY = [
    "event e plain",
    "queue q; event e plain",  # whose pool gets timestamps
    "event e stamped",
    "event e ipc",
]


@pytest.mark.parametrize(("release", "converts"), [*((each, 1) for each in RELEASES), ("25.27", 2)])
def test_no_append_waits_for_the_device(traced, script, release, converts):
    """Every command is held back until the host has appended them all, so any question would stall."""
    lines = []
    for event in COUNTERS + ORDINARY:
        reset = "reset l e" if event in ORDINARY else ""
        lines += [
            f"context; function k; memory d D 8; immediate l in_order; {event}",
            "immediate copier in_order copy_only; event gate ipc; kernel l k wait=gate",
            f"kernel l k signal=e; fill l d 8 signal=e; signal l e; {reset}; barrier l signal=e",
            "fill copier d 8 wait=gate; repeat 41; fill copier d 8; again",
            "host_signal gate; sync l; sync copier",
        ]
    run = traced(*script(*lines, "clean_up"), release=release, converts=converts)
    assert run.ground_truth.stalls == []
    assert len(run.ground_truth.commands) == 46 * len(COUNTERS + ORDINARY)
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize(
    "event",
    [
        "counter e 1",
        "event e counters",
        "event e plain",
        "queue q; event e plain",
        "queue q; event e plain; capture l; kernel l k signal=e; end_capture l g",
    ],
)
def test_the_programs_own_polls_do_not_start_to_wait(traced, script, event):
    run = traced(
        *script(
            f"function k; immediate l in_order; {event}; event gate ipc",
            "kernel l k signal=e wait=gate; status e; host_signal gate; poll e; status e",
        )
    )
    assert (run.output, run.ground_truth.stalls) == ("unsignalled\nsignalled\n", [])
    run.ground_truth.assert_agrees(run.trace)


def test_what_the_driver_refuses_stays_refused_and_does_not_run(traced, script):
    run = traced(
        *script(f"""
        function k; immediate unordered; immediate blocking synchronous; immediate l in_order
        regular r in_order; counter now {FOR_IMMEDIATE}; counter later {FOR_REGULAR}
        refused kernel unordered k signal=now; refused kernel blocking k signal=now
        refused kernel l k signal=later; refused kernel r k signal=now; refused reset l now
        kernel l k signal=now; queue q; kernel r k signal=later; close r; execute q r
        sync later; sync q; sync l; sync unordered
        """)
    )
    assert run.commands() == {"k": 2}
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("event", [STAMPED_COUNTER, "event e stamped_counters", "event e stamped"])
def test_the_program_reads_the_timestamps_of_its_own_command(traced, untraced, script, event):
    reset = "host_reset e" if event == "event e stamped" else ""
    command = script(f"""
        function k; memory out S 96; immediate l in_order; immediate other; {event}; event gate ipc
        ticks 11; kernel l k signal=e; sync e; stamps e; packets e; {reset}
        ticks 22; kernel l k signal=e; query other e out wait=gate; sync e; {"counter e 17" * bool(reset)}
        repeat 20; ticks 33; kernel l k signal=e; sync e; again
        host_signal gate; sync other; queried out; stamps e
        queue q; regular r in_order; {STAMPED_COUNTER}; ticks 44; kernel r k signal=e; query r e out+32
        ticks 55; kernel r k signal=e; close r; execute q r; sync q; execute q r; sync q
        queried out+32; stamps e; clean_up
        """)
    run = traced(*command)
    expected = [f"{ticks} {ticks}" for ticks in (11, 11, 22, 33, 44, 55)]
    assert run.output.splitlines() == untraced(*command).output.splitlines() == expected
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("seed", [0, heavy(1), heavy(2)])
def test_events_that_are_recycled_unfinished(traced, untraced, script, seed):
    """As SYCL's v2 adapter does. The program also reads timestamps, on the host and on the device."""
    choice = random.Random(seed).choice
    flags = {f"e{number}": FOR_IMMEDIATE | TIMESTAMPS * (number % 2) for number in range(6)}
    lines = ["function k; memory d D 8; memory out S 32; immediate a in_order; immediate b in_order"]
    lines += ["immediate c in_order copy_only", *(f"counter {name} {each}" for name, each in flags.items())]
    readable = set()
    for ticks in range(1, 1500):
        event, verb = choice([*flags]), choice(["work"] * 12 + ["read", "query", "replace"])
        if verb == "work":
            work = choice(["kernel a k", "kernel b k", "barrier a", "fill c d 8"])
            lines += [f"ticks {ticks}; {work} signal={event} wait={choice([*flags])}"]
            readable |= {event} if flags[event] & TIMESTAMPS else set()
        elif verb == "replace":
            lines += [f"destroy {event}; counter {event} {flags[event]}"]
            readable -= {event}
        elif event in readable and verb == "read":
            lines += [f"sync {event}; stamps {event}"]
        elif event in readable:
            lines += [f"query a {event} out; ticks 1; kernel b k signal={event}; sync a; queried out"]
    command = script(*lines, "sync a; sync b; sync c; clean_up")
    run = traced(*command, seed=seed, recycle=seed % 2)
    assert run.output == untraced(*command).output
    assert run.output.count("\n") > 30
    assert run.ground_truth.stalls == []
    run.ground_truth.assert_agrees(run.trace)
