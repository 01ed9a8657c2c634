"""Checks of live recordings that hold for every backend."""

import re
import subprocess
from collections import Counter

from polars.testing import assert_frame_equal

from support import TIMEOUT
from thapi_py.ingest import ReadOptions, read_tables
from thapi_py.store.sources import discover


def assert_readers_agree(run):
    files = discover([run.folder])
    direct, reference = (read_tables(files, ReadOptions(each)) for each in ("direct", "babeltrace2"))
    assert reference["calls"].height
    for name in reference:
        assert_frame_equal(direct[name], reference[name])


def call_events(run):
    """By function and kind of event, as the babeltrace2 command lists them."""
    listing = subprocess.check_output(["babeltrace2", run.folder], timeout=TIMEOUT).decode(errors="replace")
    return Counter(re.findall(r"^\[.*? lttng_ust_\w+:(\w+)_(entry|exit|call): ", listing, re.MULTILINE))


def tally_counts(run):
    """Every row of the tally, less its times."""

    def rows(block, *keys):
        return {name: [row.get(key) for key in keys] for name, row in block["data"].items()}

    return (
        rows(run.tally["host"]["1"], "call", "error"),
        rows(run.tally["device"], "call", "error"),
        rows(run.tally["traffic"]["1"], "call", "time", "min", "max"),
    )


def assert_timing_mode_matches(default, timing):
    """Takes two runs of one program."""
    assert tally_counts(timing) == tally_counts(default)
    entries = {name: count for (name, kind), count in call_events(default).items() if kind == "entry"}
    assert call_events(timing) == {(name, "call"): count for name, count in entries.items()}
    assert timing.trace.diagnostics.rows() == default.trace.diagnostics.rows()

    def issuers(run, table):
        calls = run.trace.calls.select(call="id", issuer="name")
        return Counter(table.join(calls, on="call", how="left").select("issuer", "raw_name").rows())

    assert issuers(timing, timing.trace.device) == issuers(default, default.trace.device)
    assert issuers(timing, timing.trace.traffic) == issuers(default, default.trace.traffic)
    assert timing.trace.calls["start"].min() > default.trace.calls["start"].max()
    assert timing.trace.calls["duration"].is_between(0, TIMEOUT * 10**9).all()
    assert_readers_agree(default)
    assert_readers_agree(timing)


def assert_folded(run, expected, level=1):
    """The tally and the table have these counts of polls, none failed, and most of each were folded."""
    calls = run.trace.calls
    for name, count in expected.items():
        rows = calls.filter(name=name)
        assert (run.calls(level)[name], rows["count"].sum()) == (count, count), name
        assert rows.height < count / 4 and not rows["error"].any(), name
