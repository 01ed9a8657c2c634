"""Matches kernels with launches under seeded random schedules, which real threads give too rarely."""

import subprocess

import pytest
from support import REPOSITORY

RUNTIME = REPOSITORY / "tracepoints" / "runtime"
SEEDS, LAUNCHES = 1000, 25
ROOMY, FULL = 16384, 4


@pytest.fixture
def simulate(build):
    """Gives the shares of kernels that were credited to the right launch, and to a wrong one."""
    names = "activity_dispatches.c", "activity_lanes.c", "activity_matching.c", "tables.c"
    sources = [RUNTIME / name for name in names]
    includes = f"-I{RUNTIME}", f"-I{RUNTIME.parent / 'preload'}"
    program = build("hip/schedules.c", *sources, *includes, "-Wno-unused-parameter")

    def run(threads, queue_size, stall_ms):
        output = subprocess.check_output([program, *map(str, (SEEDS, threads, queue_size, stall_ms))])
        right, wrong, uncredited, miscounted = map(int, output.split())
        kernels = SEEDS * threads * LAUNCHES
        assert (right + wrong + uncredited, miscounted) == (kernels, 0)
        return right / kernels, wrong / kernels

    return run


@pytest.mark.parametrize("stall_ms", [20, 400])
@pytest.mark.parametrize("queue_size", [ROOMY, FULL])
@pytest.mark.parametrize("threads", [1, 3])
def test_no_kernel_goes_to_another_launch(simulate, threads, queue_size, stall_ms):
    right, wrong = simulate(threads, queue_size, stall_ms)
    assert wrong == 0
    assert right > (0.99 if threads == 1 else 0.5)


def test_one_thread_may_stall_for_any_time(simulate):
    right, wrong = simulate(1, FULL, 2500)
    assert wrong == 0
    assert right > 0.9


def test_exchanges_are_rare_when_calls_stall_for_longer_than_the_tracer_waits(simulate):
    right, wrong = simulate(3, ROOMY, 2500)
    assert wrong < 0.003
    assert right > 0.5
