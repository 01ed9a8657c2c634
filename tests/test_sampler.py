"""Sampler, and the arithmetic of its summary."""

import subprocess
import sys
import threading
import time

import polars as pl
import pytest
from support import wait_until

import thapi_py
from thapi_py.analysis import telemetry
from thapi_py.ingest import telemetry as ingest_telemetry
from thapi_py.tables import schemas
from thapi_py.telemetry import host
from thapi_py.telemetry.series import Sample, joined
from thapi_py.telemetry.source import Device

pytestmark = pytest.mark.quick


class Card(Device):
    """Its energy rises by 3 J at each reading."""

    name = "card"

    def __init__(self):
        self.reads, self.closed = 0, False

    def read(self):
        self.reads += 1
        return {"pwr": 50, "energy": 3 * self.reads, "gtemp": None}

    def notes(self):
        return ["card has no thermometer"]

    def close(self):
        self.closed = True


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setattr(host, "find", lambda _: [card])
    return card


def test_a_short_block_gets_a_closing_sample(card, capsys):
    before = time.time_ns()
    with thapi_py.Sampler(interval=1000) as sampler:
        assert sampler.samples.filter(device="card")["metric", "value"].rows() == [("energy", 3)]
    rows = sampler.samples.filter(device="card")
    assert rows.schema == schemas.SAMPLES
    assert rows["metric", "value"].rows() == [("energy", 3), ("energy", 6), ("pwr", 50)]
    assert rows["time"].is_between(before - 10**10, time.time_ns() + 10**10).all()
    [row] = sampler.summary().filter(device="card")["metric", "unit", "mean", "peak", "energy"].rows()
    assert row == ("pwr", "W", pytest.approx(50), 50, 3)
    assert card.closed and "thapi-sampler" not in [each.name for each in threading.enumerate()]
    assert capsys.readouterr().err.count("thapi_py: card has no thermometer\n") == 1


def test_sampling_goes_on_in_the_background_and_ends_with_an_exception(card):
    with pytest.raises(KeyError), thapi_py.Sampler(interval=0.002) as sampler:
        wait_until(lambda: card.reads > 5, "the card has been read")
        assert sampler.summary().filter(device="card")["energy"].item() >= 12
        raise KeyError
    assert sampler.summary().filter(device="card")["energy"].item() == 3 * (card.reads - 1)
    with pytest.raises(thapi_py.ThapiError, match="one block"), sampler:
        pass


@pytest.mark.parametrize("interval", [0, -1, float("nan"), float("inf"), "1", None, True])
def test_a_bad_interval(interval):
    with pytest.raises(thapi_py.ThapiError, match="is not an interval"):
        thapi_py.Sampler(interval)


def test_nothing_heavy_is_imported_until_it_is_needed():
    script = """
import sys, thapi_py
assert "thapi_py.sampler" not in sys.modules
with thapi_py.Sampler(): pass
assert "polars" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_closing_sliver_joins_the_interval_before_it():
    first = Sample(90, {"a": {"pwr": 100.0, "gtemp": 40.0, "busy": 5.0}})
    sliver = Sample(100, {"a": {"pwr": 0.0, "gtemp": 41.0, "rdmem": 1e12}})
    assert joined(0, first, sliver) == (100, {"a": {"pwr": 90, "gtemp": 41, "busy": 5}}, True)


def condensed(host="h", **by_series):
    rows = [
        (host, *series.split("_"), second * 10**9, value)
        for series, values in by_series.items()
        for second, value in values.items()
    ]
    return ingest_telemetry.condensed(pl.DataFrame(rows, schemas.SAMPLES, orient="row"))


def test_means_peaks_and_energy():
    rows = condensed(
        a_gtemp={0: 30, 1: 40, 4: 80},
        a_pwr={1: 100, 4: 20},
        b_pwr={1: 10, 4: 10},
        b_energy={0: 5, 1: 12, 4: 50},
        c_energy={0: 1, 4: 9},
        d_pwr={0: 7},
    )
    assert telemetry.summary(rows, True)["device", "metric", "mean", "min", "peak", "energy"].rows() == [
        ("a", "gtemp", 50, 30, 80, None),
        ("a", "pwr", 40, 20, 100, 160),
        ("b", "pwr", 10, 10, 10, 45),
        ("c", "pwr", None, None, None, 8),
        ("d", "pwr", 7, 7, 7, None),
    ]


def test_hosts_and_runs_add_up_and_overlapping_recordings_do_not():
    once = condensed(a_pwr={0: 10, 2: 10})
    parts = [once, once, condensed(a_pwr={100: 40, 101: 40}), condensed("other", a_pwr={0: 5, 1: 20})]
    assert telemetry.summary(pl.concat(parts), False)["hosts", "mean", "energy"].rows() == [(2, 20, 80)]
