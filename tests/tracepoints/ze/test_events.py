"""One timing per execution, whatever the program does with its events and lists."""

import itertools

import pytest

POOLS = ["plain", "stamped"]
ORDERS = ["", "in_order"]

# Each has the events e and f, a kernel k, and lists a and b. "run a" submits a's commands and "end a" waits
# for them. On immediate lists, "run" does nothing.
FULLY_TIMED = {
    "reuse after a host reset": """
        kernel a k signal=e; run a; sync e; host_reset e; kernel b k signal=e; run b""",
    "reuse without a reset": "kernel a k signal=e; run a; sync e; kernel b k signal=e; run b",
    "reuse across a barrier": """
        kernel a k signal=e; barrier a; kernel a k signal=e; barrier a signal=e; run a""",
    "reuse after another list": """
        kernel a k signal=e; barrier a signal=f; run a; kernel b k signal=e wait=f; run b""",
    "reuse after two signal commands": """
        signal a e; barrier a; signal a e; barrier a signal=f; run a; sync f; kernel b k signal=e; run b""",
    "reset on the device": "kernel a k signal=e; wait a e; reset a e; barrier a; kernel a k signal=e; run a",
    "reset by another list": """
        kernel a k signal=e; run a; wait b e; reset b e; barrier b; kernel b k signal=e; run b""",
    "a reset that is submitted before the signal": """
        event g plain; wait b f; reset b e; run b
        kernel a k signal=e wait=g; barrier a signal=f; run a; host_signal g; end b""",
    "reset as the last word": "kernel a k signal=e; barrier a; reset a e; run a",
    "a signal command on a timed event": "kernel a k signal=e; barrier a; signal a e; run a",
    "a host signal once it has ended": "kernel a k signal=e; run a; sync e; host_signal e",
    "a host signal before it is submitted": "host_signal e; kernel a k signal=e; run a",
    "an event destroyed as soon as it is seen": "kernel a k signal=e; kernel a k; run a; sync e; destroy e",
    "a wait for a later command": "kernel a k wait=e; run a; kernel b k signal=e; run b",
    "a wait for a later host signal": """
        kernel a k signal=f wait=e; kernel a k; run a; kernel b k; run b; end b; host_signal e""",
    "only a wait after the last timing": """
        barrier a signal=e; run a; sync e; host_reset e
        barrier b wait=e; run b; host_signal e; end b; destroy e""",
}


# Intel's driver refuses the first, and never ends the waits of the others, once it has converted the event.
NOT_ON_CONVERTED_EVENTS = {
    "a host signal once it has ended",
    "a reset that is submitted before the signal",
    "a wait for a later command",
}


def on_every_list(steps, pools=POOLS, orders=ORDERS, kinds=("regular", "immediate")):
    """The steps once for each kind of list and pool."""
    for kind, order, pool in itertools.product(kinds, orders, pools):
        yield from (f"queue q{name}; {kind} {name} {order}" for name in "ab")
        yield f"function k; event e {pool}; event f {pool}"
        for step in [*steps.replace("\n", ";").split(";"), "end a", "end b"]:
            match step.split():
                case ["run", name]:
                    yield f"close {name}; execute q{name} {name}" if kind == "regular" else ""
                case ["end", name]:
                    yield f"sync q{name}" if kind == "regular" else f"sync {name}"
                case _:
                    yield step
    yield "clean_up"


@pytest.mark.parametrize("case", FULLY_TIMED)
def test_fully_timed(traced, script, case):
    """A pool gets no timestamps while its context has only in-order lists, and an IPC pool never does."""
    steps = FULLY_TIMED[case]
    lines = [*on_every_list(steps), "context; immediate first in_order; pool plain"]
    lines += on_every_list(steps, ["plain", "ipc"])
    run = traced(*script(*lines), converts=int(case not in NOT_ON_CONVERTED_EVENTS))
    assert run.ground_truth.commands
    run.ground_truth.assert_agrees(run.trace)


def test_timestamps_that_the_tracer_added_do_not_strand_a_wait(traced, script):
    """Converted, an event with timestamps would never signal its place in the pool, which the wait reads."""
    steps = FULLY_TIMED["a wait for a later command"]
    run = traced(*script(*on_every_list(steps, ["plain"], ["in_order"], ["immediate"])))
    assert run.commands() == {"k": 2}
    run.ground_truth.assert_agrees(run.trace)


def test_lists_run_again(traced, script):
    endings = [
        "execute q l; sync q",
        "execute q l; sync q; host_reset e",
        "execute q l fence=done; poll done; host_reset done",
        "host_reset last; execute q l; sync last",
        "host_reset last; execute other l; poll last; host_signal e",
        "execute blocking l",
    ]
    lines = ["function k; memory d D 8; queue q; queue other; queue blocking synchronous; fence done q"]
    for pool, order in itertools.product(POOLS, ORDERS):
        lines += [f"event e {pool}; event last {pool}; regular l {order}"]
        lines += ["kernel l k; fill l d 8 signal=e; barrier l signal=last; close l", *endings * 3]
    run = traced(*script(*lines, "clean_up"))
    assert len(run.ground_truth.commands) == 4 * 3 * len(endings) * 3
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("ending", ["clear l; destroy l", "destroy l", "destroy q", "destroy last"])
def test_a_list_is_over_when_its_last_event_is_signalled(traced, script, ending):
    """So nothing of the tracer's may still be running, or the driver aborts."""
    body = "kernel l k signal=e; barrier l; reset l e; kernel l k; barrier l signal=last; close l"
    body += f"; execute q l; poll last; {ending}"
    rounds = [
        f"queue q; event e {pool}; event last {pool}; regular l {order}; {body}"
        for pool, order in [*itertools.product(POOLS, ORDERS), ("ipc", "in_order")]
    ]
    run = traced(*script("function k", *rounds * 10, "clean_up"), jitter=500)
    run.ground_truth.assert_agrees(run.trace)


def test_an_event_of_an_opened_ipc_pool(traced, workload):
    run = traced(workload("opened_pool"))
    assert run.commands() == {"work": 3}
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize(
    ("steps", "may_lose"),
    [
        pytest.param(
            "regular l; kernel l k wait=gate; kernel l k signal=e; close l; execute q l; execute q l l",
            {0, 1},
            id="submitted while running",
        ),
        pytest.param(
            "kernel a k signal=e wait=gate; wait copier e; reset copier e",
            {0},
            id="reset from a copy-only list",
        ),
        pytest.param(
            """queue copy_queue copy_only; regular l copy_only; barrier l signal=e wait=gate
            barrier l signal=e; close l; execute copy_queue l; host_signal gate; sync copy_queue""",
            {0, 1},
            id="signalled again from a regular copy-only list",
        ),
        pytest.param(
            """regular first; kernel first k signal=e; close first
            regular second; kernel second k signal=e wait=gate; close second; execute q second first""",
            {0, 1},
            id="signalled again by a list that was recorded earlier",
        ),
        pytest.param(
            "kernel a k signal=e wait=gate; host_signal e; sync e", {0}, id="host signal while pending"
        ),
    ],
)
def test_a_timing_is_right_or_counted_as_lost_and_the_event_recovers(traced, script, steps, may_lose):
    run = traced(
        *script(
            "function k; queue q; immediate a; immediate copier copy_only; event e stamped; event gate plain",
            steps,
            "host_signal gate; sync a; sync copier; sync q; host_reset e",
            "immediate ordered in_order; kernel ordered k signal=e; sync e; clean_up",
        )
    )
    run.ground_truth.assert_agrees(run.trace, may_lose)


def test_unordered_signals_never_swap_their_timings(traced, script):
    """Three lists signal one event, and are let go one at a time in every order."""
    lines = ["function k; immediate a; immediate b; device 1; immediate c; event e plain"]
    for order in itertools.permutations("abc"):
        lines += ["host_reset e; kernel a k signal=e; sync a"]
        lines += [f"event gate_{name} plain; kernel {name} k signal=e wait=gate_{name}" for name in "abc"]
        lines += [f"host_signal gate_{name}; sync {name}" for name in order]
    run = traced(*script(*lines))
    run.ground_truth.assert_agrees(run.trace, may_lose={number for number in range(24) if number % 4})


def test_a_checkpoint_that_is_held_back_does_not_take_a_later_timing(traced, script):
    """The copy engine has no checkpoint of its own to show that it got in first."""
    run = traced(
        *script("""
            immediate held; queue q copy_only; memory d D 8; event e stamped; event first ipc
            event second ipc; regular r copy_only; wait r first; fill r d 8 signal=e; close r
            execute q r; wait held second; signal held e; host_signal first
            regular later copy_only; ticks 500; fill later d 8 signal=e; close later; execute q later
            sync q; host_signal second; sync held
            """)
    )
    run.ground_truth.assert_agrees(run.trace, may_lose={0, 1})


def test_a_late_signal_of_a_converted_event_is_not_taken_for_a_command(traced, script):
    """The driver runs that signal as a barrier, which has timestamps."""
    run = traced(
        *script("""
            function k; immediate ordered in_order; immediate late; queue q; event e stamped; event gate ipc
            kernel ordered k signal=e; sync ordered; wait late gate; signal late e
            regular r; kernel r k signal=e; close r; execute q r; sleep 20; host_signal gate; sleep 20
            sync q; sync late
            """)
    )
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("reuse", ["host_signal e", "fill copier d 8 signal=e; sync copier"])
def test_a_command_whose_end_shows_only_on_another_list(traced, script, reuse):
    run = traced(
        *script(
            "function k; memory d D 8; immediate l in_order; immediate other; immediate copier copy_only",
            f"event e stamped; kernel l k signal=e; kernel other k wait=e; sync other; {reuse}",
        )
    )
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize(("traits", "barriers"), [("", 0), ("copy_only", 1)])
def test_no_barrier_is_added_for_an_event_that_the_host_resets(traced, script, traits, barriers):
    """The pool is older than the list. A copy engine has to see one reset first."""
    run = traced(
        *script(
            f"memory d D 8; event e plain; immediate l {traits}",
            "repeat 10; fill l d 8 signal=e; sync e; host_reset e; again",
        )
    )
    assert run.ground_truth.added_barriers == barriers
    run.ground_truth.assert_agrees(run.trace)


def test_each_device_has_a_pool_of_its_own(traced, script):
    lines = [
        f"device {n}; queue q; immediate l in_order; event e local_plain{n}; kernel l k signal=e; sync e"
        for n in range(2)
    ]
    run = traced(*script("function k", *lines, "clean_up"))
    assert run.commands() == {"k": 2}
    run.ground_truth.assert_agrees(run.trace)


QUERY_AGAIN = "regular asks; query asks e out; close asks; execute q asks; sync q; queried out"


@pytest.mark.parametrize("converts", [0, 1])
@pytest.mark.parametrize(
    ("steps", "ticks"),
    [
        pytest.param(
            "query other e out wait=e; ticks 11; fill copier out+32 8 signal=e; sync other; queried out",
            [11],
            id="appended ahead of the command",
        ),
        pytest.param(
            f"""regular r; ticks 11; kernel r k signal=e; close r; ticks 22; kernel l k signal=e; sync e
            stamps e; host_reset e; execute q r; sync q; {QUERY_AGAIN}
            host_reset e; ticks 33; kernel l k signal=e; sync e; stamps e""",
            [22, 11, 33],
            id="signalled by both kinds of list",
        ),
        pytest.param(
            f"""ticks 11; kernel l k signal=e; sync e; regular r; kernel r k signal=e; close r; {QUERY_AGAIN}
            host_reset e; ticks 22; kernel l k signal=e; sync e; execute q asks; sync q; queried out""",
            [11, 22],
            id="recorded once and run twice",
        ),
    ],
)
def test_a_query_finds_the_signal_that_is_the_latest_when_it_runs(traced, script, steps, ticks, converts):
    run = traced(
        *script(
            "function k; memory out S 64; queue q; event e stamped",
            "immediate l in_order; immediate other; immediate copier copy_only",
            steps,
        ),
        converts=converts,
    )
    assert run.output.splitlines() == [f"{each} {each}" for each in ticks]
    run.ground_truth.assert_agrees(run.trace)


def test_timestamps_that_another_process_may_read_stay_in_their_event(traced, script):
    run = traced(
        *script(
            "function k; immediate l in_order; event e stamped_ipc",
            "ticks 11; kernel l k signal=e; sync e; stamps e",
        )
    )
    assert run.output == "11 11\n"
    run.ground_truth.assert_agrees(run.trace, may_lose={0})


def test_the_program_sees_its_events_as_it_does_untraced(traced, untraced, script):
    steps = """
        memory out S 32; status e; ticks 11; kernel a k signal=e; run a; end a; status e; stamps e
        ticks 22; kernel b k signal=e; barrier b; query b e out; barrier b; reset b e; run b; end b
        queried out; status e; stamps e; host_signal e; stamps e; status f"""
    command = script(*on_every_list(steps, ["stamped"]))
    run = traced(*command)
    expected = [
        "unsignalled",
        "signalled",
        "11 11",
        "22 22",
        "unsignalled",
        "not ready",
        "0 0",
        "unsignalled",
    ]
    assert run.output.splitlines() == untraced(*command).output.splitlines() == expected * 4
    run.ground_truth.assert_agrees(run.trace)


def test_a_thread_blocked_in_the_driver_does_not_block_others(traced, workload):
    run = traced(workload("released_by_another_thread"))
    assert run.commands() == {"work": 6}
    run.ground_truth.assert_agrees_in_any_order(run.trace)
