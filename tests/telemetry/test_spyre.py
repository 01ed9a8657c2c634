import contextlib
import os
import runpy
import struct
import time
from types import SimpleNamespace

import pytest
from support import FIXTURES

from thapi_py.telemetry import spyre, spyre_activity, spyre_file, spyre_paths
from thapi_py.telemetry.source import Absent, Settings
from thapi_py.views import smi

pytestmark = pytest.mark.quick

writer = SimpleNamespace(**runpy.run_path(str(FIXTURES / "spyre" / "writer.py")))
GIB = 2**30


class Rig:
    """A device on a clock that moves 10 ms for each poll."""

    def __init__(self, path, monkeypatch):
        self.path, self.now = path, 0.0
        start = time.time()
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: start + self.now)
        monkeypatch.setattr(spyre, "time", clock)
        self.path.write_bytes(writer.content())
        self.open()

    def open(self):
        [self.device] = spyre.find(Settings(metric_files=(str(self.path),), spyre_poll_period=0.01))

    def poll(self, data=None, seconds=0.01):
        if data is not None:
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT), "wb") as file:
                file.write(data)
                file.truncate()
        self.now += seconds
        self.device.poll()

    def replace(self, kib):
        draft = self.path.with_name("draft")
        draft.write_bytes(writer.content(counters=(kib, 0, 0, 0, 0, 0)))
        draft.replace(self.path)

    def reads(self, *kib):
        for each in kib:
            self.poll(writer.content(counters=(each, 0, 0, 0, 0, 0)))
        return self.device.read()


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORY_TRACKING_FOLDER", str(tmp_path))
    return Rig(tmp_path / "metrics", monkeypatch)


def snapshot_of(path):
    with contextlib.closing(spyre_file.MetricFile(path)) as file:
        return file.load()[0].snapshot


@pytest.fixture
def parse(tmp_path):
    def parse(data):
        (tmp_path / "parsed").write_bytes(data)
        return snapshot_of(tmp_path / "parsed")

    return parse


def test_a_file_gives_what_ibms_reader_gave(unpublished):
    snapshot = snapshot_of(unpublished / "aiu-smi/synthetic_metrics_v1.bin")
    assert (snapshot.power, snapshot.temperature) == (75.0, 50.6)
    totals = [1024 * sum(words) for words in snapshot.counters.values()]
    assert totals == [21474836480, 10485760, 327680, 40960, 0, 0]


def test_heading_and_a_steady_line_are_aiu_smis(unpublished, rig):
    real = (unpublished / "aiu-smi/aiu-smi-1.3.1_on_synthetic.txt").read_text()
    real = real.replace("tempr", "gtemp").splitlines(keepends=True)
    for step in range(1, 101):
        # The recording's counters rose in these proportions, 399.023 GiB in this second.
        read = 399.023 * 2**20 * step / 100
        rig.poll(
            writer.content(counters=[int(read * share / 2**16) for share in (2**16, 32, 1, 1 / 8, 0, 0)])
        )
    layout = smi.Text(smi.columns("DP"))
    when = time.strptime("20261225 05:27:57", "%Y%m%d %H:%M:%S")
    assert layout.heading([smi.Listed(0, "spyre0", "metrics.demo", True)]) == "".join(real[:4])
    assert layout.line(0, when, {**rig.device.read(), "hostcpu": 200, "hostmem": 4.6}) == real[5]


def test_csv_heading_is_aiu_smis(unpublished):
    real = (unpublished / "aiu-smi/aiu-smi-1.3.1_on_synthetic.csv").read_text()
    heading = smi.Csv(smi.columns("DUP")).heading([smi.Listed(0, "spyre0", "metrics.demo", True)])
    assert heading.splitlines() == real.replace("tempr", "gtemp").splitlines()[:2]


@pytest.mark.parametrize(
    ("watts", "decoder", "encoder"),
    [(5, 0, 2), (26.7, 0, 14), (34.9, 0, 28), (35, 68, 29), (43, 68, 58), (75, 83, 62), (90, 84, 62)],
)
def test_pt_act_is_aiu_smis(watts, decoder, encoder):
    assert [spyre_activity.SHIPPED[kind].from_power(watts) for kind in ("decoder", "encoder")] == [
        decoder,
        encoder,
    ]


def test_busy_is_the_share_of_polls_with_traffic(rig):
    values = rig.reads(2**20, 2**20, 2**20, 2**20)
    assert [values[key] for key in ("busy", "rdmem", "pt_act")] == pytest.approx([25, 25 * GIB, 83])
    values = rig.reads(2**20)
    assert [values[key] for key in ("busy", "rdmem", "pt_act", "pwr")] == [0, 0, 0, 75]


@pytest.mark.parametrize(("updates", "polls"), [(1, 1), (1, 5), (2, 1), (3, 1)])
def test_a_writer_that_replaces_its_file_at_each_update(rig, updates, polls):
    """Between two polls, the file system may also give a new file the inode of the one before last."""
    kib = 0
    for _ in range(2):
        for _ in range(4):
            for _ in range(updates):
                rig.replace(kib := kib + 10)
            for _ in range(polls):
                rig.poll()
        assert rig.device.read()["rdmem"] == pytest.approx(updates * 10 * 1024 / (polls * 0.01))


def test_a_writer_that_replaces_its_file_in_bursts(rig):
    """File systems such as ext4 give the second file of a burst the inode that the last poll saw."""
    kib = 0
    for updates in (2, 1, 0, 0) * 4:
        for _ in range(updates):
            rig.replace(kib := kib + 10)
        rig.poll()
    assert rig.device.read()["rdmem"] == pytest.approx(kib * 1024 / 0.16)


def test_another_writers_file_is_not_compared_with_the_last(rig):
    rig.reads(10, 20)
    rig.replace(2**40)
    rig.poll()
    assert rig.reads(2**40 + 10)["rdmem"] == pytest.approx(1024_000)


@pytest.mark.parametrize(("kind", "key"), [(77, writer.RDMEM), (16, 99), (16, writer.WRMEM)])
def test_a_large_file(rig, kind, key):
    filler = writer.section(kind, {key: [0] * 2**18})
    for kib in (10, 20, 30):
        rig.poll(writer.file(filler, writer.section(32, {writer.PWR: [750], writer.RDMEM: [kib]})))
    values = rig.device.read()
    assert (values["pwr"], values["rdmem"]) == pytest.approx((75, 1024_000))


def test_a_huge_table_is_refused_unread(rig):
    rig.path.write_bytes(struct.pack("=4sI4BI16x", b"AiuM", 2**31, 1, 0, 0, 0, 2**27))
    os.truncate(rig.path, 2**31)
    rig.poll()
    assert rig.device.read() == {}
    assert "over 16 MiB of headers" in rig.device.notes()[0]


@pytest.mark.parametrize("high", [2**30, 2**64 - 1])
def test_a_reset_or_wrap_gives_no_rate(rig, high):
    rig.reads(high)
    assert rig.reads(5) == {"pwr": 75, "gtemp": 50.6}
    assert rig.reads(15, 0, 10)["rdmem"] == pytest.approx(1024_000)


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (b"!" + writer.content()[1:], "half written"),
        (bytes(64), "AIUPTI_USE_NEW_FORMAT=true"),
        (b"", "cut short"),
        (writer.content()[:-8], "cut short"),
        (writer.content()[:8] + b"\2" + writer.content()[9:], "format 2.0"),
        (b"some text", "not a Spyre metric file"),
        (None, "No such file"),
    ],
    ids=range(7),
)
def test_a_bad_file_gives_nothing_and_then_recovers(rig, data, note):
    if data is None:
        rig.path.unlink()
    rig.poll(data)
    assert rig.device.read() == {}
    assert note in rig.device.notes()[0]
    assert rig.reads(2**30, 2**30 + 10)["rdmem"] == pytest.approx(1024_000)


def test_no_cut_or_changed_byte_raises_anything_else(parse):
    data = writer.content()
    refused = 0
    for at in range(len(data)):
        with pytest.raises(spyre_file.Unreadable):
            parse(data[:at])
        try:
            parse(data[:at] + b"\xff" + data[at + 1 :])
        except spyre_file.Unreadable:
            refused += 1
    assert refused >= 32  # the magic, sizes and counts


def test_unknown_parts_are_skipped_and_unread_sensors_are_missing(parse):
    known = writer.section(32, {99: [1, 2], writer.PWR: [0], writer.TEMPR: [400], writer.RDMEM: []})
    data = writer.file(known, writer.section(77, {writer.PWR: [10]}))
    assert parse(data) == (0, None, 40, {})


def test_a_file_that_stops_changing_or_was_left_behind_is_stale(rig):
    rig.poll(seconds=60)
    assert rig.device.read() == {}
    rig.open()
    assert rig.device.read() == {}
    assert "stale" in rig.device.notes()[0]
    assert rig.reads(500, 510)["rdmem"] == pytest.approx(1024_000)


@pytest.mark.parametrize(
    ("log", "expected"),
    [("10\n20\n", [10, 20]), ("10\n2", [None] * 2), ("10\n", [None] * 2), ("x", [None] * 2)],
)
def test_memory_log(rig, tmp_path, log, expected):
    (tmp_path / "memory_0.log").write_text(log)
    values = rig.reads(1)
    assert [values.get("actmem"), values.get("peakmem")] == expected


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"SPYRE_METRIC_PATH": f"{tmp_path}/m.%BUSID"})
    (tmp_path / "m.json").touch()
    with pytest.raises(Absent, match="Spyre metric files"):
        spyre_paths.metric_files(())
    (tmp_path / "m.0000:1a:00.0").touch()
    assert spyre_paths.metric_files(()) == [f"{tmp_path}/m.0000:1a:00.0"]
    os.environ.update(AIUSMI_METRIC_FILE="n.%BUSID", AIU_WORLD_SIZE="1", AIU_WORLD_RANK_0="c")
    assert spyre_paths.metric_files(()) == ["n.c"]
    os.environ.update(PCIDEVICE_IBM_COM_AIU_PF="b,a")
    assert spyre_paths.metric_files(()) == ["n.b", "n.a"]
    assert spyre_paths.metric_files(("x", "y.%BUSID")) == ["x", "y.b", "y.a"]
