"""Helpers that tests import. Fixtures are in conftest.py."""

import json
import os
import pkgutil
import sys
import tarfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

import thapi_py

pytest.register_assert_rewrite(*(f"support.{each.name}" for each in pkgutil.iter_modules(__path__)))

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "fixtures"
INCLUDE = f"-I{REPOSITORY / 'thapi_py' / 'include'}"
IPROF = os.environ.get("THAPI_TEST_IPROF") or str(Path(sys.executable).with_name("iprof"))  # scripts/sanitize
THAPI = str(Path(sys.executable).with_name("thapi"))
THREADLESS = {"POCL_DEVICES": "basic"}  # PoCL's device that starts no threads, and so survives a fork
TIMEOUT = 120  # against hangs only; no test measures speed


@dataclass
class Run:
    """A finished run of iprof. ``output`` is the program's own stdout."""

    status: int
    output: str
    errors: str
    folder: Path
    report: Path

    @cached_property
    def trace(self):
        return thapi_py.open(self.folder)

    @cached_property
    def tally(self):
        return json.loads(self.report.read_text())

    def calls(self, level=1):
        """Calls by name, from the tally's host section."""
        return counts(self.tally["host"][str(level)])

    def commands(self):
        return counts(self.tally["device"])

    def traffic(self, level=1):
        """Bytes by name."""
        return counts(self.tally["traffic"][str(level)], "time")


def counts(block, key="call"):
    return {name: row[key] for name, row in block["data"].items() if name != "Total"}


def summed(rows):
    totals = Counter()
    for name, *_, value in rows:
        totals[name] += value
    return dict(totals)


def in_order(table, *columns):
    return table.sort("tid", "call", maintain_order=True).select(columns).rows()


def losses(run):
    return {(name, detail): n for name, detail, n in diagnostics(run.trace)}


def diagnostics(tables):
    return tables.diagnostics["name", "detail", "count"].rows()


def messages(stderr):
    """iprof's lines on stderr, less the one that gives the trace's location."""
    return [line.removeprefix("iprof: ") for line in stderr.splitlines() if line.startswith("iprof: ")]


def assert_agree(ours, theirs, at_least):
    """Compares a committed model of an API with headers of any release, by the names that both have."""
    common = ours.keys() & theirs.keys()
    assert len(common) >= at_least
    assert {name: ours[name] for name in common} == {name: theirs[name] for name in common}


def extract(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # not in Python 3.11.2
        archive.extractall(folder)


def heavy(*values):
    """A case of a test that runs only under -m heavy."""
    return pytest.param(*values, marks=pytest.mark.heavy)


def unavailable(reason):
    """Skips a test that lacks something. CI must have everything, so there the test fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return result


def processes_with(variable, value):
    """The live processes that inherited this setting: a way to find those of one test."""
    wanted = os.fsencode(f"{variable}={value}")
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if wanted in (folder / "environ").read_bytes().split(b"\0"):
                words = (folder / "cmdline").read_bytes() + (folder / "comm").read_bytes()
                found[int(folder.name)] = words.replace(b"\0", b" ").decode()
        except OSError:
            continue
    return found
