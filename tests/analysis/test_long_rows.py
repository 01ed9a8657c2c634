"""Rows on disk and intervals on lanes, in parts of a few rows, against plain Python."""

import random
from itertools import accumulate

import polars as pl
import pytest

from thapi_py.analysis import lanes, long_rows
from thapi_py.analysis.long_rows import Rows, aligned, continued, reduced
from thapi_py.base.errors import ThapiError

pytestmark = pytest.mark.quick

PART = 32


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(long_rows, "PART_ROWS", PART)


def quiet(_):
    pass


def keyed(keys):
    rows = pl.DataFrame({"key": keys, "name": [f"n{each}" for each in keys]})
    return rows.cast({"name": pl.Categorical}).iter_slices(11)


def test_shuffled_rows_come_in_order_in_small_parts_as_often_as_asked():
    keys = random.Random(1).choices(range(-500, 500), k=2000)
    rows = Rows(quiet, keyed(keys), key="key")
    for _ in range(2):
        parts = list(rows)
        assert pl.concat(parts).rows() == [(each, f"n{each}") for each in sorted(keys)]
        assert max(map(len, parts)) <= 4 * PART
        assert sum(each["key"].n_unique() for each in parts) == len(set(keys))


def test_rows_without_a_key_keep_their_order():
    keys = random.Random(2).sample(range(100), 100)
    rows = Rows(quiet, keyed(keys))
    assert pl.concat(rows.select("name"))["name"].to_list() == [f"n{each}" for each in keys]
    assert pl.concat(rows.backwards())["key"].to_list() == keys[::-1]
    sums = pl.concat(continued(rows, key=pl.col("key").cum_sum()))
    assert sums["key"].to_list() == list(accumulate(keys))
    thirds = (each.with_columns(rest=pl.col("key") % 3) for each in keyed(keys))
    assert dict(reduced(thirds, ["rest"], pl.sum("key")).rows()) == {0: 1683, 1: 1617, 2: 1650}


def test_aligned_parts_hold_the_same_keys():
    tables = [Rows(quiet, keyed(list(range(300, 0, -step))), key="key") for step in (1, 30)]
    found = [set(few["key"]) & set(many["key"]) for (many, few), _ in aligned(*tables)]
    assert len(found) > 5 and sum(map(len, found)) == 10


def test_a_missing_folder_is_named_and_abandoned_work_stops(monkeypatch, tmp_path):
    def abandoned(_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        list(Rows(abandoned, keyed(list(range(100)))))
    monkeypatch.setenv("THAPI_TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(ThapiError, match="set THAPI_TMPDIR"):
        Rows(quiet, keyed(list(range(100))))


def spans(seed, count):
    chance = random.Random(seed)
    return [
        (owner, owner % 3 - 1, start, start + chance.choice([-2, 0, 3, 9, 9, 20, 400]))
        for _ in range(count)
        for owner, start in [(chance.randrange(6), chance.randrange(-2000, 2000))]
    ]


def timeline(rows, *dropped):
    frame = pl.DataFrame(rows, ["owner", "lane", "start", "end"], orient="row").drop(dropped)
    return lanes.Timeline(quiet, lanes.placed(frame, pl.col("lane")).iter_slices(7))


def moments(rows):
    return {(lane, time) for _, lane, start, end in rows for time in range(start, end)}


def test_intervals_on_lanes():
    ours, theirs = spans(3, 200), spans(4, 120)
    hiding, hidden = timeline(theirs, "owner"), moments(theirs)
    assert lanes.lengths(timeline(ours), hiding) == {
        owner: len(moments(each for each in ours if each[0] == owner) - hidden) for owner in range(6)
    }
    for operation, expected in (
        (lanes.without, moments(ours) - hidden),
        (lanes.within, moments(ours) & hidden),
    ):
        found = lanes.timed(pl.concat(operation(timeline(ours, "owner"), hiding)), "lane")
        assert moments(found.select(0, "lane", "start", "end").rows()) == expected
    points = pl.DataFrame({"time": range(-2000, 2000, 13)})
    points = points.with_columns(start=lanes.place(pl.lit(-1), pl.col("time")))
    inside = pl.concat(lanes.marked(quiet, [points], hiding)).filter("is_inside")
    assert inside["time"].to_list() == [time for time in points["time"] if (-1, time) in hidden]
