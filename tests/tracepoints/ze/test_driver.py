"""The stand-in driver alone: the other tests mean little unless it is as harsh as a real one."""

import signal

import pytest


def test_what_an_event_holds(untraced, script):
    run = untraced(
        *script("""
        immediate l; event e stamped; event gate plain; memory out S 32; stamps e; stamps gate
        ticks 7; barrier l signal=e; sync e; stamps e
        ticks 9; barrier l signal=e wait=gate; status e; stamps e; host_signal gate; sync l; stamps e
        host_reset e; query l e out; sync l; queried out
        host_signal e; stamps e
        host_reset e; signal l e; sync e; stamps e
        """)
    )
    expected = ["not ready", "no stamps", "7 7", "signalled", "7 7", "9 9", "0 0", "0 0", f"0 {2**64 - 1}"]
    assert (run.status, run.output.splitlines()) == (0, expected)


def test_each_signal_of_a_counter_based_event_has_a_state_of_its_own(untraced, script):
    run = untraced(
        *script("""
        immediate a in_order; immediate b in_order; immediate unordered; regular r in_order
        counter e 17; event gate plain; memory out S 32; status e
        refused host_signal e; refused host_reset e; refused reset a e
        refused barrier unordered signal=e; refused barrier r signal=e
        ticks 7; barrier a signal=e wait=gate; query unordered e out
        ticks 9; barrier b signal=e; sync e; stamps e
        destroy e; host_signal gate; sync unordered; queried out
        """)
    )
    assert (run.status, run.output.splitlines()) == (0, ["signalled", "9 9", "7 7"])


@pytest.mark.parametrize(
    ("history", "settings", "converts"),
    [
        ("", {}, True),
        ("barrier ordered signal=e; sync e; host_reset e", {}, True),
        ("", {"converts": 0}, False),
        ("reset ordered e", {}, False),
        ("signal unordered e; sync e; host_reset e", {}, False),
        ("regular r; wait r e", {}, False),
    ],
)
def test_an_ordinary_event_turns_counter_based(untraced, script, history, settings, converts):
    run = untraced(
        *script(
            "immediate ordered in_order; immediate unordered; event e plain",
            history,
            f"barrier ordered signal=e; sync ordered; {'refused' * converts} host_signal e",
        ),
        **settings,
    )
    assert (run.status, run.errors) == (0, "")


TIMESTAMPS, STATUS, SYNCHRONIZE = (
    "zeEventQueryKernelTimestamp",
    "zeEventQueryStatus",
    "zeEventHostSynchronize",
)


@pytest.mark.parametrize(
    ("release", "for_a_kernel", "for_a_barrier"),
    [
        ("25.05", [], []),
        ("25.09", [TIMESTAMPS, SYNCHRONIZE], [TIMESTAMPS, SYNCHRONIZE]),
        ("25.27", [TIMESTAMPS, STATUS, SYNCHRONIZE], [TIMESTAMPS, STATUS, SYNCHRONIZE]),
        ("25.35", [TIMESTAMPS, STATUS, SYNCHRONIZE], [TIMESTAMPS]),
        ("26.27", [TIMESTAMPS, STATUS], [TIMESTAMPS]),
    ],
)
def test_questions_about_unfinished_timestamps_stall(
    untraced, workload, release, for_a_kernel, for_a_barrier
):
    for command, stalls in {"kernel": for_a_kernel, "barrier": for_a_barrier}.items():
        run = untraced(workload("asks_too_soon"), command, release=release)
        assert run.ground_truth.stalls == stalls
        assert run.output.split() == [
            "waited" if each in stalls else "returned" for each in (TIMESTAMPS, STATUS, SYNCHRONIZE)
        ]


def test_each_query_holds_device_memory_until_its_list_is_reset(untraced, script):
    queries = "query l e out;" * 3
    run = untraced(*script(f"regular l; event e stamped; memory out S 32; {queries} clear l; {queries}"))
    assert run.ground_truth.most_device_memory == 3 * 64 * 1024


def test_commands_overtake_each_other_unless_in_order(untraced, script):
    def serials(traits):
        body = "fill l d 8;" * 50
        run = untraced(
            *script(f"memory d D 8; queue q; regular l {traits}; {body} close l; execute q l; sync q")
        )
        return [each["serial"] for each in run.ground_truth.commands]

    assert serials("") != serials("in_order") == list(range(1, 51))


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        ("destroy e; host_reset e", "was destroyed"),
        ("destroy plain", "live objects"),
        ("destroy context", "live objects"),
        ("execute q l; destroy e", "still needs"),
        ("execute q l; clear l", "while it runs"),
        ("execute q l; destroy q", "still has work"),
        ("destroy e; execute q l", "was destroyed"),
        ("event here local_plain; device 1; regular r; wait r here", "no memory on the list's device"),
        ("function k; immediate c copy_only; kernel c k", "compute command"),
        ("event s stamped; memory out S 32; regular c copy_only; query c s out", "compute command"),
        (
            "event s stamped; memory out S 32; regular r; repeat 16385; query r s out; again",
            "device's memory",
        ),
    ],
)
def test_misuse_aborts(untraced, script, misuse, complaint):
    run = untraced(*script("queue q; regular l; event e plain; wait l e; close l", misuse))
    assert run.status == -signal.SIGABRT
    assert complaint in run.errors
