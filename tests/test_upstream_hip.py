"""Upstream's HIP recording, made without a GPU, replays to what upstream printed."""

import json

import pytest
import upstream_differences as differ
from support import messages


@pytest.fixture
def replay(iprof, upstream):
    def run(flags, expected_file):
        done = iprof(*flags, "-r", upstream("hip_nogpu") / "trace")
        assert messages(done.stderr) == []
        return done.stdout, (upstream("hip_nogpu") / expected_file).read_text()

    return run


@pytest.mark.parametrize(("flags", "file"), [([], "tally.txt"), (["-e"], "tally_extended.txt")])
def test_text(replay, flags, file):
    differ.check(*replay(flags, file), [differ.ties_are_ordered_by_name])


def test_json(replay):
    ours, theirs = map(json.loads, replay(["-j"], "tally.json"))
    assert ours == theirs
