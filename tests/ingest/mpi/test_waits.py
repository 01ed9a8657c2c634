"""Messages and waits of simulated jobs, whose true times the tests state."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support.mpi_writer import (
    BARRIER,
    COLLECTIVE,
    FROM_ROOT,
    MS,
    NEIGHBOURHOOD,
    PROBE,
    RECEIVE,
    SCAN,
    SEND,
    SYNCHRONOUS_SEND,
    Job,
)

import thapi_py
from thapi_py.tables import spill

US, HOUR = 1000, 3_600_000 * MS
SKEWED = {"b": (HOUR, 40e-6), "c": (-3000 * MS, -900e-6), "d": (7 * MS, 0)}


def waits(job, folder):
    return thapi_py.open(job.save(folder)).waits["rank", "kind", "culprit", "duration"].rows()


def test_each_kind_of_wait_on_one_host(tmp_path):
    job = Job("aaaa")
    job.blocking(0, RECEIVE, 1, 1 * MS, 6 * MS)
    job.blocking(1, SEND, 0, 5 * MS, 5 * MS + US)
    job.blocking(0, SEND, 1, 10 * MS, 10 * MS + US)  # eager, so the late receiver costs it nothing
    job.blocking(1, RECEIVE, 0, 15 * MS, 15 * MS + US)
    job.blocking(2, SYNCHRONOUS_SEND, 3, 20 * MS, 28 * MS)
    job.blocking(3, RECEIVE, 2, 27 * MS, 28 * MS)
    job.blocking(0, PROBE, 1, 30 * MS, 33 * MS + US)
    job.blocking(0, RECEIVE, 1, 34 * MS, 35 * MS)
    job.blocking(1, SEND, 0, 33 * MS, 33 * MS + US)
    # One call waits for the later of two senders, and then for a receiver.
    ends = ((RECEIVE, 1), (RECEIVE, 2), (SYNCHRONOUS_SEND, 3))
    requests = [job.post(0, kind, peer, 39 * MS + peer * US) for kind, peer in ends]
    job.wait(0, requests, 40 * MS, 50 * MS)
    job.blocking(1, SEND, 0, 46 * MS, 46 * MS + US)
    job.blocking(2, SEND, 0, 42 * MS, 42 * MS + US)
    job.blocking(3, RECEIVE, 0, 49 * MS, 50 * MS)
    assert waits(job, tmp_path) == [
        (0, "late_sender", 1, 4 * MS),
        (2, "late_receiver", 3, 7 * MS),
        (0, "late_sender", 1, 3 * MS),
        (0, "late_sender", 1, 6 * MS),
        (0, "late_receiver", 3, 3 * MS),
    ]


def test_a_collective_waits_for_those_that_it_needs(tmp_path):
    job = Job("aaaa")

    def step(base, function, spans, **each_rank):
        for rank, (start, end) in enumerate(spans):
            own = {name: values[rank] for name, values in each_rank.items()}
            job.collective(rank, function, start=(base + start) * MS, end=(base + end) * MS, **own)

    # Rank 3 comes after all have left, and rank 2 just after the root.
    kinds = [FROM_ROOT, COLLECTIVE, FROM_ROOT, FROM_ROOT]
    step(0, "Bcast", [(1, 8), (5, 6), (7, 8), (20, 21)], kind=kinds, root=[1, -1, 1, 1])
    # Rank 2 passes the data on to rank 3. It also comes while rank 0 is still busy with them.
    step(50, "Bcast", [(1, 30), (5, 6), (15, 16), (1, 16)], kind=kinds, root=[1, -1, 1, 1])
    step(100, "Reduce", [(1, 11), (2, 3), (10, 11), (4, 5)], kind=[COLLECTIVE] * 4)
    step(200, "Scan", [(1, 2), (6, 7), (3, 10), (9, 10)], kind=[SCAN] * 4)
    line = [(1,), (0, 2), (1, 3), (2,)]
    step(
        300, "Neighbor_alltoall", [(1, 10), (3, 10), (4, 10), (9, 10)], kind=[NEIGHBOURHOOD] * 4, sources=line
    )
    expected = [
        (0, 1, 4),
        (0, 1, 4),
        (3, 1, 4),
        (3, 2, 10),
        (0, 2, 9),
        (2, 1, 3),
        (0, 1, 2),
        (1, 2, 1),
        (2, 3, 5),
    ]
    assert waits(job, tmp_path) == [(rank, "collective", culprit, ms * MS) for rank, culprit, ms in expected]


@pytest.mark.parametrize(("work", "culprit"), [(0, 1), (2 * MS, 1), (60 * MS, 2)])
def test_a_member_that_is_last_because_it_waited(tmp_path, work, culprit):
    """Rank 1 holds up rank 2, which then has more work than the others, and so is last to the reduction."""
    job, now = Job("aaaa"), MS
    for _ in range(3):
        job.blocking(2, RECEIVE, 1, now + US, now + 100 * MS + 5 * US)
        job.blocking(1, SEND, 2, now + 100 * MS, now + 100 * MS + US)
        now = job.allreduce([now + each for each in (30 * MS, 130 * MS, 130 * MS + 10 * US + work, 30 * MS)])
    found = {each for each in waits(job, tmp_path) if each[1] == "collective"}
    expected = [(0, culprit, 100 * MS), (3, culprit, 100 * MS), (1, 2, 0)]
    assert found == {(rank, "collective", late, time + 10 * US + work) for rank, late, time in expected}


def test_a_wait_that_all_had_makes_nobody_an_origin(tmp_path):
    job = Job("aaa")
    for rank, start in enumerate([MS, MS, 100 * MS]):
        job.collective(
            rank, "Bcast", FROM_ROOT if rank < 2 else COLLECTIVE, start, 100 * MS + US, 2 if rank < 2 else -1
        )
    job.allreduce([101 * MS, 600 * MS, 520 * MS])
    assert waits(job, tmp_path)[2:] == [(0, "collective", 1, 499 * MS), (2, "collective", 1, 80 * MS)]


def test_small_sends_that_were_not_eager(tmp_path):
    job = Job("aa")
    job.wait(0, [job.post(0, SEND, 1, MS + at * US, size=1000) for at in (0, 1)], 2 * MS, 100 * MS + 9 * US)
    for at in (0, 5):
        job.blocking(1, RECEIVE, 0, 100 * MS + at * US, 100 * MS + (at + 1) * US, size=1000)
    assert waits(job, tmp_path) == [(0, "late_receiver", 1, 98 * MS + 5 * US)]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_members_that_leave_at_scattered_times_lose_no_wait(tmp_path, seed):
    """As they do where ranks share cores."""
    draw, job, now, true = random.Random(seed), Job("abcd", {"b": (HOUR, 0), "d": (-MS, 0)}), MS, []
    for _ in range(20):
        late, delay = draw.randrange(4), draw.randrange(30, 90) * MS
        for rank in range(4):
            end = now + delay + 20 * US + draw.choice([0, draw.randrange(4 * MS)])
            job.collective(rank, "Allreduce", BARRIER, now + delay * (rank == late), end)
        true += [(late, delay)] * 3
        now += delay + 5 * MS
    found = thapi_py.open(job.save(tmp_path)).waits.filter(pl.col("duration") > 10 * MS)
    found = found.sort(pl.col("call") % 2**32, "rank")
    assert found["culprit"].to_list() == [late for late, _ in true]
    assert found["duration"].to_list() == pytest.approx([delay for _, delay in true], abs=MS)


def test_a_large_message_waits_for_its_other_end_to_call_mpi_again(tmp_path):
    job, large = Job("aaa"), 10**6
    for now, back, end in ((MS, 100, 101), (1000 * MS, 3, 10)):  # in the second step, the transfer is slow
        small, sent = job.post(0, SEND, 2, now), job.post(0, SEND, 1, now + US, size=large)
        job.wait(0, [small, sent], now + 2 * US, now + end * MS)
        job.wait(1, [job.post(1, RECEIVE, 0, now, size=large)], now + back * MS, now + end * MS)
        job.blocking(2, RECEIVE, 0, now + (end - 2) * MS, now + (end - 2) * MS + US)
    sent = job.post(1, SEND, 0, 2020 * MS, size=large)
    job.wait(1, [sent], 2070 * MS, 2071 * MS)
    job.blocking(0, RECEIVE, 1, 2000 * MS, 2071 * MS, size=large)
    late = [(0, "late_sender", 1, each * MS) for each in (20, 50)]
    assert waits(job, tmp_path) == [(0, "late_receiver", 1, 100 * MS - 2 * US), *late]


def test_a_rank_that_comes_back_to_mpi_through_another_call(tmp_path):
    """It posts, sends, works, reduces and unpacks, and only then completes its receive."""
    job, now = Job("aa"), MS
    for kind, size in ((SEND, 10**6), (SYNCHRONOUS_SEND, 8)):
        now += 900 * MS  # work before the posting, which holds nothing up
        request = job.post(1, RECEIVE, 0, now, size=size)
        job.blocking(1, SEND, 0, now + US, now + 2 * US, tag=1)
        job.blocking(0, RECEIVE, 1, now + MS, now + MS + US, tag=1)
        job.blocking(0, kind, 1, now + 100 * MS, now + 301 * MS, size=size)
        now = job.allreduce([now + 301 * MS + US, now + 300 * MS])
        job.wait(1, [request], now + 5 * MS, now + 5 * MS + US)
    assert [each for each in waits(job, tmp_path) if each[3] > 2 * MS] == [
        (0, "late_receiver", 1, 200 * MS)
    ] * 2


def test_a_rank_that_was_only_held_up_in_mpi_is_not_absent(tmp_path):
    """Rank 2 waits for rank 1 too, and comes to its next call just before rank 0's ends."""
    job, large = Job("aaa"), 10**6
    late = [job.post(1, SEND, peer, MS + peer * US, size=large) for peer in (0, 2)]
    received = [job.post(0, RECEIVE, peer, MS + peer * US, size=large) for peer in (1, 2)]
    first, second = job.post(2, RECEIVE, 1, MS, size=large), job.post(2, SEND, 0, MS + US, size=large)
    job.wait(0, received, 100 * MS, 302 * MS)
    job.wait(1, late, 300 * MS, 302 * MS)
    job.wait(2, [first], 100 * MS, 301 * MS)
    job.wait(2, [second], 301 * MS + 500 * US, 301 * MS + 501 * US)
    assert sorted(waits(job, tmp_path)) == [(rank, "late_sender", 1, 200 * MS) for rank in (0, 2)]


@pytest.mark.parametrize("hosts", ["aaaa", "abcd"])
@pytest.mark.parametrize("comes_back", ["to complete it", "to send"])
def test_a_non_blocking_collective_waits_for_a_member_that_is_outside_mpi(tmp_path, hosts, comes_back):
    """All post at once. Rank 0 needs rank 2 to call MPI again, and rank 3 needs rank 1."""
    job, now = Job(hosts, SKEWED), MS
    for _ in range(3):
        now = job.allreduce([now] * 4) + US
        requests = [job.post_allreduce(rank, now) for rank in range(4)]
        late = 300
        if comes_back == "to send":
            job.blocking(1, SEND, 0, now + 300 * MS, now + 300 * MS + US)
            job.blocking(0, RECEIVE, 1, now + 310 * MS, now + 310 * MS + US)
            late = 320
        for rank, (start, end) in enumerate([(100, 150), (late, late), (150, 150), (100, 300)]):
            job.wait(rank, [requests[rank]], now + start * MS, now + end * MS + 5 * US)
        now += 330 * MS
    job.allreduce([now] * 4)
    found = sorted(each for each in waits(job, tmp_path) if each[3] > MS)
    expected = [(0, 2, 50 * MS)] * 3 + [(3, 1, 200 * MS)] * 3
    assert found == [(rank, "collective", late, pytest.approx(time, abs=MS)) for rank, late, time in expected]


@pytest.mark.parametrize(("away", "expected"), [(1, []), (200, [(0, "collective", 1, 199 * MS)])])
def test_a_rank_that_polls_is_not_absent(tmp_path, away, expected):
    """Rank 2 sees the end of a slow reduction just before rank 0 does. Reading the time is no poll."""
    job = Job("aaa")
    requests = [job.post_allreduce(rank, US) for rank in range(3)]
    job.wait(0, requests[:1], MS, 202 * MS)
    job.wait(1, requests[1:2], away * MS, 202 * MS)
    for at in range(1, 201):
        job.call(2, "Test", at * MS, at * MS + US)
        job.call(1, "Wtime", at * MS - 2 * US, at * MS - US)
    job.wait(2, requests[2:], 201 * MS, 201 * MS + US)
    assert waits(job, tmp_path) == expected


def test_a_host_that_lost_the_event_of_mpi_init(tmp_path):
    job = Job("aab")
    job._events["b"] = [each for each in job._events["b"] if not each[2].endswith(":world")]
    job.allreduce([MS, 5 * MS, MS])
    assert waits(job, tmp_path) == [(0, "collective", 1, 4 * MS)]


def test_a_broadcast_that_a_late_member_passes_on_does_not_set_the_clocks(tmp_path):
    job, now = Job("aabb", SKEWED), MS
    for _ in range(10):
        for rank, (start, end) in enumerate([(0, 0), (0, 0), (100, 100), (0, 100)]):
            kind, root = (FROM_ROOT, 0) if rank else (COLLECTIVE, -1)
            job.collective(rank, "Bcast", kind, now + start * MS + US, now + end * MS + 5 * US, root)
        now = job.allreduce([now + each * MS + 9 * US for each in (0, 0, 100, 100)])
    found = [each[2:] for each in waits(job, tmp_path) if each[3] > MS]
    assert found == [(2, pytest.approx(100 * MS, abs=200 * US))] * 30


def seeded(seed, steps=60):
    """A ring and a reduction with random delays. Returns the job and its true waits of over 1 ms."""
    draw, job, now, true = random.Random(seed), Job("abcd", SKEWED), MS, []
    for step in range(steps):
        ready = [now + draw.randrange(50 * US) for _ in range(4)]
        ready[late := draw.randrange(4)] += draw.randrange(5, 30) * MS
        if step % 2:
            now = job.allreduce(ready)
            true += [
                (rank, "collective", late, ready[late] - ready[rank]) for rank in range(4) if rank != late
            ]
            continue
        for rank in range(4):
            source, tag = (rank - 1) % 4, draw.randrange(3)
            job.blocking(source, SEND, rank, ready[source], ready[source] + US, tag)
            job.blocking(
                rank, RECEIVE, source, ready[rank] + 2 * US, max(ready[rank], ready[source]) + 4 * US, tag
            )
            true += (
                [(rank, "late_sender", late, ready[late] - ready[rank] - 2 * US)] if source == late else []
            )
        now = job.allreduce([ready[late] + 10 * US] * 4)
    return job, true


@pytest.mark.parametrize("seed", [1, 2])
def test_planted_delays_with_skewed_and_drifting_clocks(tmp_path, seed):
    job, true = seeded(seed)
    found = thapi_py.open(job.save(tmp_path)).waits
    assert (found["duration"] > found["clock_error"]).all()
    assert 0 < found["clock_error"].max() < 500 * US
    for rank in range(4):
        rows = found.filter(pl.col("duration") > MS, rank=rank)
        own = [each for each in true if each[0] == rank]
        assert rows["kind", "culprit"].rows() == [each[1:3] for each in own]
        misses = (rows["duration"] - pl.Series([each[3] for each in own])).abs()
        assert (misses <= rows["clock_error"]).all()


@pytest.mark.parametrize("pattern", ["one way", "synchronous", "reduction"])
@pytest.mark.parametrize(("drift", "steps"), [(40e-6, 5), (-200e-6, 300), (200e-6, 300)])
def test_a_rank_that_is_always_late(tmp_path, pattern, drift, steps):
    """Causality alone would leave the offset open by the whole delay, or without any bound."""
    job = Job("ab", {"b": (HOUR, drift)})
    for now in range(MS, steps * 200 * MS, 200 * MS):
        late = now + 100 * MS
        if pattern == "reduction":
            job.allreduce([now, late])
        else:
            own, other = (RECEIVE, SEND) if pattern == "one way" else (SYNCHRONOUS_SEND, RECEIVE)
            job.blocking(0, own, 1, now, late + 5 * US)
            job.blocking(1, other, 0, late, late + US)
    found = thapi_py.open(job.save(tmp_path)).waits
    assert found["rank", "culprit"].rows() == [(0, 1)] * steps
    assert ((found["duration"] - 100 * MS).abs() <= found["clock_error"]).all()
    assert found["clock_error"].max() < 500 * US


@pytest.mark.parametrize("drift", [-800e-6, 3000e-6])
def test_the_error_covers_a_receiver_that_wakes_late_under_fast_drift(tmp_path, drift):
    job = Job("ab", {"b": (HOUR, drift)})
    for step in range(30):
        now = MS + step * 200 * MS
        job.blocking(0, RECEIVE, 1, now, now + 100 * MS + (2 * MS if step % 5 == 2 else 5 * US))
        job.blocking(1, SEND, 0, now + 100 * MS, now + 100 * MS + US)
    found = thapi_py.open(job.save(tmp_path)).waits
    assert found.height == 30 and found["clock_error"].max() < 3 * MS
    assert ((found["duration"] - 100 * MS).abs() <= found["clock_error"]).all()


def test_one_late_waking_costs_the_other_waits_nothing(tmp_path):
    job = Job("ab", {"b": (HOUR, 200e-6)})
    for step in range(30):
        now = MS + step * 400 * MS
        job.blocking(0, RECEIVE, 1, now, now + 100 * MS + (200 * MS if step == 12 else 5 * US))
        job.blocking(1, SEND, 0, now + 100 * MS, now + 100 * MS + US)
    errors = thapi_py.open(job.save(tmp_path)).waits["clock_error"]
    assert len(errors) == 30 and (errors > MS).sum() <= 1


def test_neither_a_slow_network_nor_a_long_transfer_is_a_wait(tmp_path):
    job = Job("ab", SKEWED)
    for now in range(MS, 100 * MS, 10 * MS):
        for rank in (0, 1):  # each posts 10 us before the other sends, which is under the 60 us of a message
            start = now + rank * MS
            job.blocking(rank, RECEIVE, 1 - rank, start, start + 70 * US)
            job.blocking(1 - rank, SEND, rank, start + 10 * US, start + 11 * US)
    job.blocking(0, SEND, 1, 200 * MS, 300 * MS, size=10**9)
    job.blocking(1, RECEIVE, 0, 200 * MS, 300 * MS, size=10**9)
    trace = thapi_py.open(job.save(tmp_path))
    assert trace.messages["receive_call"].count() == 21
    assert trace.waits.is_empty()


def test_hosts_whose_clocks_cannot_be_compared(tmp_path, replay):
    job = Job("ab", SKEWED)
    job.blocking(0, SEND, 1, MS, MS + US)
    job.blocking(1, RECEIVE, 0, 9 * MS, 9 * MS + 50 * US)
    assert waits(job, tmp_path) == []
    assert "clocks could not be compared" in replay("--by-rank", tmp_path).stderr


def test_jobs_that_follow_or_overlap_one_another_stay_apart(tmp_path):
    jobs = [Job("aa", launch=1), Job("aa", launch=2), Job("aa", launch=1, began=50 * MS)]
    for job, (posted, sent) in zip(jobs, [(1, 30), (2, 10), (51, 54)], strict=True):
        job.blocking(0, RECEIVE, 1, posted * MS, sent * MS + US)
        job.blocking(1, SEND, 0, sent * MS, sent * MS + US)
    for other in jobs[1:]:
        jobs[0].merge(other)
    assert [each[3] for each in waits(jobs[0], tmp_path)] == [29 * MS, 8 * MS, 3 * MS]


def test_an_end_that_is_missing_pairs_no_strangers(tmp_path):
    job = Job("aa")
    job.blocking(0, RECEIVE, 1, MS, 10 * MS, size=2)  # the receive of the first message was lost
    job.blocking(1, SEND, 0, 2 * MS, 3 * MS, size=1)
    job.blocking(1, SEND, 0, 9 * MS, 10 * MS, size=2)
    trace = thapi_py.open(job.save(tmp_path))
    assert trace.messages["bytes", "receive_call"].rows() == [(1, None), (2, None)]
    assert trace.waits.is_empty()


def test_the_tables_do_not_depend_on_how_rows_are_put_on_disk(tmp_path, monkeypatch):
    job, _ = seeded(3, steps=8)
    for now in range(10**9, 10**9 + 30 * MS, MS):  # ids that pass a multiple of 2**18, in one channel
        job._ids.update({0: 20_000, 1: 20_000})
        first, second = (job.post(0, RECEIVE, 1, now + at * US, size=now + at) for at in (0, 1))
        job.wait(0, [second, first], now + 5 * US, now + 900 * US)
        for at in (0, 1):
            job.blocking(1, SEND, 0, now + (800 + at) * US, now + (801 + at) * US, size=now + at)
    whole = thapi_py.open(job.save(tmp_path))
    assert whole.messages["receive_call"].count() == 4 * 4 + 60
    monkeypatch.setattr(spill, "_PART_ROWS", 20)
    parted = thapi_py.open(tmp_path)
    assert_frame_equal(parted.messages, whole.messages)
    assert_frame_equal(parted.waits, whole.waits)

    monkeypatch.setenv("THAPI_TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(thapi_py.ThapiError, match="set THAPI_TMPDIR"):
        thapi_py.open(tmp_path).to_arrow("messages")
