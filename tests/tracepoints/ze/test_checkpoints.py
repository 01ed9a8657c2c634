"""A checkpoint is a kernel that holds device memory: none goes to a copy engine, and a list has few."""

import pytest

MEBIBYTE = 2**20


@pytest.mark.parametrize("order", ["", "in_order"])
@pytest.mark.parametrize(
    ("kind", "pool"), [("immediate", "plain"), ("immediate", "stamped"), ("regular", "plain")]
)
def test_a_copy_engine_resets_its_events_and_loses_nothing(traced, script, kind, pool, order):
    run = traced(
        *script(
            f"memory d D 8; memory h H 8; queue q copy_only; {kind} l copy_only {order}; event e {pool}",
            "repeat 20; copy l d h 8 signal=e; wait l e; reset l e; again",
            "sync l" if kind == "immediate" else "close l; execute q l; sync q; execute q l; sync q",
        )
    )
    assert run.commands() == {"zeMemoryCopy(HD)": 20 if kind == "immediate" else 40}
    run.ledger.assert_agrees(run.trace)


@pytest.mark.parametrize("order", ["", "in_order"])
@pytest.mark.parametrize(
    ("kind", "pool"), [("immediate", "plain"), ("immediate", "stamped"), ("regular", "plain")]
)
def test_a_list_with_no_checkpoints_to_spare_still_times_everything(traced, script, kind, pool, order):
    run = traced(
        *script(
            f"function k; queue q; {kind} l {order}; event e {pool}; event gate ipc; wait l gate",
            "repeat 1500; kernel l k signal=e; wait l e; reset l e; again; host_signal gate",
            "sync l" if kind == "immediate" else "close l; execute q l; sync q",
        ),
        jitter=0,
    )
    assert run.ledger.most_device_memory < 9 * MEBIBYTE
    assert run.commands() == {"k": 1500}
    run.ledger.assert_agrees(run.trace)


def test_events_that_must_keep_their_timestamps_are_lost_past_the_limit(traced, script):
    run = traced(
        *script(
            "function k; queue q; regular l; event e stamped",
            "repeat 1030; kernel l k signal=e; wait l e; reset l e; again; close l; execute q l; sync q",
        ),
        jitter=0,
    )
    assert run.ledger.most_device_memory == 64 * MEBIBYTE
    assert run.trace.device["duration"].null_count() > 0
    run.ledger.assert_agrees(run.trace, may_lose=range(1030))


@pytest.mark.parametrize("batches", [10, pytest.param(3334, marks=pytest.mark.heavy, id="a million")])
@pytest.mark.parametrize("order", ["", "in_order"])
def test_an_immediate_list_holds_bounded_device_memory(traced, script, order, batches):
    """A batch has 300 commands, which reuse their events. The host keeps pace through another list."""
    reuse = "kernel l k signal={0}; wait l {0}; reset l {0};".format
    third = "kernel l k signal=counter;" if order else "kernel l k;"
    run = traced(
        *script(
            f"function k; immediate l {order}; immediate pace synchronous; queue q",
            "event ours plain; event theirs stamped; event end plain; counter counter 17",
            f"repeat {batches}; {(reuse('ours') + reuse('theirs') + third) * 100}",
            "signal l end; wait pace end; reset pace end; again; sync l",
        ),
        options=["-m", "timing"],
        jitter=0,
        quiet=1,
    )
    assert run.trace.device["duration"].count() == 300 * batches
    assert run.ledger.most_device_memory <= 2 * 8 * MEBIBYTE
    assert run.ledger.most_live_events < 5000
    assert run.ledger.stalls == []
