"""Fruitless polls are folded, and none is lost or counted twice. The counts are those of the program."""

import json
import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import polars as pl
import pytest
from support import FIXTURES, INCLUDE, REPOSITORY, THREADLESS, counts, heavy
from support.modes import assert_readers_agree

import thapi_py
from thapi_py.ingest.condensed import cutting
from thapi_py.store import polls
from thapi_py.store.condensed import pieces

POLL = "clGetEventInfo"
MS = 1_000_000


@pytest.fixture
def program(workload):
    return workload("polling/polls", INCLUDE)


@pytest.fixture
def case(program, record):
    def run(*arguments, env=None, **keywords):
        return record(program, *arguments, env=THREADLESS | (env or {}), **keywords)

    return run


def polls_in(trace):
    return trace.calls.filter(name=POLL).sort("start")


def tallied(replay, run, *options):
    return json.loads(replay("-j", *options, run.folder).stdout)["host"]


@pytest.mark.parametrize("mode", ["default", heavy("timing"), heavy("full")])
def test_runs_end_at_whatever_else_the_thread_records(mode, case, replay):
    run = case("runs", options=["-m", mode])
    rows = polls_in(run.trace)
    assert run.calls()[POLL] == rows["count"].sum() == 1709
    assert run.tally["host"]["1"]["data"][POLL]["error"] == rows["error"].sum() == 1
    assert dict(rows.group_by("region").agg(pl.sum("count")).rows()) == {
        None: 1251,
        "outer": 408,
        "inner": 50,
    }
    assert counts(tallied(replay, run, "--region", "outer")["1"])[POLL] == 458
    assert rows.height == 1709 if mode == "full" else rows.height < 40
    # Completed events, like other queries, are not polled in vain.
    assert rows["count"].tail(3).to_list() == [1, 1, 1]

    # Two polls slept for 20 ms: one by itself, and one in a region, which is not its own time.
    slow = rows.filter(pl.col("max_duration") >= 20 * MS, region="outer")
    assert slow.height >= 2
    assert rows.select(
        pl.col("duration")
        .is_between(
            pl.col("max_duration") + (pl.col("count") - 1) * pl.col("min_duration"),
            pl.col("min_duration") + (pl.col("count") - 1) * pl.col("max_duration"),
        )
        .all()
    ).item()
    assert (rows["start"] + rows["duration"] <= rows["start"].shift(-1)).all()
    [nested] = run.trace.calls.filter(name="nested").rows(named=True)
    around = rows.filter(pl.col("start") <= nested["start"]).row(-1, named=True)
    assert around["count"] == 1 and around["start"] + around["duration"] >= nested["start"] + 20 * MS

    good = rows.filter(~pl.col("error"))
    row = run.tally["host"]["1"]["data"][POLL]
    assert (row["time"], row["min"], row["max"]) == (
        good["duration"].sum(),
        good["min_duration"].min(),
        good["max_duration"].max(),
    )
    assert tallied(replay, run, "--self-time")["1"]["data"][POLL]["time"] == row["time"] - nested["duration"]
    assert run.trace.diagnostics.rows() == []
    assert_readers_agree(run)


def test_the_listing(case, replay):
    run = case("runs")
    listing = replay("-t", run.folder).stdout
    folded = re.findall(
        rf"{POLL}_polls: start: \d+, .* count: (\d+), .* errcode_ret_val: CL_SUCCESS\n", listing
    )
    assert sum(map(int, folded)) + listing.count(f"{POLL}_entry") == 1709
    # The failed poll was held back, and has its arguments all the same.
    assert re.search(rf":began: .*\n.*{POLL}_entry: .*EXECUTION_STATUS, param_value_size: 1, ", listing)
    inner = replay("-t", "--region", "inner", run.folder).stdout
    assert sum(map(int, re.findall(r" count: (\d+)", inner))) + inner.count(f"{POLL}_entry") == 50
    assert not re.search("poll|began", replay("-t", "-b", "mpi", run.folder).stdout)


def test_each_site_has_its_own_count(case):
    run = case("sites", options=["--stacks"])
    lines = (FIXTURES / "opencl" / "polling" / "polls.c").read_text().splitlines()
    found = Counter()
    for site, count in polls_in(run.trace).select("site", "count").rows():
        found[lines[int(re.search(r"polls\.c:(\d+)", site)[1]) - 1].split()[-2]] += count
    assert found == {"once": 500, "twice": 1000, "many": 220}
    assert polls_in(run.trace).height < 300


@pytest.mark.heavy
def test_a_long_run_is_written_in_parts(case):
    rows = polls_in(case("slowly").trace)
    assert rows["count"].sum() == 40
    assert rows["count"].max() <= 10  # 10 ms apart, or more


ENDINGS = {
    "threads_end": [100] * 10,
    "threads_stay": [100] * 10,
    "forks": [500, 500],
    "forks_without_handlers": [500, 500],
    "returns": [1000],
    "exits_at_once": [1000],
    "aborts": [1000],
    "is_killed": [1000],
    "is_killed_in_a_poll": [1001],
    "execs": [2000],
}


@pytest.mark.parametrize("mode", ["default", heavy("timing")])
def test_no_ending_loses_or_repeats_a_poll(mode, program, record):
    script = 'ulimit -c 0; for each; do sh -c \'echo $$; exec "$0" "$1"\' "$0" "$each"; done'
    run = record("sh", "-c", script, program, *ENDINGS, env=THREADLESS, options=["-m", mode])
    rows = polls_in(run.trace)
    names = dict(zip(map(int, run.output.split()), ENDINGS, strict=True))
    found, name = {}, None
    for pid, _, count in rows.group_by("pid", "tid", maintain_order=True).agg(pl.sum("count")).rows():
        name = names.get(pid, name)  # a child follows its parent
        found.setdefault(name, []).append(count)
    # Under `-m timing` a call that never returns leaves nothing.
    assert found == ENDINGS | ({"is_killed_in_a_poll": [1000]} if mode == "timing" else {})
    unfinished = rows.filter(pl.col("duration").is_null())
    assert [names[pid] for pid in unfinished["pid"]] == ["is_killed_in_a_poll"] * (mode == "default")
    assert rows.height < 200
    assert_readers_agree(run)


@pytest.mark.heavy
def test_more_threads_than_slots(case):
    threads = 400 + 8 * os.cpu_count()
    rows = polls_in(case("crowd", str(threads)).trace)
    assert rows.group_by("tid").agg(pl.sum("count"))["count"].to_list() == [100] * threads


def test_a_run_that_was_written_as_its_thread_died_is_not_added_again(case, tmp_path):
    run = case("copies_slots", env={"COPY": str(tmp_path / polls.SLOTS_NAME)})
    [host] = (each for each in run.folder.iterdir() if each.is_dir())
    [held] = polls.held(tmp_path)
    again = sum(each.values[2] for each in held.folds) + 1

    def count_with(runs):
        polls.save(runs, host)
        return polls_in(thapi_py.open(run.folder))["count"].sum()

    assert count_with([held]) == count_with([held]) == 1001 + again
    assert count_with([replace(held, written_at=held.time)]) == 1001

    # Its process has ended, so the slot is freed and the run kept.
    for _ in range(2):
        polls.reap(tmp_path)
        assert polls.held(tmp_path) == [held]
    shutil.copy(tmp_path / polls.SLOTS_NAME, host)
    assert polls.held(host) == []


@pytest.mark.parametrize("was_written", [True, False])
def test_a_cut_neither_drops_nor_repeats_a_run_that_was_being_written(was_written, case, replay, tmp_path):
    run = case("copies_slots", env={"COPY": str(slots := tmp_path / polls.SLOTS_NAME)})
    [folder], [held], [(at, slot)] = (
        run.folder.glob("*/ust/uid/*/*"),
        polls.held(tmp_path),
        polls._taken(slots),
    )
    tid, *others = polls._RUN.unpack_from(slot)
    others[5] = held.time  # when it began to write
    with slots.open("r+b") as file:  # the trace has no event of the next thread
        os.pwrite(file.fileno(), polls._RUN.pack(tid + (not was_written), *others), at)

    (tmp_path / "rings").mkdir()
    (tmp_path / "rings" / "session").symlink_to(folder.parents[3])
    rings = SimpleNamespace(folder=tmp_path / "rings", readable=lambda _: [])
    pieces.Streams(folder, cutting.cut_running(folder, rings, None, "a test")).trim()
    polls.save(polls.held(tmp_path), folder.parents[3])
    unwritten = 0 if was_written else sum(each.values[2] for each in held.folds)
    assert counts(tallied(replay, run)["1"])[POLL] == 1001 + unwritten


def test_no_event_overtakes_held_polls():
    """Only the events of a run itself may be written with LTTng's own macros."""
    files = [*REPOSITORY.glob("tracepoints/**/*.[ch]"), *REPOSITORY.glob("tracepoints/**/*.j2")]
    direct = re.compile(r"lttng_ust_(?:do_)?tracepoint\([^,]+, ([^,)]+)")
    assert {name for each in files for name in direct.findall(each.read_text())} == {
        *("name", "polling", "began"),  # the first is THAPI_WRITE's parameter
        *("{{ wrapper.name }}_polls", "{{ entry.name }}"),
    }
