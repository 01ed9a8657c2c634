"""Reading and copying a trace that is still being recorded and condensed."""

import contextlib
import errno
import os
import shutil
import signal
import struct
from types import SimpleNamespace

import pytest
from support import INCLUDE, THREADLESS, messages, wait_until
from support.jobs import the_report

import thapi_py
from thapi_py.ingest.condensed import cutting
from thapi_py.record.supervisor import condensing_process
from thapi_py.record.supervisor.bounds import Bounds
from thapi_py.store import folders, packet_headers, polls, recovery, staged
from thapi_py.store.condensed import pieces, snapshots
from thapi_py.store.sources import discover

CALL = "clGetPlatformInfo"


def host_of(run):
    [link] = (each for each in run.trace.iterdir() if each.is_symlink())
    return link


def copied(run, folder):
    """Returns a trace folder with the copy that a failure brings about, as another machine sees it."""
    origin, copy = staged.origin(host_of(run)), folder / host_of(run).name
    folder.mkdir()
    staged.Copy(origin, copy).update(recovery.rings_of(origin))
    (copy / staged.ORIGIN_NAME).write_text(str(folder / "on-the-node"))
    shutil.copy(run.trace / "thapi_manifest.json", folder)
    return folder


def test_another_machine_sees_the_fuller_of_a_copy_and_the_tally_so_far(launch, counted, replay, tmp_path):
    run = launch("--keep", "summary", *counted)
    run.make_calls(1000)
    early = copied(run, tmp_path / "early")
    run.make_calls(600_000)
    published = folders.so_far(host_of(run))
    wait_until((published / "packets").exists, "the tally so far is out")
    late, uncopied = (copied(run, tmp_path / name) for name in ("late", "uncopied"))
    shutil.rmtree(link := uncopied / published.name)
    link.symlink_to(tmp_path / "on-the-node")
    shutil.copytree(published.parent, uncopied / folders.SO_FAR_NAME)
    for each in (early, late):
        shutil.copytree(uncopied / folders.SO_FAR_NAME, each / folders.SO_FAR_NAME)

    done = replay("-j", uncopied)
    assert 1000 < (so_far := the_report(done.stdout)[CALL]) <= 601_000
    assert "the recording did not finish" in messages(done.stderr)[0]
    assert the_report(replay("-j", early).stdout)[CALL] == so_far
    assert f"name {early / published.name} for a copy" in replay("-t", early, status=1).stderr
    assert the_report(replay("-j", early / published.name).stdout)[CALL] == 1000
    assert the_report(replay("-j", late).stdout)[CALL] == 601_000 and discover([late]).sources
    assert run.finish() == 3 and not published.parent.exists()


def test_the_tally_so_far_overtakes_a_copy_by_the_calls_in_the_rings(launch, counted, replay, tmp_path):
    run = launch(*counted)
    run.make_calls(1000)
    early, host = copied(run, tmp_path / "early"), host_of(run)
    run.make_calls(500)
    cutting.publish(staged.origin(host), folders.so_far(early / host.name))
    assert the_report(replay("-j", early).stdout)[CALL] == 1500


def test_a_host_that_is_named_by_itself_is_said_to_be_unfinished(launch, counted, replay, tmp_path):
    ended = launch(counted[0], tmp_path / "another-count")
    ended.make_calls(7)
    ended.finish()
    run = launch(*counted)
    run.make_calls(1000)
    wait_until(lambda: discover([run.trace]).sources, "LTTng has saved some metadata")
    host = host_of(run)
    copy = copied(run, tmp_path / "elsewhere") / host.name
    for paths, calls in (([host], 1000), ([copy], 1000), ([ended.trace, host], 1007)):
        done = replay("-j", *paths)
        assert the_report(done.stdout)[CALL] == calls
        assert done.stderr.count("the recording did not finish") == 1
    run.finish()
    assert "did not finish" not in replay("-j", host).stderr


@pytest.mark.filterwarnings("ignore:1 region never ended")
def test_the_tally_so_far_is_published_once_the_folder_is_back(launch, counted, monkeypatch, tmp_path):
    run = launch(*counted)
    run.make_calls(1000)
    wait_until(lambda: discover([run.trace]).sources, "LTTng has saved some metadata")
    origin = staged.origin(host_of(run))
    home, published = recovery.rings_of(origin).folder.parent, tmp_path / "away" / "host"
    monkeypatch.setattr(condensing_process, "_PUBLISHING_SECONDS", 0)
    condenser = condensing_process._Condenser(origin, home, published, Bounds(None, False, 0, 10**12))
    condenser._rings = SimpleNamespace(positions=lambda: {0: SimpleNamespace(written=1)})  # all is quiet
    published.parent.touch()
    condenser.publish_if_due()
    published.parent.unlink()
    wait_until(lambda: condenser.publish_if_due() or published.exists(), "it has tried again")
    assert thapi_py.open(published).tally().filter(name=CALL)["calls"].item() == 1000


@pytest.fixture
def overtaken(launch, counted, monkeypatch):
    """Gives a run of 100,000 calls, which makes 200,000 more when a function is next called."""

    def start(owner, name):
        run, function = launch("--max-size", "2MB", *counted), getattr(owner, name)
        run.make_calls(100_000)
        folder = wait_until(run.cut, "there is a cut").parents[1]
        [condenser] = run.processes("condensing_process")

        def late(*arguments, **keywords):
            monkeypatch.setattr(owner, name, function)
            run.make_calls(100_000)
            earlier = list(folder.glob("blocking-channel_*"))
            run.make_calls(100_000)
            wait_until(lambda: sum(not each.exists() for each in earlier) > 1, "pieces have been removed")
            os.kill(condenser, signal.SIGKILL)
            wait_until(lambda: not run.processes("condensing_process"), "no more are")
            return function(*arguments, **keywords)

        monkeypatch.setattr(pieces, "locked", lambda *_: contextlib.nullcontext())  # as after 5 s
        monkeypatch.setattr(owner, name, late)
        return run

    return start


@pytest.mark.parametrize("names_host", [False, True])
def test_a_slow_reader_has_at_least_the_calls_before_it_began(names_host, overtaken, recwarn):
    run = overtaken(snapshots, "stream_files")
    assert discover([host_of(run)]).sources[0].unfinished
    trace = thapi_py.open(host_of(run) if names_host else run.trace)
    assert 100_000 <= trace.tally().filter(name=CALL)["calls"].item() <= 300_000
    assert not [each for each in recwarn if "lost" in str(each.message)]


def test_a_slow_copy_has_no_gap(overtaken, replay, tmp_path):
    run = overtaken(staged.Copy, "_write_stream")
    done = replay("-j", copied(run, tmp_path / "elsewhere"))
    assert the_report(done.stdout)[CALL] == 300_000 and "lost" not in done.stderr


def test_a_copy_that_never_catches_up_keeps_its_cut(overtaken, replay, monkeypatch, tmp_path):
    run = overtaken(staged.Copy, "_write_stream")
    monkeypatch.setattr(staged, "_MOST_TRIES", 1)
    done = replay("-j", copied(run, tmp_path / "elsewhere"))
    assert 0 < the_report(done.stdout)[CALL] <= 100_000 and "lost" not in done.stderr


def test_a_packet_that_has_grown_is_more(launch, counted, tmp_path):
    run = launch(*counted)
    run.make_calls(1000)
    [folder] = copied(run, tmp_path / "copy").glob("*/ust/uid/*/*")
    packets, bits = pieces.Streams(folder, None).amount()
    for file in folder.glob("blocking-channel_*"):
        for packet in packet_headers.of_file(file):
            with file.open("r+b") as stream:
                os.pwrite(stream.fileno(), struct.pack("=Q", packet.content_bits - 8), packet.offset + 48)
    assert (packets, 0) < pieces.Streams(folder, None).amount() < (packets, bits)


@pytest.mark.parametrize("fault", ["full", "killed", "slow"])
def test_a_copy_counts_held_polls_once_when_a_cut_takes_them(
    fault, launch, build, replay, monkeypatch, tmp_path
):
    """The program holds 999 polls until it reads a line. It then writes them, and makes 500 more."""
    program = build("opencl/polling/polls.c", "-lOpenCL", "-ldl", INCLUDE)
    run = launch("sh", "-c", '"$0" waits; echo ended; exec cat', program, env=THREADLESS)
    assert run.line() == "ready"
    origin, host = staged.origin(host_of(run)), tmp_path / "copy"
    rings, copy, held = recovery.rings_of(origin), staged.Copy(origin, host), polls.held
    copy.update(rings)
    assert list(host.rglob(polls.STREAM_NAME))

    def cut():
        print(file=run.process.stdin, flush=True)
        assert run.line() == "ended"
        [folder] = pieces.ctf_folders(origin)
        assert cutting.cut_running(folder, rings, None, "a test")

    def held_and_then_cut(home):
        monkeypatch.setattr(polls, "held", held)
        found = held(home)
        cut()
        return found

    def fail(*_):
        raise OSError(errno.ENOSPC, "full") if fault == "full" else SystemExit

    if fault == "slow":
        monkeypatch.setattr(polls, "held", held_and_then_cut)
        copy.update(rings)
    else:
        cut()
        monkeypatch.setattr(copy, "_write_stream", fail)
        with pytest.raises((OSError, SystemExit)):
            copy.update(rings)
    (host / staged.ORIGIN_NAME).write_text(str(tmp_path / "on-the-node"))
    assert the_report(replay("-j", host).stdout)["clGetEventInfo"] == (1000 if fault == "slow" else 1500)


def test_the_tally_so_far_has_the_polls_of_an_idle_thread(launch, build, replay):
    program = build("opencl/polling/polls.c", "-lOpenCL", "-ldl", INCLUDE)
    run = launch("-j", "--keep", "summary", program, "waits", env=THREADLESS)
    assert run.line() == "ready"
    wait_until(lambda: discover([run.trace]).sources, "LTTng has saved some metadata")
    assert the_report(replay("-j", run.trace).stdout)["clGetEventInfo"] == 1000
    assert run.finish() == 0 and the_report(run.output)["clGetEventInfo"] == 1500
