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
        immediate c copy_only; refused query c e out
        """)
    )
    expected = ["not ready", "no stamps", "7 7", "signalled", "7 7", "9 9", "0 0", "0 0"]
    assert (run.status, run.output.splitlines()) == (0, expected)


def test_commands_overtake_each_other_unless_in_order(untraced, script):
    def serials(traits):
        body = "fill l d 8;" * 50
        run = untraced(
            *script(f"memory d D 8; queue q; regular l {traits}; {body} close l; execute q l; sync q")
        )
        return [each["serial"] for each in run.ledger.commands]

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
    ],
)
def test_misuse_aborts(untraced, script, misuse, complaint):
    run = untraced(*script("queue q; regular l; event e plain; wait l e; close l", misuse))
    assert run.status == -signal.SIGABRT
    assert complaint in run.errors
