"""Seeded random sequences of list and event operations agree with the driver's ground truth."""

import os

import pytest
from support.ze.sequences import sequence

SEEDS = range(int(os.environ.get("THAPI_TEST_SEEDS", "4")))
STEPS = 4000


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lossy", [False, True], ids=["fully timed", "with allowed losses"])
def test_random_sequences(traced, untraced, script, seed, lossy):
    converts = seed % 5 != 2
    text, may_lose = sequence(seed, STEPS, lossy, converts)
    bits = [32, 36, 64][seed % 3]
    settings = {"seed": seed, "recycle": seed % 2, "jitter": 300 * (seed % 3), "bits": bits}
    settings |= {"start": 2**bits - 1_000_000, "converts": int(converts)}
    plain = untraced(*script(text), **settings)
    assert plain.status == 0, plain.errors
    run = traced(*script(text), **settings)
    assert len(run.ground_truth.commands) == len(plain.ground_truth.commands) > 500
    assert bool(may_lose) == lossy
    run.ground_truth.assert_agrees(run.trace, may_lose)
