import random

import polars as pl
import pytest

from thapi_py.analysis import long_rows
from thapi_py.analysis.timeseries import curves
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch

pytestmark = pytest.mark.quick

EPOCH = 1_700_000_000 * 10**9


def rows(schema, **columns):
    frame = pl.DataFrame(columns).lazy()
    return [schemas.conform(frame, schema)]


def commands(start, duration, **columns):
    usual = {"host": "a", "device": 1, "name": "k", "error": False}
    return Batch(device=rows(schemas.SIZED_DEVICE, start=start, duration=duration, **usual | columns))


@pytest.mark.parametrize(("batch_size", "part"), [(7, 20_000), (300, 20_000), (20, 16)])
def test_busy_time_is_that_of_a_brute_force_count(batch_size, part, monkeypatch):
    monkeypatch.setattr(long_rows, "PART_ROWS", part)
    chance = random.Random(1)
    spans = [(EPOCH + 90 * n + chance.randrange(400), chance.randrange(150), n % 2) for n in range(300)]
    spans.append((EPOCH, 9000, 0))  # a timing that comes long after those that it overlaps
    batches = [
        commands(start, duration, device=device)
        for at in range(0, len(spans), batch_size)
        for start, duration, device in [zip(*spans[at : at + batch_size], strict=True)]
    ]
    # A later host widens the bins of the first.
    late = curves.of([commands([EPOCH + 10**5], [3], host="b", device=2)])
    busy = curves.merged([curves.of(batches), late]).busy

    expected = {}
    spans.append((EPOCH + 10**5, 3, 2))
    for device, time in {(d, start + step) for start, length, d in spans for step in range(length)}:
        expected[device, time // 512] = expected.get((device, time // 512), 0) + 1
    assert busy.width == 512  # the least power of two that fits 100,000 ns in 256 bins
    assert {(d, n): time for d, n, time in busy.rows["device", "bin", "busy"].rows()} == expected


def test_nested_calls_count_once_and_regions_not_at_all():
    calls = rows(
        schemas.CALLS,
        backend=["region", "mpi", "ze", "ze"],
        start=[0, 10, 20, 90],
        duration=[100, 30, 5, 0],
        error=False,
    )
    assert curves.of([Batch(calls=calls)]).busy.rows["busy"].sum() == 30


def test_a_device_that_waits_at_a_barrier_is_idle():
    batch = commands([0, 10, 90], [10, 80, 5], kind=["kernel", "barrier", None])
    assert curves.of([batch]).busy.rows["busy"].sum() == 15


def test_histogram_has_ten_bins_to_a_decade_and_no_failures():
    durations = [0, 999, 1000, 1258, 1259, 10**6, None, 50]
    batch = commands(0, durations, error=[False] * 7 + [True])
    found = curves.merged([curves.of([batch, batch])]).durations
    assert dict(found["bin", "count"].rows()) == {0: 2, 29: 2, 30: 4, 31: 2, 60: 2}


def test_copies_meet_their_sizes_across_batches_and_within_a_list():
    sizes = rows(
        schemas.TRAFFIC,
        call=[1, 2, 2, 3, 3],
        raw_name="copy",
        name="copy",
        bytes=[1024, 2047, 2048, 8, 16],
        source=["host", "host", "host", None, None],
        destination="device",
    )
    # One of call 3's copies is missing, so nothing says which size is the other's.
    times = commands(0, [512, 2047, 256, 5, 7], call=[1, 2, 2, 3, 4], raw_name="copy", kind="copy")
    found = curves.of([Batch(traffic=sizes), times])
    assert found.rates.sort("bin").rows() == [
        ("host to device", 10, 2, 3071, 2559, 1.0, 2.0),
        ("host to device", 11, 1, 2048, 256, 8.0, 8.0),
    ]
    assert found.copies == 5


def test_samples_keep_their_extremes_and_drop_what_is_not_a_number():
    def batch(time, value):
        return Batch(samples=rows(schemas.SAMPLES, host="a", device="0", metric="W", time=time, value=value))

    found = curves.of(
        [batch([0, 1, 2], [1.0, 9.0, float("nan")]), batch([3, 1000 << 20], [2.0, 5.0])]
    ).samples
    assert found.width == 4 << 20
    assert found.rows.sort("bin")["bin", "count", "sum", "min", "max"].rows() == [
        (0, 3, 12.0, 1.0, 9.0),
        (250, 1, 5.0, 5.0, 5.0),
    ]
