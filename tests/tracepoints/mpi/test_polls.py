"""Every kind of MPI poll is folded, with the counts that the program keeps itself."""

from collections import Counter

import pytest
from support import heavy
from support.modes import assert_folded


def own_counts(run):
    counts = Counter()
    for name, count in map(str.split, run.output.splitlines()):
        counts[name] += int(count)
    return counts


@pytest.mark.parametrize(
    ("library", "mode", "kinds"),
    [
        ("standard", "default", 12),
        heavy("mpich", "default", 9),
        heavy("openmpi", "default", 8),
        heavy("mpich", "timing", 9),
    ],
)
def test_polls_are_folded(library, mode, kinds, compiled, job):
    run = job(library, compiled(library, "polling/polls.c"), mode=mode)
    assert len(own_counts(run)) == kinds
    assert_folded(run, own_counts(run), level=3)

    # The poll that ends a run is a call of its own, which completes the message.
    receives = run.trace.messages.filter(tag=1)
    assert receives.height == receives["receive_call"].count() == 4


@pytest.mark.heavy
def test_full_mode_keeps_each_poll(compiled, job):
    run = job("mpich", compiled("mpich", "polling/polls.c"), mode="full")
    rows = Counter(run.trace.calls["name"])
    assert {name: rows[name] for name in own_counts(run)} == own_counts(run)


@pytest.mark.heavy
@pytest.mark.parametrize("flags", [(), ("-DF08",)], ids=["mpi", "mpi_f08"])
@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_fortran(library, flags, compiled, job):
    run = job(library, compiled(library, "polling/polls.F90", *flags))
    assert_folded(run, dict.fromkeys(("MPI_Test", "MPI_Testany", "MPI_Iprobe"), 4 * 200), level=3)


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["default", "timing", "full"])
def test_a_gap_between_polls_is_to_blame(mode, compiled, job):
    trace = job("mpich", compiled("mpich", "polling/gap_in_polls.c"), mode=mode).trace
    [wait] = trace.waits.filter(kind="late_receiver").rows(named=True)
    assert (wait["rank"], wait["culprit"]) == (0, 1) and wait["duration"] > 30_000_000
    assert trace.calls.filter(id=wait["culprit_call"])["name"].to_list() == ["MPI_Iprobe"]
