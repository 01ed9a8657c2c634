"""Upstream's HIP recording, made without a GPU, replays to what upstream printed."""

import json

import pytest
from support import upstream_differences as differ

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("flags", "file"), [([], "tally.txt"), (["-e"], "tally_extended.txt")])
def test_text(reports, flags, file):
    differ.check(*reports("hip_nogpu", flags, file), [differ.ties_are_ordered_by_name])


def test_json(reports):
    ours, theirs = map(json.loads, reports("hip_nogpu", ["-j"], "tally.json"))
    assert ours == theirs
