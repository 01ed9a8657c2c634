"""Traces that are condensed while the program runs. The program counts its own calls."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from support import FIXTURES, counts, heavy, messages, wait_until
from support.jobs import kill_all_with, the_report

import thapi_py
from thapi_py.base.errors import ThapiError
from thapi_py.cli import values
from thapi_py.ingest.condensed import cutting
from thapi_py.record.supervisor.bounds import Bounds
from thapi_py.store import packet_headers, recovery
from thapi_py.store.condensed import cuts, pieces, snapshots
from thapi_py.store.sources import discover

CALL = "clGetPlatformInfo"
SPAN = r"calls are kept in detail only from (\S+) to (\S+); the tally is of the whole run"


def own_count(counted):
    return int.from_bytes(counted[1].read_bytes(), sys.byteorder)


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def test_a_summary_is_made_while_the_program_runs(launch, counted, replay):
    """The calls take about 60 MB."""
    run = launch("-j", "--self-time", "--keep", "summary", *counted)
    run.make_calls(900_000)
    wait_until(lambda: run.cut() and not list(run.cut().parents[1].glob("*_0_0")), "a piece is removed")
    run.make_calls(7)
    so_far = replay("-j", run.trace)
    assert the_report(so_far.stdout)[CALL] == 900_007
    assert "1 region never ended: all" in messages(so_far.stderr)
    assert run.finish() == 3 and not messages(run.errors)
    report = json.loads(run.output)["host"]
    calls, [region] = report["1"]["data"], (row for name, row in report["5"]["data"].items() if name == "all")
    assert calls[CALL]["call"] == 900_007
    assert (
        region["time"]
        == thapi_py.open(run.trace).tally().filter(name="all")["total"].item() - calls["Total"]["time"]
    )
    assert size_of(run.trace) < 100_000 and not run.leftovers()


@pytest.mark.parametrize("options", [["--stacks"], heavy(["-m", "timing", "--stacks", "--cpu-samples"])])
def test_max_size(options, record, counted, replay, in_process, tmp_path):
    run = record(*counted, options=["--max-size", "3MB", *options], input="300000", status=3)
    assert run.calls() == {"clGetPlatformIDs": 1, CALL: 300_000}
    [notice] = messages(run.errors)
    first, _ = re.match(f"`iprof --max-size 3MB`: {SPAN}", notice).groups()
    assert 1_500_000 < sum(map(size_of, run.folder.glob("*/ust"))) <= 3_000_000

    line = 1 + (FIXTURES / "launcher/counted.c").read_text().partition("the site")[0].count("\n")
    rows = json.loads(replay("-j", "--by-site", run.folder).stdout)["host"]["1"]["data"].values()
    [row] = (each for each in rows if each.get("name") == CALL)
    assert row["call"] == 300_000 and f"counted.c:{line}" in row["site"]

    kept = run.trace.calls.filter(name=CALL)
    assert 10_000 < kept.height < 150_000 and set(kept["region"]) == {"all"}
    inside = the_report(replay("-j", "--region", "all", run.folder).stdout)[CALL]
    assert inside == kept.height
    assert 0.9 * kept.height < the_report(replay("-j", f"--time-range={first}:", run.folder).stdout)[CALL]
    refusal = in_process("diff", "--region", "all", run.folder, run.folder, status=1).err
    assert "has only its last calls in detail" in refusal
    listed = replay("-t", "--region", "all", run.folder)
    assert listed.stdout.count(f"{CALL}_call" if "timing" in options else f"{CALL}_exit") == kept.height
    for said in (
        listed.stderr,
        replay("-l", tmp_path / "a.pftrace", run.folder).stderr,
        in_process("advise", run.folder).err,
    ):
        assert notice in said


def test_a_trace_within_max_size_is_whole(record, counted):
    run = record(*counted, options=["--max-size", "50MB"], input="20000", status=3)
    assert not messages(run.errors) and run.trace.calls.filter(name=CALL).height == 20_000


def test_a_cut_at_the_end_of_a_piece_does_not_jump_to_the_ring(record, counted, replay, tmp_path):
    """The saved trace's last packet stands for one that is still in its ring."""
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    run = record(*one_cpu, *counted, options=["--max-size", "8MB"], input="60000", status=3)
    [folder] = run.folder.glob("*/ust/uid/*/*")
    files = sorted(folder.glob(f"blocking-channel_{one_cpu[-1]}_*"), key=lambda each: (len(each.name), each))
    second, (*_, last) = next(packet_headers.of_file(files[1])), packet_headers.of_file(files[-1])
    assert len(files) > 2
    (tmp_path / "rings").mkdir()
    (tmp_path / "rings" / "session").symlink_to(folder.parents[3])
    unsaved = [([files[-1].read_bytes()[last.offset :]], False)]
    rings = SimpleNamespace(folder=tmp_path / "rings", readable=lambda _: unsaved)
    assert cutting.cut_running(folder, rings, second.begin - 1, "a test")
    assert the_report(replay("-j", run.folder).stdout)[CALL] == 60_000

    # Had the cut seen only the start of that packet, as of one with a hole, the rest would have to stay.
    cut = cuts.load(folder)
    sizes = []
    for bits in (0, 800):
        positions = [each | {"bits": max(0, each["bits"] - bits)} for each in cut.positions]
        sizes.append(pieces.Streams(folder, replace(cut, positions=positions, time=2**62)).size())
    assert sizes[1] >= sizes[0] + second.size


def test_a_copy_that_has_a_packet_in_a_piece_and_from_the_ring_counts_it_once(record, counted, replay):
    """A copy is like that if it is killed after it has brought the pieces up to date."""
    run = record(*counted, options=["--max-size", "8MB"], input="30000", status=3)
    for piece in run.folder.glob("*/ust/uid/*/*/blocking-channel_*_0"):
        for packet in list(packet_headers.of_file(piece))[:1]:
            piece.with_name(piece.name.removesuffix("_0")).write_bytes(piece.read_bytes()[: packet.size])
    done = replay("-j", run.folder)
    assert the_report(done.stdout)[CALL] == 30_000 and not messages(done.stderr)


def test_a_cut_leaves_most_of_max_size_however_far_the_trace_had_passed_it():
    bounds = Bounds(max_size=2_000_000, keeps_raw=True, least_free=0, first_free=10**12)
    for size in (2_000_001, 34_000_000):
        assert 1_400_000 < size - bounds.excess(size, 10**12) < 2_000_000


def test_totals_that_fill_max_size_are_not_taken_for_an_untraced_program(record, in_process):
    loop = "for each in range(30_000):\n  with thapi_py.region(f'{hash(str(each))} {each}'): pass"
    run = record(sys.executable, "-c", f"import thapi_py\n{loop}", options=["--max-size", "1MB"])
    assert len(run.calls(5)) == 30_000
    assert "no call is kept in detail, and the totals and metadata take" in run.errors
    assert "likely reasons" not in in_process("advise", run.folder).err


@pytest.mark.parametrize("delay", [0.1, *(heavy(0.037 * each) for each in range(12))])
def test_a_kill_between_or_during_cuts(delay, launch, counted, replay):
    """The program never ends, so cuts follow one another. A call may be written and not yet counted."""
    run = launch("--max-size", "2MB", *counted)
    run.make_calls(10**12, waits=False)
    wait_until(lambda: run.cut(), "there is a cut")
    time.sleep(delay)
    kill_all_with(run.mark)
    run.finish()
    done = replay("-j", run.trace)
    assert the_report(done.stdout)[CALL] - own_count(counted) in (0, 1)
    said = "\n".join(messages(done.stderr))
    assert re.search(f"`iprof --max-size 2MB`: {SPAN}", said) and "no recorded start" not in said


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_copy_at_a_time_limit_has_the_cut(launch, counted, replay, tmp_path):
    """SIGTERM starts the copies. After the SIGKILL, nothing of the node is in sight."""
    run = launch(
        "--max-size", "2MB", "sh", "-c", 'trap "" TERM; echo "$THAPI_LTTNG_HOME"; exec "$@"', "sh", *counted
    )
    home = run.line()
    run.make_calls(100_000)
    run.process.send_signal(signal.SIGTERM)
    wait_until(lambda: list(run.trace.glob("*/thapi_staged")), "there is a copy")
    run.make_calls(200_000)

    [host] = (each.parent for each in run.trace.glob("*/thapi_staged"))

    def is_up_to_date():
        shutil.rmtree(aside := tmp_path / "aside", ignore_errors=True)
        with contextlib.suppress(OSError, ThapiError):  # it may be in the middle of an update
            shutil.copytree(host / "ust", aside / "ust")
            calls = thapi_py.open(aside).tally().filter(name=CALL)["calls"].sum()
            return calls == 300_000 and size_of(aside) < 8_000_000

    wait_until(is_up_to_date, "the copy has all calls, and is condensed too")
    Path(home, recovery._MARK_NAME).unlink()  # or another test's run might recover it
    kill_all_with(run.mark)
    run.finish()
    for folder in (home, run.temporary):
        shutil.rmtree(folder)
    assert the_report(replay("-j", run.trace).stdout)[CALL] == 300_000


def test_the_program_goes_on_if_the_condensing_dies(launch, counted):
    run = launch("-j", "--max-size", "2MB", *counted)
    run.make_calls(100_000)
    [pid] = wait_until(lambda: run.cut() and run.processes("condensing_process"), "there is a cut")
    os.kill(pid, signal.SIGKILL)
    with (
        pytest.raises(ThapiError, match="has moved on"),
        snapshots.opened(discover([run.trace]).sources[0]) as read,
    ):
        (piece := read.extent.files[0]).rename(aside := piece.with_name(".aside"))
    aside.rename(piece)
    run.make_calls(700_000)
    assert run.finish() == 3 and the_report(run.output)[CALL] == 800_000
    assert any("could not be condensed while the program ran" in each for each in messages(run.errors))
    assert sum(map(size_of, run.trace.glob("*/ust"))) <= 2_000_000


def test_a_job_keeps_its_messages(build, iprof, tmp_path):
    program, trace = build("mpi/windows.c", compiler=["mpicc.mpich", "-Wall", "-Werror"]), tmp_path / "trace"
    options = ["-j", "--max-size", "2MB", "--trace-output", trace]
    done = iprof(*options, program, "100", prefix=["mpiexec.mpich", "-n", "2"])
    report = json.loads(next(each for each in done.stdout.splitlines() if each.startswith("{")))
    assert counts(report["host"]["3"])["MPI_Isend"] == counts(report["host"]["3"])["MPI_Irecv"] == 10_000
    [notice] = messages(done.stderr)
    assert re.search(f"`iprof --max-size 2MB`: {SPAN}", notice)
    kept = thapi_py.open(trace).messages
    assert 200 < kept.height < 10_000
    assert (
        kept.drop_nulls(["send_call", "receive_call"]).height > kept.height - 200
    )  # each pair's sizes agree
    [summary] = trace.glob("*/thapi_mpi_summary.parquet")
    pairs = pl.read_parquet(summary).filter(table="pairs")
    assert pairs.select("source", "destination", "messages", "bytes").rows() == [(0, 1, 10_000, 100 * 5050)]


@pytest.mark.parametrize(
    ("text", "size"),
    [("50MB", 50 * 10**6), ("1.5 gb", 15 * 10**8), ("2GiB", 2**31), ("64M", 2**26), ("1000000", 10**6)],
)
def test_sizes(text, size):
    assert values.size(text) == size


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--max-size", "50"], "less than 1MB"),
        (["--max-size", "-5MB"], "is not a size"),
        (["--max-size", "50 bananas"], "is not a size"),
        (["--max-size=50MB", "--keep=summary"], "leave out one of them"),
        (["--max-size=50MB", "-r"], "is for recording"),
    ],
)
def test_bad_sizes(options, complaint, iprof):
    assert complaint in iprof(*options, "true", status=1).stderr
