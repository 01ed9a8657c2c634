"""Upstream's HIP recording, made without a GPU, replays to what upstream printed."""

import json

import pytest
from support import messages
from support import upstream_differences as differ


@pytest.fixture
def reports(replay, upstream):
    def run(flags, expected_file):
        done = replay(*flags, upstream("hip_nogpu") / "trace")
        assert messages(done.stderr) == []
        return done.stdout, (upstream("hip_nogpu") / expected_file).read_text()

    return run


@pytest.mark.parametrize(("flags", "file"), [([], "tally.txt"), (["-e"], "tally_extended.txt")])
def test_text(reports, flags, file):
    differ.check(*reports(flags, file), [differ.ties_are_ordered_by_name])


def test_json(reports):
    ours, theirs = map(json.loads, reports(["-j"], "tally.json"))
    assert ours == theirs
