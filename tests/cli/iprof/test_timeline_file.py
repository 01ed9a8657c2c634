import os
import resource
from pathlib import Path

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from support.ctf_writer import TraceWriter

from thapi_py.base.errors import ThapiError
from thapi_py.cli.iprof import timeline_file
from thapi_py.cli.iprof.options import parse

EARLIER = Trace(
    packet=[{"trusted_packet_sequence_id": 88, "track_descriptor": {"uuid": 1, "name": "Hostname h"}}]
).SerializeToString()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app").write_text("#!/bin/sh\ntouch ran\n")
    Path("app").chmod(0o755)
    Path("notes").write_text("\nkeep this\n")
    Path("out.pftrace").write_bytes(EARLIER)
    writer = TraceWriter()
    for _ in range(100):
        writer.event("lttng_ust_opencl:clFinish_entry")
        writer.event("lttng_ust_opencl:clFinish_exit")
    (writer.save("trace") / "thapi_metadata.yaml").touch()


@pytest.mark.parametrize(
    ("line", "file", "words"),
    [
        ("-l ./app", None, "./app"),
        ("-l ./app sh -r", None, "./app sh -r"),
        ("-l ./app -- sh", None, "./app -- sh"),
        ("-l sh -c true", None, "sh -c true"),
        ("-l ls -r", None, "ls -r"),
        ("-l ./missing 3", None, "./missing 3"),
        ("-l -- ./app", None, "./app"),
        ("-l -r", None, ""),
        ("-r -l trace", None, "trace"),
        ("-rl trace", None, "trace"),
        ("-l F -r trace", "F", "trace"),
        ("-l F -r", "F", ""),
        ("-l sh -r trace", "sh", "trace"),
        ("-r trace -l F", "F", "trace"),
        ("-l F ./app 3", "F", "./app 3"),
        ("-l sh -- ./app", "sh", "./app"),
        ("-l F.pftrace ./missing", "F.pftrace", "./missing"),
        ("--timeline=sh ./app", "sh", "./app"),
    ],
)
def test_the_word_after_the_option(line, file, words):
    options, rest = parse(line.split())
    assert (options.timeline, rest) == (Path(file or "out.pftrace"), words.split())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("app", "is not a timeline"),
        ("notes", "is not a timeline"),
        ("link", "is not a timeline"),
        ("pipe", "is not a timeline"),
        ("trace/channel_0", "is not a timeline"),
        ("trace", "is a folder"),
        ("absent/file", "cannot write"),
        ("n" * 300, "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_only_a_timeline_is_replaced(name, message):
    os.symlink("notes", "link")
    os.mkfifo("pipe")
    with pytest.raises(ThapiError, match=message):
        timeline_file.check(Path(name))


def test_the_file_is_checked_before_the_program_runs(iprof):
    assert "notes exists and is not a timeline" in iprof("-l", "notes", "./app", status=1).stderr
    assert not Path("ran").exists()


def test_an_earlier_timeline_outlives_failures(iprof):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = sorted(os.listdir())
    assert "File too large" in iprof("-l", "-r", "trace", status=1, preexec_fn=limit).stderr
    assert "no region named" in iprof("-l", "-r", "trace", "--region", "absent", status=1).stderr
    assert (Path("out.pftrace").read_bytes(), sorted(os.listdir())) == (EARLIER, before)

    assert f"Perfetto trace location: {Path.cwd()}/out.pftrace" in iprof("-l", "-r", "trace").stderr
    packets = Trace.FromString(Path("out.pftrace").read_bytes()).packet
    assert sum(each.HasField("track_event") for each in packets) == 200
    assert timeline_file.check(Path("out.pftrace")) == Path.cwd() / "out.pftrace"
