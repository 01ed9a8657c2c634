"""Wherever a trace is cut, and however often, it gives the totals that it gave whole."""

import dataclasses
import json
import random
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import FIXTURES, INCLUDE, THREADLESS, extract, heavy
from support.ctf_writer import TraceWriter
from support.mpi_writer import BARRIER, MS, RECEIVE, SEND, Job
from support.random_trace import random_trace

import thapi_py
from thapi_py.base.errors import ThapiError
from thapi_py.ingest import ReadOptions, summarise
from thapi_py.ingest.condensed import cutting
from thapi_py.ingest.mpi import condensing
from thapi_py.store.condensed import cuts, snapshots
from thapi_py.store.sources import discover

CL = "lttng_ust_opencl"


def cut(trace, *counts):
    """Cuts each host so many events further, in turn."""
    for source in discover([trace]).sources:
        for count in counts:
            assert cutting.cut(source, snapshots.saved(source), "a test", count)


def tables(trace, self_time=True):
    files = dataclasses.replace(discover([trace]), notices=[])
    found = summarise(files, ReadOptions(totals_only=True, self_time=self_time))
    figures = pl.DataFrame({"figure": [found.starts, found.time_in_calls, found.ranks_with_calls]})
    [of_mpi] = condensing.summaries(files, ReadOptions())
    sample = of_mpi.sample.drop("^(.*_)?call$")  # a carried call gets a new id
    frames = (found.totals, found.diagnostics, found.timers, figures, sample)
    return [
        each.sort(pl.all()) for each in (*frames, of_mpi.worlds, of_mpi.pairs, of_mpi.sizes, of_mpi.blocked)
    ]


def assert_same_after_cuts(trace, *counts, self_time=True):
    whole = tables(trace, self_time)
    assert whole[0].height
    cut(trace, *counts)
    for one, other in zip(tables(trace, self_time), whole, strict=True):
        assert_frame_equal(one, other)


def event_count(trace):
    listing = cutting.SourceReader(discover([trace]).sources[0], 0, ReadOptions())
    list(listing.batches(lambda _: None))
    return listing._stream.counters()["events"]


@pytest.mark.parametrize("seed", [0, 2, 7, *(heavy(each) for each in range(8, 20))])
def test_every_layout_with_open_calls_and_losses(seed, tmp_path):
    writer, expected = random_trace(seed)
    trace = writer.save(tmp_path / "trace")
    assert_same_after_cuts(trace, *random.Random(seed).choices(range(1, 120), k=3))
    totals = tables(trace)[0].filter(table="host")
    returned = [call for call in expected.calls if call[4] is not None]
    assert totals["count"].sum() == len(returned)
    assert totals["total"].sum() == sum(call[4] for call in returned if not call[6])


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name in ("traces", "mpi"):
        extract(FIXTURES / "format2" / f"{name}.tar.xz", folder)
    return folder


@pytest.mark.parametrize("name", ["cuda", "hip"])
@pytest.mark.parametrize("step", [17, heavy(1)])
def test_commands_activities_and_timers(name, step, recordings, tmp_path):
    found = sorted(each for each in recordings.glob(f"{name}*") if any(each.glob("*/ust")))
    assert found
    for trace in (shutil.copytree(each, tmp_path / each.name) for each in found[: 1 if step > 1 else None]):
        assert_same_after_cuts(trace, *[step] * (event_count(trace) // step))


@pytest.mark.parametrize("mode", ["default", "timing"])
@pytest.mark.parametrize("step", [23, heavy(1)])
def test_folded_polls_regions_and_pauses(mode, step, record, build):
    program = build("opencl/polling/polls.c", "-lOpenCL", "-ldl", INCLUDE)
    trace = record(program, "runs", options=["-m", mode], env=THREADLESS).folder
    assert_same_after_cuts(trace, *[step] * (event_count(trace) // step), self_time=mode != "timing")


@pytest.mark.parametrize("name", ["cuda-default", "mpi-default"])
def test_stored_cuts_still_open(name, recordings, tmp_path):
    """fixtures/format2/record-cuts made them, and they are never made again."""
    shutil.copytree(recordings / name, tmp_path / name)
    extract(FIXTURES / "format2" / "cuts.tar.xz", tmp_path)
    assert 0 < thapi_py.open(tmp_path / name).calls.height < thapi_py.open(recordings / name).calls.height
    for one, other in zip(tables(tmp_path / name), tables(recordings / name), strict=True):
        assert_frame_equal(one, other)


def test_an_exit_after_the_cut_has_its_start_and_self_time(tmp_path):
    writer = TraceWriter()
    writer.event(f"{CL}:clBuildProgram_entry", at=1000)
    for at in range(2000, 12_000, 100):
        writer.event(f"{CL}:clFlush_entry", at=at)
        writer.event(f"{CL}:clFlush_exit", at=at + 7)
    writer.event(f"{CL}:clBuildProgram_exit", at=90_000_000)
    trace = writer.save(tmp_path / "trace")
    cut(trace, 50, 151)
    rows = tables(trace)[0].filter(name="clBuildProgram")
    assert dict(rows.select("table", "total").rows()) == {"host": 89_999_000, "self": 89_999_000 - 700}
    assert thapi_py.open(trace).calls.select("name", "start").rows() == [("clBuildProgram", 1000)]


def test_a_call_that_comes_too_late_for_its_cut_is_counted(tmp_path):
    """As do the polls that a process still held when it executed another program."""

    def written(folder, *starts):
        writer = TraceWriter()
        for writer.cpu, at in enumerate(starts):
            writer.event(f"{CL}:clFlush_entry", at=at)
            writer.event(f"{CL}:clFlush_exit", at=at + 7)
        return writer.save(tmp_path / folder)

    early, whole = written("early", 5000), written("whole", 5000, 1000)
    cut(early, 2)
    shutil.copytree(early / cuts.FILE_NAME.parent, whole / cuts.FILE_NAME.parent)
    assert tables(whole)[0].select("table", "count", "total").rows() == [("host", 2, 14), ("self", 2, 14)]


def test_polls_of_before_the_cut_are_only_in_the_totals(tmp_path):
    writer = TraceWriter()
    writer.event(f"{CL}:clFlush_entry", at=5000)
    writer.event(f"{CL}:clFlush_exit", at=5007)
    writer.event(f"{CL}:clFinish_entry", at=6000)
    writer.tid = 2
    writer.event(
        f"{CL}:clGetEventInfo_polls",
        start=100,
        end=900,
        count=40,
        total=400,
        min=9,
        max=11,
        gap=5,
        gap_end=200,
    )
    trace = writer.save(tmp_path / "trace")
    cut(trace, 2)
    assert tables(trace)[0].filter(table="host", name="clGetEventInfo")["count"].to_list() == [40]
    assert thapi_py.open(trace).calls["name"].to_list() == ["clFinish"]


def exchange(tmp_path):
    """Rank 1 posts wildcard receives, and completes them in the reverse order."""
    job = Job(["a", "b"])
    for step in range(6):
        at = (1 + 10 * step) * MS
        requests = [job.post(1, RECEIVE, 0, at + 200 * n, size=100 * step + n) for n in range(3)]
        for n, request in enumerate(requests):
            job.blocking(
                0, SEND, 1, at + 2 * MS + 500 * n, at + 2 * MS + 500 * n + 100, size=request["bytes"]
            )
        for n, request in enumerate(reversed(requests)):
            job.wait(1, [request], at + MS + 2 * n * MS, at + 3 * MS + 2 * n * MS - 10)
        for rank in (0, 1):
            job.collective(rank, "Barrier", BARRIER, at + (7 + rank) * MS + 50, at + 9 * MS)
    job.save(tmp_path / "trace")
    return tmp_path / "trace"


def test_mpi_operations_keep_their_numbers(tmp_path):
    trace = exchange(tmp_path)
    assert_same_after_cuts(trace, 17, 21)
    matched = thapi_py.open(trace).messages.drop_nulls(["send_call", "receive_call"])
    assert matched["bytes"].to_list()[-6:] == [400, 401, 402, 500, 501, 502]


def test_the_blame_is_of_the_whole_run(tmp_path, replay):
    trace = exchange(tmp_path)
    whole = json.loads(replay("-j", "--by-rank", trace).stdout)
    cut(trace, 40)
    done = replay("-j", "--by-rank", trace)
    assert json.loads(done.stdout) == whole
    assert all(f"on {host}: a test: calls are kept in detail only from" in done.stderr for host in "ab")


@pytest.fixture
def condensed(tmp_path):
    trace = random_trace(1)[0].save(tmp_path / "trace")
    cut(trace, 100)
    return trace


def test_a_damaged_cut_is_refused(condensed, replay):
    [file] = condensed.rglob(cuts.FILE_NAME.name)
    data = file.read_bytes()
    for broken in (b"", data[:-30], data[:60] + bytes(40) + data[100:]):
        file.write_bytes(broken)
        assert f"{file} is damaged" in replay(condensed, status=1).stderr


def test_babeltrace_cannot_go_on_from_a_cut(condensed):
    with pytest.raises(ThapiError, match="a part of it was condensed"):
        summarise(discover([condensed]), ReadOptions("babeltrace2"))
