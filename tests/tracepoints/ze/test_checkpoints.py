"""A checkpoint is a kernel that holds device memory: none goes to a copy engine, and a list has few."""

import pytest

MEBIBYTE = 2**20
KINDS = ["immediate", "regular"]


@pytest.mark.parametrize("order", ["", "in_order"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_engine_resets_its_events_and_loses_nothing(traced, script, kind, order):
    run = traced(
        *script(
            f"memory d D 8; memory h H 8; queue q copy_only; {kind} l copy_only {order}; event e plain",
            "repeat 20; copy l d h 8 signal=e; wait l e; reset l e; again",
            "sync l" if kind == "immediate" else "close l; execute q l; sync q; execute q l; sync q",
        )
    )
    assert run.commands() == {"zeMemoryCopy(HD)": 20 if kind == "immediate" else 40}
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("order", ["", "in_order"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_list_with_no_checkpoints_to_spare_still_times_everything(traced, script, kind, order):
    run = traced(
        *script(
            f"function k; queue q; {kind} l {order}; event e plain; event gate ipc; wait l gate",
            "repeat 1500; kernel l k signal=e; wait l e; reset l e; again; host_signal gate",
            "sync l" if kind == "immediate" else "close l; execute q l; sync q",
        ),
        jitter=0,
    )
    assert run.ground_truth.most_device_memory < 9 * MEBIBYTE
    assert run.commands() == {"k": 1500}
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize(
    ("kind", "traits", "mebibytes"),
    [("regular", "", 64), ("immediate", "", 16), ("immediate", "copy_only", 0)],
)
def test_events_that_must_keep_their_timestamps_are_lost_past_the_limit(
    traced, script, kind, traits, mebibytes
):
    run = traced(
        *script(
            f"memory d D 8; queue q; {kind} l {traits}; event e stamped; event gate ipc; wait l gate",
            "repeat 1030; fill l d 8 signal=e; wait l e; reset l e; again; host_signal gate",
            "sync l" if kind == "immediate" else "close l; execute q l; sync q",
        ),
        jitter=0,
    )
    assert run.ground_truth.most_device_memory == mebibytes * MEBIBYTE
    assert run.trace.device["duration"].null_count() > 0
    run.ground_truth.assert_agrees(run.trace, may_lose=range(1030))


@pytest.mark.parametrize("batches", [10, pytest.param(3334, marks=pytest.mark.heavy, id="a million")])
@pytest.mark.parametrize("order", ["", "in_order"])
def test_an_immediate_list_holds_bounded_device_memory(traced, script, order, batches):
    """A batch has 300 commands, which reuse their events. The host keeps pace through another list.

    The program may read the timestamps of `theirs`, so `kept` is timed only while checkpoints last.
    """
    reuse = "kernel l {0} signal={1}; wait l {1}; reset l {1};".format
    third = "kernel l k signal=counter;" if order else "kernel l k;"
    run = traced(
        *script(
            f"function k; function kept; immediate l {order}; immediate pace synchronous; queue q",
            "event ours plain; event theirs stamped; event end plain; counter counter 17",
            f"repeat {batches}; {(reuse('k', 'ours') + reuse('kept', 'theirs') + third) * 100}",
            "signal l end; wait pace end; reset pace end; again; sync l",
        ),
        options=["-m", "timing"],
        jitter=0,
        quiet=1,
    )
    assert run.trace.device.height == 300 * batches
    assert run.trace.device.filter(name="k")["duration"].count() == 200 * batches
    assert run.ground_truth.most_device_memory <= (16 + 8) * MEBIBYTE  # for `l` and for `pace`
    assert run.ground_truth.most_live_events < 5000
    assert run.ground_truth.stalls == []
