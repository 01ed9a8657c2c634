"""The absences of random processes, against a search through all of their calls."""

import random

import polars as pl
import pytest
from support.mpi_writer import SEND, Job

from thapi_py.ingest import ReadOptions, mpi
from thapi_py.store.sources import discover

US = 1000


def polling(job, rank, draw):
    """Returns by tag the absences of each request: the last, and the earlier ones."""
    now, left, pending, true = US, 0, {}, {}
    for step in range(40):
        for tag in range(10 * step, 10 * step + draw.randrange(3)):
            pending[tag] = job.post(rank, SEND, 0, now := now + US, tag), now, []
        now += int(10 ** draw.uniform(1.6, 6)) * US
        for _, posted, absences in pending.values():
            absences.append(now - max(posted, left))
        ended = [tag for tag in pending if step == 39 or draw.random() < 0.3]
        if ended:
            job.wait(rank, [pending[tag][0] for tag in ended], now, now + US)
        else:
            job.call(rank, "Test", now, now + US)
        true |= {(rank, tag): pending.pop(tag)[2] for tag in ended}
        left = now = now + US
    return true


class Kept(list):
    add = list.append

    def add_worlds(self, worlds):
        pass


@pytest.mark.parametrize("batch_size", [5, 1000])
def test_a_requests_longest_absence_is_found_within_a_factor_of_4(tmp_path, batch_size):
    draw, job, kept = random.Random(1), Job("aa"), Kept()
    true = polling(job, 0, draw) | polling(job, 1, draw)
    mpi.read(discover([job.save(tmp_path)]), ReadOptions(batch_size=batch_size), lambda _: None, kept)
    found = pl.concat(kept)["rank", "tag", "absence", "return_absence"]
    assert found.height == len(true) and found["return_absence"].count() > 20
    for rank, tag, last, longest in found.rows():
        *earlier, true_last = true[rank, tag]
        assert last == true_last
        assert (longest in earlier and 4 * longest >= max(earlier)) if earlier else longest is None
