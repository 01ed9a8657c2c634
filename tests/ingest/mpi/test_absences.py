"""The absences of random processes, against a search through all of their calls."""

import random

import polars as pl
import pytest

from thapi_py.ingest.mpi.absences import Absences
from thapi_py.tables import mpi, schemas

US = 1000


def process(pid, draw):
    """Returns its operations, and the start of each call that ended some with the absence before it."""
    now, pending, rows, returns = 10**15, [], [], []
    for call in range(100 * pid, 100 * pid + 60):
        pending += [{"pid": pid, "call": 10**6 + call, "start": now + at} for at in range(draw.randrange(4))]
        returns.append((now + (absence := int(10 ** draw.uniform(1, 6)) * US), absence))
        now += absence
        draw.shuffle(pending)
        ended = [
            {"pid": pid, "call": call, "start": now},
            *(pending.pop() for _ in pending[:: draw.randint(2, 5)]),
        ]
        rows += [
            each | {"end_call": call, "end_start": now, "end": now + US + at} for at, each in enumerate(ended)
        ]
        now = rows[-1]["end"]
    return rows, returns


@pytest.mark.parametrize("batch", [7, 1000])
def test_a_requests_longest_absence_is_found_within_a_factor_of_4(batch):
    draw, absences = random.Random(1), Absences()
    made = {pid: process(pid, draw) for pid in (1, 2)}
    given = pl.DataFrame([each for rows, _ in made.values() for each in rows]).sort("end")
    given = schemas.conform(given.lazy(), mpi.BATCHED_OPERATIONS).collect()
    found = pl.concat(absences.added(each.reverse()) for each in given.iter_slices(batch))
    assert found.height == given.height and found["return_call"].count() > 20
    for row in found.iter_rows(named=True):
        start, end = row["start"], row["end_start"]
        true = {at: min(length, at - start) for at, length in made[row["pid"]][1] if start < at <= end}
        assert row["absence"] == true.get(end)
        assert row["return_absence"] == true.get(row["return_start"])
        if max(true.values(), default=0) >= 30 * US:
            assert 4 * (row["return_absence"] or row["absence"]) >= max(true.values())
