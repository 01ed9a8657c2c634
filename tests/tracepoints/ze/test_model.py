"""The committed Level Zero model, against the system's headers, which are of an older release."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from generator.annotations import Annotations
from generator.extract import extract
from generator.model import Model
from support import REPOSITORY, assert_agree

FOLDER = REPOSITORY / "tracepoints" / "ze"
INCLUDE = Path("/usr/include/level_zero")
MODEL = Model.load(FOLDER / "model.json")


@pytest.fixture(scope="module")
def system():
    headers = Annotations.load(FOLDER / "annotations.toml").headers
    files = [name for name in headers.files if (INCLUDE / name).exists()]
    return extract(replace(headers, files=files, declarations=""), [INCLUDE])


def test_every_declared_function_is_in_the_model():
    text = "".join(path.read_text() for path in [*INCLUDE.glob("ze*_api.h"), *INCLUDE.glob("ze*_ddi.h")])
    declared = set(re.findall(r"^(ze[st]?[A-Z]\w+)\(", text, re.MULTILINE))
    assert len(declared) > 300
    assert (declared | {"zeInitDrivers", "zeCommandListHostSynchronize"}) - MODEL.functions.keys() == set()


def test_signatures_agree(system):
    def shapes(model):
        def shape(type_):
            return model.resolve(type_.removeprefix("const ").rstrip(" *")) + "*" * type_.count("*")

        return {
            name: [shape(each.returns), *(shape(parameter.type) for parameter in each.parameters)]
            for name, each in model.functions.items()
        }

    assert_agree(shapes(MODEL), shapes(system), at_least=300)


def test_constants_agree(system):
    assert_agree(MODEL.constants, system.constants, at_least=15)


def test_layouts_agree(system):
    """Only tables of functions grow, and at their ends."""
    common = MODEL.records.keys() & system.records.keys()
    assert len(common) >= 20
    for name in common:
        ours, theirs = MODEL.records[name], system.records[name]
        if "dditable" in name:
            slots = [(each.name, each.offset) for each in theirs.members]
            assert [(each.name, each.offset) for each in ours.members[: len(slots)]] == slots, name
        else:
            assert ours.size == theirs.size, name
            assert [each.offset for each in ours.members] == [each.offset for each in theirs.members], name


def test_a_saved_model_is_the_committed_file(tmp_path):
    MODEL.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == (FOLDER / "model.json").read_text()
