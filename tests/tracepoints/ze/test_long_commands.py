"""The host's clock tells how often the device's timer wrapped during a command.

The timer has 24 bits here, so its period is 0.84 s, and it does not jump: the time really passes.
"""

import random

import pytest
from support.ze.sequences import sequence

TICK = 50
TIMER = {"bits": 24, "hz": 10**9 // TICK, "jumps": 0, "jitter": 0}
PERIOD = 2**24
LONG = 2 * PERIOD + PERIOD // 3


@pytest.fixture
def timed(traced, script):
    def run(*lines):
        done = traced(*script("function k; queue q", *lines), **TIMER)
        done.ground_truth.assert_agrees(done.trace)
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


def test_a_signal_that_follows_the_end_by_a_little(traced, script):
    """The tracer looks at a command every quarter of a period, and so once between its end and its signal."""
    ticks = PERIOD + PERIOD // 4 - 20_000_000 // TICK
    run = traced(*script(f"function k; immediate l; ticks {ticks}; kernel l k; sync l"), lag=60_000, **TIMER)
    assert run.trace.device["duration"].to_list() == [ticks * TICK]


def test_a_long_command_in_a_burst(timed):
    ticks = [1, 2, 3, LONG, 4, 5]
    durations = timed("immediate l in_order", *(f"ticks {each}; kernel l k" for each in ticks), "sync l")
    assert durations == [each * TICK for each in ticks]


def test_commands_that_only_wait_that_long_stay_short(timed):
    durations = timed(
        "immediate l in_order; immediate other; immediate held; immediate forgotten",
        "event e plain; event gate plain; ticks 10; kernel forgotten k",
        f"ticks {LONG}; kernel l k; ticks 20; kernel l k signal=e; ticks 30; kernel other k wait=e",
        "ticks 40; kernel held k wait=gate; sync other; sleep 200; host_signal gate; sync held",
    )
    assert durations == [ticks * TICK for ticks in (10, LONG, 20, 30, 40)]


@pytest.mark.parametrize(
    ("lists", "ending"),
    [
        (
            "regular a in_order; regular b in_order",
            "close a; close b; execute q a; execute q2 b; sync q2; sync q",
        ),
        ("immediate a in_order; immediate b", "sync b; sync a"),
    ],
    ids=["regular", "immediate"],
)
def test_a_consumer_behind_a_backlog_of_two_periods_stays_short(timed, lists, ending):
    """Some of its kernels start a whole number of periods after their submission."""
    lines = [f"event e{n} plain; ticks {PERIOD // 10 + 50_000}; kernel a k signal=e{n}" for n in range(20)]
    lines += [f"ticks 100; kernel b k wait=e{n}" for n in range(20)]
    assert timed(f"queue q2; {lists}", *lines, ending).count(100 * TICK) == 20


def test_later_commands_on_another_list_do_not_shorten_a_long_one(timed):
    busy = "repeat 60; ticks 10; kernel other k; sync other; sleep 20; again"
    durations = timed(f"immediate l; immediate other; ticks {PERIOD + 1000}; kernel l k", busy, "sync l")
    assert durations == [(PERIOD + 1000) * TICK] + [10 * TICK] * 60


def test_a_cause_counts_before_it_is_harvested(timed):
    """The reset harvests the second kernel ahead of the first, which let it start."""
    durations = timed(
        "immediate a; immediate b; event first plain; event second plain",
        f"ticks {PERIOD + PERIOD // 3}; kernel a k signal=first",
        "ticks 10; kernel b k wait=first signal=second",
        "sleep 1190; host_reset second; sync a; sync b",
    )
    assert durations == [(PERIOD + PERIOD // 3) * TICK, 10 * TICK]


@pytest.mark.parametrize(
    ("pool", "meanwhile"),
    [("ipc", "sleep 1300"), ("plain", "repeat 65; kernel b k; sync b; sleep 20; again")],
    ids=["another process", "other commands"],
)
def test_a_start_that_has_two_possible_causes_is_not_guessed(traced, script, pool, meanwhile):
    """The command behind it can only have started in one period."""
    run = traced(
        *script(
            f"function k; immediate a in_order; immediate b; event e {pool}",
            f"kernel a k wait=e; kernel a k; {meanwhile}; signal b e; sync a",
        ),
        **TIMER,
    )
    assert run.trace.device["duration"].null_count() == 1
    run.ground_truth.assert_agrees(run.trace, may_lose={0})


@pytest.mark.parametrize("kind", ["immediate", "regular"])
def test_a_backlog_that_reuses_one_event(timed, kind):
    durations = timed(
        f"{kind} l; event e plain",
        f"repeat 32; ticks {PERIOD // 20}; kernel l k signal=e; wait l e; reset l e; again",
        "ticks 100; kernel l k",
        "sync l" if kind == "immediate" else "close l; execute q l; sync q",
    )
    assert sorted(durations) == [100 * TICK] + [PERIOD // 20 * TICK] * 32


def test_an_event_that_is_reset_over_a_period_after_its_command(timed):
    durations = timed(
        f"regular l; event e plain; ticks {PERIOD // 3}; kernel l k signal=e",
        f"ticks {PERIOD + PERIOD // 3}; kernel l k wait=e; ticks 1; barrier l; reset l e",
        "close l; execute q l; sync q",
    )
    assert sorted(durations) == [ticks * TICK for ticks in (1, PERIOD // 3, PERIOD + PERIOD // 3)]


@pytest.mark.parametrize(
    ("first", "second"),
    [(PERIOD // 3, PERIOD + PERIOD // 3), (PERIOD + PERIOD // 20, 100)],
    ids=["long", "short"],
)
def test_a_command_behind_an_untimed_one_is_not_guessed(traced, script, first, second):
    """A start that is a period off has a cause: the other list's kernel, or the submission."""
    run = traced(
        *script(
            "function k; immediate l in_order; immediate other; event go plain; event e stamped_ipc",
            f"host_signal go; ticks {first}; kernel l k signal=e wait=go; ticks {second}; kernel l k",
            "sleep 1080; kernel other k; sync other; sync l",
        ),
        **TIMER,
    )
    run.ground_truth.assert_agrees(run.trace, may_lose={0, 1})


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(10))
def test_random_sequences_with_long_commands_get_no_wrong_duration(traced, script, seed):
    generator, lines = random.Random(seed), []
    for line in sequence(seed, 500, lossy=seed % 2, converts=True)[0].splitlines():
        if line.startswith(("kernel", "copy", "fill")) and generator.random() < 0.15:
            lines.append(f"ticks {generator.randrange(PERIOD // 10, LONG)}")
        lines.append(line)
    run = traced(*script(*lines), seed=seed, **TIMER)
    assert run.trace.device["duration"].count() > 10
    run.ground_truth.assert_agrees(
        run.trace, may_lose=range(len({each["serial"] for each in run.ground_truth.commands}))
    )
