"""The views of simulated MPI jobs: --by-rank, advice, summaries, filters, exports and the timeline."""

import csv
import io
import json
import shutil

import polars as pl
import pytest
from support.mpi_writer import MS, RECEIVE, SEND, Job
from support.trace_processor import load

from thapi_py.analysis.mpi import communication
from thapi_py.ingest import ReadOptions, save_summary
from thapi_py.ingest.mpi import condensing
from thapi_py.store.sources import discover

US = 1000
SKEWED = {"b": (-5000 * MS, 20e-6)}


def stepping(delays, clocks=SKEWED):
    """In each step a rank is late by a delay. Then come an exchange round a ring, and a reduction."""
    job, now = Job("aabb", clocks), MS
    for late, delay in delays:
        ready = [now + 10 * US + (delay if rank == late else 0) for rank in range(4)]
        ends = [max(ready[rank], ready[rank - 1]) + 5 * US for rank in range(4)]
        for rank, start in enumerate(ready):
            sent = job.post(rank, SEND, (rank + 1) % 4, start, size=100 + rank)
            received = job.post(rank, RECEIVE, (rank - 1) % 4, start + 200, size=100 + (rank - 1) % 4)
            # The send is eager, and so is complete at once.
            job.wait(rank, [sent], start + 400, start + 500)
            job.wait(rank, [received], start + 600, ends[rank])
        now = job.allreduce([end + (US if rank == late else 2 * US) for rank, end in enumerate(ends)])
    return job


def blame(replay, folder, *options):
    found = json.loads(replay("--by-rank", "-j", *options, folder).stdout)["blame"]
    return found, {each["rank"]: each["caused"] for each in found["ranks"]}


def test_by_rank_names_the_rank_that_is_late_and_not_those_that_wait(tmp_path, replay):
    folder = stepping([(1, 100 * MS)] * 3).save(tmp_path / "trace")
    found, caused = blame(replay, folder)
    assert found["ranks"][0]["rank"] == 1 and not found["is_estimate"]
    assert caused == pytest.approx({0: 0, 1: 900 * MS, 2: 0, 3: 0}, abs=MS)
    assert found["ranks"][0]["late_sender"] == pytest.approx(300 * MS, abs=MS)

    text = replay("--by-rank", folder).stdout
    assert "Slowest" not in text
    first = text.partition("Ranks that made others wait")[2].splitlines()[3]
    assert [each.strip() for each in first.split("|")][:3:2] == ["1", "100.00%"]
    assert "Messages: 1.22kB sent, 1.22kB received." in text

    lines = list(csv.DictReader(io.StringIO(replay("--by-rank", "--csv", folder).stdout)))
    totals = {kind: sum(int(each["total"]) for each in lines if each["section"] == kind) for kind in (
        "traffic", "received", "blame"
    )}  # fmt: skip
    assert totals == {"traffic": 3 * 406, "received": 3 * 406, "blame": sum(caused.values())}


def test_the_tally_counts_a_message_once(tmp_path, replay):
    [block] = json.loads(replay("-j", "--by-rank", stepping([(0, 0)]).save(tmp_path)).stdout)[
        "traffic"
    ].values()
    rows = {name: (row["time"], row.get("direction")) for name, row in block["data"].items()}
    assert rows == {"MPI_Isend": (406, "sent"), "MPI_Irecv": (406, "received"), "Total": (406, None)}
    assert (block["sent"], block["received"], block["data"]["Total"]["by_rank"]["max"]) == (406, 406, 103)


def test_a_rank_that_only_receives(tmp_path, replay, in_process):
    job = Job("aa")
    job.blocking(1, RECEIVE, 0, MS, 2 * MS, size=77)
    folder = job.save(tmp_path)
    assert "Messages: 0B sent, 77B received." in replay("--by-rank", folder).stdout
    total = json.loads(replay("-j", folder).stdout)["traffic"]["3"]["data"]["Total"]
    assert total == {"call": 0, "time": 0, "min": 0, "max": 0}
    assert "leaves out MPI_Recv." in in_process("diff", folder, folder).out
    assert "received,3,mpi,MPI_Recv" in in_process("diff", "--csv", folder, folder).out


def advised(in_process, folder):
    return json.loads(in_process("advise", "--json", folder).out)["findings"]


def test_advice_finds_an_imbalance_that_moves(tmp_path, in_process):
    [found] = advised(
        in_process, stepping([(step % 4, 100 * MS) for step in range(8)]).save(tmp_path / "trace")
    )
    assert found["rule"] == "rank-imbalance"
    # Each step would take a quarter of its delay, if all four ranks shared that.
    assert found["at_stake"] == pytest.approx(8 * 75 * MS, abs=MS)
    assert "the late rank changes" in found["evidence"]


@pytest.mark.parametrize("moves", [False, True])
def test_advice_names_the_region_in_which_a_rank_fell_behind(tmp_path, in_process, moves):
    """While the others wait, the late rank is in a region that takes all ranks equally long."""
    job, now = Job("aabb", SKEWED), MS
    for step in range(8):
        ends = [now + (51 if rank == (step % 4 if moves else 3) else 1) * MS for rank in range(4)]
        for rank, end in enumerate(ends):
            job.region(rank, "uneven", now + US, end)
            job.region(rank, "even", end + US, end + 60 * MS)
        now = job.allreduce([end + 61 * MS for end in ends])
    [found] = advised(in_process, job.save(tmp_path / "trace"))
    assert "in the region uneven (100%);" in found["evidence"]


def test_the_innermost_of_many_open_regions_is_named(tmp_path, in_process):
    job, now = Job("aa"), MS
    for rank in range(2):
        for depth in range(300):
            job.region(rank, f"outer{depth}", US + depth, 900 * MS + depth)
    for _ in range(8):
        job.region(1, "short", now + 10 * MS, now + 40 * MS)
        job.region(1, "long", now + US, now + 100 * MS)
        now = job.allreduce([now + 2 * US, now + 100 * MS])
    [found] = advised(in_process, job.save(tmp_path / "trace"))
    assert "in the region long (70%), short (30%);" in found["evidence"]


def test_a_manager_and_a_ping_pong_are_no_imbalance(tmp_path, in_process):
    manager, pair = Job("aaaa"), Job("aa")
    for worker in (1, 2, 3):
        manager.blocking(worker, SEND, 0, 900 * MS, 900 * MS + US)
        manager.blocking(
            0, RECEIVE, worker, MS if worker == 1 else (900 + worker) * MS, (900 + worker) * MS + US
        )
    for step in range(4000):
        now, rank = MS + step * 18 * US, step % 2
        pair.blocking(rank, SEND, 1 - rank, now, now + US)
        pair.blocking(1 - rank, RECEIVE, rank, now - 16 * US, now + 17 * US)
    assert advised(in_process, manager.save(tmp_path / "manager")) == []
    assert advised(in_process, pair.save(tmp_path / "pair")) == []


def summarised(job, folder, keeps_raw=()):
    for host in job.save(folder).iterdir():
        save_summary(host)
        if host.name not in keeps_raw:
            shutil.rmtree(host / "ust")
    return folder


def examined(folder):
    return communication.examine(discover([folder], True), ReadOptions(), lambda _: None).communication


def test_a_short_jobs_summaries_give_what_its_raw_trace_does(tmp_path):
    job = stepping([(1, 30 * MS), (2, 20 * MS), (3, 5 * MS)])
    raw, kept = examined(job.save(tmp_path / "raw")), examined(summarised(job, tmp_path / "kept"))
    assert kept.blame == raw.blame and len(raw.blame.ranks) == 4
    for each in (raw, kept):
        assert each.matrix.cells.rows() == [(rank, (rank + 1) % 4, 3, 3 * (100 + rank)) for rank in range(4)]
        assert each.matrix.sizes.rows() == [(7, 12, 3 * 406)]

    # A host that was killed has no summary.
    shutil.rmtree(tmp_path / "kept" / "b")
    shutil.copytree(tmp_path / "raw" / "b", tmp_path / "kept" / "b")
    mixed = examined(tmp_path / "kept").blame.ranks
    assert [each.caused for each in mixed] == pytest.approx([each.caused for each in raw.blame.ranks], abs=US)


def test_a_long_jobs_summaries_are_bounded_and_estimate_the_blame(tmp_path, replay, monkeypatch):
    monkeypatch.setattr(condensing, "KEPT", 64)
    delays = [(2 if step % 4 else 0, MS) for step in range(400)]
    delays[123] = (3, 700 * MS)  # which a uniform sample would miss
    folder = summarised(stepping(delays), tmp_path / "long", keeps_raw="ab")
    true = {0: 3 * 100 * MS, 1: 0, 2: 3 * 299 * MS, 3: 3 * 700 * MS}
    found, caused = blame(replay, folder)
    assert not found["is_estimate"] and caused == pytest.approx(true, abs=10 * MS)

    for host in "ab":
        shutil.rmtree(folder / host / "ust")
        assert pl.read_parquet(folder / host / "thapi_mpi_summary.parquet").height < 2 * (2 * 64 + 10)
    found, caused = blame(replay, folder)
    assert found["is_estimate"] and caused == pytest.approx(true, abs=60 * MS)
    assert sum(caused.values()) == pytest.approx(sum(true.values()), rel=0.01)
    assert "Estimated from a sample" in replay("--by-rank", folder).stdout
    assert examined(folder).matrix.cells["messages"].to_list() == [400] * 4


def test_the_raw_trace_stands_in_for_a_damaged_summary(tmp_path, replay):
    folder = summarised(stepping([(1, 100 * MS)]), tmp_path / "trace", keeps_raw="ab")
    (folder / "b" / "thapi_mpi_summary.parquet").write_bytes(b"PAR1")
    assert blame(replay, folder)[1][1] == pytest.approx(300 * MS, abs=MS)


def test_a_host_that_is_missing_or_damaged_is_named(tmp_path, replay):
    folder = summarised(stepping([(1, MS)]), tmp_path / "trace")
    (folder / "b" / "thapi_mpi_summary.parquet").write_bytes(b"PAR1")
    assert "thapi_mpi_summary.parquet is damaged" in replay("--by-rank", folder, status=1).stderr
    (folder / "b" / "thapi_mpi_summary.parquet").unlink()
    assert "2 ranks are not in the trace" in replay("--by-rank", folder).stderr


def test_the_matrix_of_ten_thousand_ranks_has_blocks(tmp_path):
    job = Job("aa")
    job._events["a"] = [
        (time, pid, event, fields | {"size": 10_000} if "size" in fields else fields)
        for time, pid, event, fields in job._events["a"]
    ]
    for peer in range(0, 10_000, 5):
        job.blocking(1, SEND, peer, MS + peer * US, MS + peer * US + 100)
    stored = pl.read_parquet(summarised(job, tmp_path / "trace") / "a" / "thapi_mpi_summary.parquet")
    assert stored.filter(table="pairs").height == 10_000 // 16
    matrix = examined(tmp_path / "trace").matrix
    assert (matrix.block, matrix.cells.height, matrix.cells["bytes"].sum()) == (128, 79, 2000 * 8)


def test_queries_exports_and_filters(tmp_path, in_process):
    folder = stepping([(1, 100 * MS), (3, 200 * MS)], clocks={}).save(tmp_path / "trace")
    late = "SELECT culprit, COUNT(*) AS n FROM waits WHERE duration > 1e6 GROUP BY culprit ORDER BY culprit"

    def query(statement, *options):
        return json.loads(in_process("query", "-j", *options, folder, statement).out)

    assert query(late) == [{"culprit": 1, "n": 3}, {"culprit": 3, "n": 3}]
    # The first step's messages are left out, and still keep their places in their channels.
    assert query(late, "--time-range", "101.02ms:") == [{"culprit": 3, "n": 3}]
    in_process("export", folder, "-o", "tables")
    messages, calls = (
        pl.read_parquet(tmp_path / "tables" / f"{each}.parquet") for each in ("messages", "calls")
    )
    ends = messages.join(calls, left_on="receive_call", right_on="id")
    assert ends.height == 8 and (ends["rank"] == ends["destination"]).all()
    assert pl.read_parquet(tmp_path / "tables" / "waits.parquet").filter(pl.col("duration") > MS).height == 6


@pytest.mark.parametrize("clocks", [SKEWED, {"b": (MS, -300e-6)}])
def test_the_timeline_has_an_arrow_for_each_message_on_one_clock(tmp_path, replay, clocks):
    replay("-l", tmp_path / "out", stepping([(1, 100 * MS)] * 20, clocks).save(tmp_path / "trace"))
    timeline = load(tmp_path / "out")
    ends = [
        (int(a.track[1].split()[1]), int(b.track[1].split()[1]), a.name, b.name) for a, b in timeline.arrows
    ]
    assert sorted(ends) == [
        (rank, (rank + 1) % 4, "MPI_Isend", "received") for rank in range(4) for _ in range(20)
    ]
    assert all(b.parent.name == "MPI_Waitall" for a, b in timeline.arrows if a.track[0] == b.track[0])
    # All ranks leave each reduction at once.
    left = sorted(each.start + each.duration for each in timeline.slices if each.name == "MPI_Allreduce")
    assert max(last - first for first, last in zip(left[::4], left[3::4], strict=True)) < 100 * US
