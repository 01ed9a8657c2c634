"""The committed CUDA model and versions, against NVIDIA's headers, which may be of another release."""

import re
import subprocess
from collections import defaultdict

import pytest
from generator.annotations import Annotations
from generator.extract import extract
from generator.model import Model
from support import FIXTURES, REPOSITORY

FOLDER = REPOSITORY / "tracepoints" / "cuda"
MODEL = Model.load(FOLDER / "model.json")


def facts(model):
    def passed(type_):
        return "pointer" if model.kind(type_) == "pointer" else model.resolve(type_)

    return (
        {name: [passed(each.type) for each in call.parameters] for name, call in model.functions.items()}
        | {name: (each.size, [m.offset for m in each.members]) for name, each in model.records.items()}
        | {name: value for name, value in model.constants.items() if name != "CUDA_VERSION"}
    )


def test_signatures_layouts_and_constants_agree(headers):
    ours, theirs = (
        facts(MODEL),
        facts(extract(Annotations.load(FOLDER / "annotations.toml").headers, [headers])),
    )
    common = ours.keys() & theirs.keys()
    assert len(common) > 650
    assert {name: ours[name] for name in common} == {name: theirs[name] for name in common}


def test_each_later_version_dates_from_its_typedef(headers):
    ours = dict(re.findall(r'\{"(\w+)", (\d+)\}', (FOLDER / "versions.inc").read_text()))
    assert ours.keys() == {name for name in MODEL.functions if re.fullmatch(r"cu[A-Z]\w+_v\d+", name)}
    releases = defaultdict(list)
    for base, release in re.findall(r"\*PFN_([^\W_]+)_v(\d+)\)", (headers / "cudaTypedefs.h").read_text()):
        releases[base].append(int(release))
    compared = 0
    for name, since in ours.items():
        base, number = name.split("_v")
        if len(releases[base]) >= int(number):
            assert sorted(set(releases[base]))[int(number) - 1] == int(since), name
            compared += 1
    assert compared > 80


@pytest.mark.parametrize("major", [12, 13])
def test_what_we_declare_of_cupti_agrees(cupti_flags, major):
    source = FIXTURES / "cuda" / "cupti_layout.c"
    subprocess.run(["cc", "-fsyntax-only", f"-I{FOLDER.parent}", *cupti_flags(major), source], check=True)
