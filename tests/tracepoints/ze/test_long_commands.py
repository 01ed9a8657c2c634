"""The host's clock tells how often the device's timer wrapped during a command.

The timer has 24 bits here, so its period is 0.84 s, and it does not jump: the time really passes.
"""

import pytest

TICK = 50
TIMER = {"bits": 24, "hz": 10**9 // TICK, "jumps": 0, "jitter": 0}
PERIOD = 2**24
LONG = 2 * PERIOD + PERIOD // 3


@pytest.fixture
def timed(traced, script):
    def run(*lines):
        done = traced(*script("function k; queue q", *lines), **TIMER)
        done.ledger.assert_agrees(done.trace)
        return done.trace.device.sort("call")["duration"].to_list()

    return run


@pytest.mark.parametrize(
    "steps",
    [
        "immediate l in_order; {work}; sync l",
        "regular l; event e plain; {work} signal=e; wait l e; reset l e; close l; execute q l; sync q",
        "immediate l; {work}; sleep 3200",
    ],
    ids=["waited for", "reset on the device", "left to itself"],
)
def test_a_command_outlasts_the_timer(timed, steps):
    assert timed(steps.format(work=f"ticks {LONG}; kernel l k")) == [LONG * TICK]


def test_a_long_command_in_a_burst(timed):
    ticks = [1, 2, 3, LONG, 4, 5]
    durations = timed("immediate l in_order", *(f"ticks {each}; kernel l k" for each in ticks), "sync l")
    assert durations == [each * TICK for each in ticks]


def test_commands_that_only_wait_that_long_stay_short(timed):
    durations = timed(
        "immediate l in_order; immediate other; immediate held; immediate forgotten; event e plain; event gate plain",
        "ticks 10; kernel forgotten k",
        f"ticks {LONG}; kernel l k; ticks 20; kernel l k signal=e; ticks 30; kernel other k wait=e",
        "ticks 40; kernel held k wait=gate; sync other; sleep 200; host_signal gate; sync held",
    )
    assert durations == [ticks * TICK for ticks in (10, LONG, 20, 30, 40)]


def test_a_start_that_nothing_accounts_for_is_not_guessed(traced, script):
    """Half a period out of step with its submission, the kernel is let go by a signal that has no timing."""
    run = traced(
        *script(
            "function k; immediate a; immediate b; event e plain",
            "kernel a k wait=e; sleep 1300; signal b e; sync a",
        ),
        **TIMER,
    )
    run.ledger.assert_agrees(run.trace, may_lose={0})
