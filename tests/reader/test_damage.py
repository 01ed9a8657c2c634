"""Cut and corrupt traces, and metadata past the limits."""

import json
import os
import shutil
import struct
import subprocess
import sys

import pytest
from support import REPOSITORY, TIMEOUT, counts, diagnostics, messages
from support.ctf_writer import PACKET_HEADER_SIZE, Integer, Layout, TraceWriter

import thapi_py
from thapi_py.ingest import ReadOptions, read_tables
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.store.sources import discover

READERS = ["auto", "direct", "babeltrace2"]

# The trace has five packets of 10 calls each. An entry takes 20 bytes and an exit 28.
PADDING = 40
CONTENT = PACKET_HEADER_SIZE + 10 * 48
PACKET = CONTENT + PADDING
STREAM_ID, BEGIN, CONTENT_SIZE, PACKET_SIZE = 4, 16, 32, 40  # in a packet's header
LAST_EVENT = CONTENT - 28


def five_packets(folder, packetized=False):
    """A call's name gives its packet."""
    trace = TraceWriter(events_per_packet=20, layout=Layout(padding=PADDING, packetized=packetized))
    trace.now = 2**40
    for number in range(50):
        trace.event(f"lttng_ust_opencl:cl{number // 10}_entry")
        trace.event(f"lttng_ust_opencl:cl{number // 10}_exit", errcode_ret_val=0)
    return trace.save(folder)


@pytest.fixture
def folder(tmp_path):
    return five_packets(tmp_path / "trace")


def overwrite(file, at, data):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(data)


def u64(number):
    return struct.pack("<Q", number)


def assert_read(folder, packets, state, lost_bytes):
    trace = thapi_py.open(folder)
    assert dict(trace.calls["name"].value_counts().rows()) == {f"cl{each}": 10 for each in packets}
    assert set(trace.calls["duration"]) <= {10}
    expected = ("damaged_bytes", f"{folder / 'channel_0'} is {state}", lost_bytes)
    assert diagnostics(trace) == [expected]


@pytest.mark.parametrize("whole", [0, 3])
@pytest.mark.parametrize("rest", [1, 4, PACKET_HEADER_SIZE, PACKET_HEADER_SIZE + 48, CONTENT - 1])
def test_a_cut_stream_gives_its_whole_packets(folder, whole, rest):
    os.truncate(folder / "channel_0", whole * PACKET + rest)
    assert_read(folder, range(whole), "cut short", rest)


def test_a_stream_that_is_cut_in_a_packets_padding(folder):
    os.truncate(folder / "channel_0", 2 * PACKET + CONTENT + 1)
    assert_read(folder, range(3), "cut short", 1)


@pytest.mark.parametrize("packet", [0, 2, 4])
@pytest.mark.parametrize(
    ("at", "data"),
    [
        pytest.param(0, b"junk", id="magic"),
        pytest.param(0, bytes(PACKET), id="zeroed"),
        pytest.param(STREAM_ID, b"\7", id="stream"),
        pytest.param(BEGIN, u64(2**62), id="begins after its end"),
        pytest.param(CONTENT_SIZE, u64(2**62), id="content too long"),
        pytest.param(CONTENT_SIZE, u64(8 * CONTENT - 8), id="content ends inside an event"),
        pytest.param(PACKET_SIZE, u64(0), id="no size"),
        pytest.param(LAST_EVENT + 4, u64(5), id="time runs backwards"),
        pytest.param(LAST_EVENT + 4, u64(2**62), id="time leaps"),
    ],
)
def test_a_corrupt_packet_is_dropped_whole_and_alone(folder, packet, at, data):
    overwrite(folder / "channel_0", packet * PACKET + at, data)
    assert_read(folder, {*range(5)} - {packet}, "corrupt", PACKET)


@pytest.mark.parametrize("size", [2 * PACKET + 8, 2**40], ids=["inside the file", "past its end"])
def test_a_corrupt_size_hides_no_later_packet(folder, size):
    overwrite(folder / "channel_0", PACKET + PACKET_SIZE, u64(8 * size))
    assert_read(folder, range(5), "corrupt", 1)


def test_metadata_that_is_cut_between_two_events_is_suspected(folder):
    text = (folder / "metadata").read_text()
    (folder / "metadata").write_text(text[: text.index('event { name = "lttng_ust_opencl:cl3_exit"')])
    assert_read(folder, range(3), "corrupt, or its metadata is cut short", 2 * PACKET)


def test_a_size_that_no_transfer_can_have_is_left_out_and_counted(read):
    trace = TraceWriter()
    for size in (8, 2**64 - 8):
        trace.event("lttng_ust_mpi:MPI_Send_entry")
        trace.event("lttng_ust_thapi:transfer", bytes=Integer(size, 64), source=1, destination=1)
        trace.event("lttng_ust_mpi:MPI_Send_exit", mpiResult=0)
    trace.event("lttng_ust_thapi:name", name_id=1, text="makes it a trace of ours")
    tables = read(trace)
    assert tables.traffic["bytes"].to_list() == [8]
    assert tables.diagnostics["name", "count"].rows() == [("transfers_without_size", 1)]


def test_the_warning_names_the_file_and_the_loss(replay, folder):
    os.truncate(folder / "channel_0", 2 * PACKET + 100)
    done = replay("-j", folder)
    assert counts(json.loads(done.stdout)["host"]["1"]) == {"cl0": 10, "cl1": 10}
    assert messages(done.stderr) == [
        f"{folder}/channel_0 is cut short: at least 100 bytes of it are left out, so counts may be too low"
    ]
    [message] = messages(replay("--reader", "babeltrace2", folder, status=1).stderr)
    assert message.startswith(f"babeltrace2 cannot read {folder}") and message.endswith(
        "try `iprof --reader direct`"
    )


@pytest.mark.parametrize("at", [PACKET_SIZE, LAST_EVENT + 4], ids=["size", "time"])
def test_babeltrace2_is_kept_from_damage_that_would_abort_it(iprof, folder, at):
    overwrite(folder / "channel_0", PACKET + at, u64(2**63))
    assert messages(iprof("--reader", "babeltrace2", "-r", folder, status=1).stderr) == [
        f"babeltrace2 cannot read {folder} ({folder}/channel_0 is corrupt); try `iprof --reader direct`"
    ]


@pytest.fixture
def recording(upstream, tmp_path):
    """The folder that holds the metadata of a real LTTng trace."""
    return next(shutil.copytree(upstream("cl_basic") / "trace", tmp_path / "copy").rglob("metadata")).parent


@pytest.mark.parametrize(("size", "state"), [(0, "cut short"), (1000, "cut short"), (None, "missing")])
def test_lttngs_index_gives_the_whole_loss(recording, size, state):
    stream = max(recording.glob("*channel*"), key=os.path.getsize)
    whole = stream.stat().st_size
    stream.unlink() if size is None else os.truncate(stream, size)
    damage = thapi_py.open(recording).diagnostics.filter(name="damaged_bytes")
    assert damage["detail", "count"].rows() == [(f"{stream} is {state}", whole)]


def test_a_loss_before_the_first_packet_is_unmeasured(read, folder):
    for packet in range(5):
        overwrite(folder / "channel_0", packet * PACKET + PACKET_HEADER_SIZE - 8, u64(9))
    assert read(folder).diagnostics["name", "count"].rows() == [("unmeasured_losses", 1)]


# ---- Metadata


@pytest.mark.parametrize("packetized", [False, True])
def test_metadata_that_is_cut_anywhere_never_passes_for_whole(tmp_path, packetized):
    folder = five_packets(tmp_path / "trace", packetized)
    whole = (folder / "metadata").read_bytes()
    last = len(whole.rstrip(b"\0\n"))
    ends = [at + 2 for at in range(last - 2) if whole.startswith(b"};\n", at)]
    refused = 0
    for size in {*range(0, last, 37), *range(0, last, 512), *ends, last - 1}:
        (folder / "metadata").write_bytes(whole[:size])
        try:
            details = read_tables(discover([folder]), ReadOptions())["diagnostics"]["detail"].to_list()
        except thapi_py.ThapiError as error:
            assert f"{folder}" in str(error) and ("cut short" in str(error) or size < 4), size
            refused += 1
        else:
            assert details == [f"{folder}/channel_0 is corrupt, or its metadata is cut short"], size
    assert refused > last // 37 - len(ends)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("size", [None, 4096 + 20, 4096 + 2000], ids=["absent", "in a header", "in the text"])
def test_every_reader_refuses_cut_or_absent_metadata(replay, recording, tmp_path, reader, size):
    metadata = recording / "metadata"
    metadata.unlink() if size is None else os.truncate(metadata, size)
    done = replay("--reader", reader, tmp_path / "copy", status=1)
    [line] = done.stderr.splitlines()
    assert (f"{recording} has no metadata file" if size is None else f"{metadata} is cut short") in line
    assert done.stdout == ""


KILLED = "the recording did not finish (it was killed, or is still running), so its last events are missing"


@pytest.mark.parametrize("packetized", [False, True])
def test_a_killed_recording_gives_all_that_its_metadata_declares(tmp_path, packetized):
    folder = five_packets(tmp_path / "node" / "ust", packetized)
    Manifest(hosts=["node"], problems=[Problem(Code.UNFINISHED, KILLED)]).save(tmp_path)
    whole = (folder / "metadata").read_bytes()
    seen = set()
    for size in {*range(0, len(whole), 41), *range(0, len(whole) + 1, 512), len(whole)}:
        text = whole[:size]
        (folder / "metadata").write_bytes(text)
        if packetized:  # of 512 bytes, with 400 of text after the header
            text = b"".join(text[at : at + 400] for at in range(37, size, 512))
        declared = text.partition(b"event {")[2].count(b"\n};")
        seen.add(declared)
        if not declared:
            with pytest.raises(thapi_py.ThapiError, match="has no usable metadata"):
                discover([tmp_path])
            continue
        tables = read_tables(discover([tmp_path]), ReadOptions())
        assert dict(tables["calls"]["name"].value_counts().rows()) == {
            f"cl{each}": 10 for each in range(declared // 2)
        }
        left_out = [f"{folder}/channel_0 is corrupt, or its metadata is cut short"] * (declared < 10)
        assert set(tables["diagnostics"]["detail"]) == {KILLED, *left_out}
    assert seen == set(range(11))


def test_babeltrace2_is_not_shown_the_cut_metadata_of_a_killed_recording(replay, tmp_path):
    with (five_packets(tmp_path / "node" / "ust") / "metadata").open("a") as metadata:
        metadata.write("event { name")
    Manifest(hosts=["node"], problems=[Problem(Code.UNFINISHED, KILLED)]).save(tmp_path)
    refusal = replay("--reader", "babeltrace2", tmp_path, status=1).stderr
    assert "(its metadata is cut short); try `iprof --reader direct`" in refusal


def event(fields, number=99):
    return f'event {{ name = "e"; id = {number}; stream_id = 0; fields := struct {{ {fields} }}; }};\n'


def doubling(levels, copies="a, b"):
    """A type, ``big``, that is short to declare and long to write out."""
    steps = "".join(f"typealias struct {{ t{n} {copies}; }} := t{n + 1};" for n in range(levels))
    return f"typealias uint8_t := t0; {steps} typealias t{levels} := big;"


PAST_THE_LIMITS = {
    "size": (lambda: " " * (64 << 20), "limit of 64 MiB"),
    "one event": (lambda: event("uint8_t a;" + " " * (1 << 20)), "limit of 1 MiB"),
    "other declarations": (lambda: ";" * (60 << 20), "besides events is over 1 MiB"),
    "events": (lambda: "event{};" * (7 << 20), "limit of 100,000 events"),
    "braces": (lambda: event("struct {" * 50_000 + "} a;" * 50_000), "more than 32 deep"),
    "named types": (lambda: doubling(40, "a") + event("big a;"), "more than 32 deep"),
    "dimensions": (lambda: event("uint8_t a" + "[1]" * 50_000 + ";"), "more than 32 deep"),
    "fields of an event": (lambda: doubling(28) + event("big a;"), "more than 20,000 fields"),
    "fields in all": (
        lambda: doubling(13) + "".join(event("big a;", 99 + n) for n in range(50_000)),
        "limit of 500,000 fields",
    ),
}


@pytest.mark.parametrize("limit", PAST_THE_LIMITS)
def test_metadata_past_a_limit_is_refused(folder, limit):
    text, expected = PAST_THE_LIMITS[limit]
    with (folder / "metadata").open("a") as metadata:
        metadata.write(text())
    for reader in ("auto", "babeltrace2"):
        with pytest.raises(thapi_py.ThapiError, match=expected):
            read_tables(discover([folder]), ReadOptions(reader))
    (folder / "metadata").unlink()  # pytest keeps its folders


def test_metadata_at_the_limit_of_nesting_is_read(read, folder):
    with (folder / "metadata").open("a") as metadata:
        metadata.write(event("struct {" * 30 + "uint8_t a;" + "} a;" * 30))
    assert read(folder).calls.height == 50


# ---- The trace's files


def snapshot(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths}


# Root then obeys file modes as anybody does, and can still reach the virtual environment.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.mark.parametrize(("reader", "cut"), [("direct", True), ("babeltrace2", False)])
def test_a_trace_may_be_read_only_and_is_never_changed(iprof, upstream, tmp_path, reader, cut):
    folder = shutil.copytree(upstream("ze_mock") / "trace", tmp_path / "trace")
    if cut:
        with next(folder.rglob("blocking-channel_?")).open("ab") as stream:
            stream.write(b"\xc1\x1f")
    before = snapshot(folder)
    expected = iprof("--reader", reader, "-r", folder)
    assert "saxpy" in expected.stdout and ("is cut short" in expected.stderr) == cut
    assert snapshot(folder) == before

    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        assert subprocess.run([*UNPRIVILEGED, "touch", folder / "new"], capture_output=True).returncode
        done = iprof("--reader", reader, "-r", folder, prefix=UNPRIVILEGED)
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    assert (done.stdout, done.stderr) == (expected.stdout, expected.stderr)


def test_a_stream_that_may_not_be_read(iprof, folder):
    (folder / "channel_0").chmod(0)
    [message] = messages(iprof("-r", folder, prefix=UNPRIVILEGED).stderr)
    assert message.startswith(f"{folder}/channel_0 is unreadable: at least {5 * PACKET:,} bytes")


def test_a_short_run_of_the_fuzzer(tmp_path):
    command = [
        sys.executable,
        REPOSITORY / "scripts" / "fuzz",
        "--seed=1",
        "--cases=80",
        f"--keep={tmp_path}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert all(each in done.stdout for each in ("passed 80 cases", " read,", "read in part", "refused"))
