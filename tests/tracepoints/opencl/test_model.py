"""The committed OpenCL model, against the system's headers, and the generator's checks."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from generator.annotations import Annotations, Rule
from generator.extract import HeaderError, extract
from generator.lower import AnnotationError, lower
from generator.model import Model
from support import REPOSITORY, assert_agree

pytestmark = pytest.mark.quick

FOLDER = REPOSITORY / "tracepoints" / "opencl"
ANNOTATIONS = Annotations.load(FOLDER / "annotations.toml")
MODEL = Model.load(FOLDER / "model.json")


@pytest.fixture(scope="module")
def system():
    """The system's headers are of another release than the model's, so only what both have compares."""
    return extract(ANNOTATIONS.headers, [])


def shapes(model, signatures):
    """Names of parameters and typedefs change between releases; what is passed does not."""

    def shape(type_):
        base = type_.rstrip(" *")
        return model.resolve(base).replace(" ", "") + "*" * type_.count("*")

    return {
        name: [shape(each.returns), *(shape(parameter.type) for parameter in each.parameters)]
        for name, each in signatures.items()
    }


def test_every_function_of_cl_h_is_in_the_model():
    declared = set(re.findall(r"^(cl[A-Z]\w+)\s*\(", Path("/usr/include/CL/cl.h").read_text(), re.MULTILINE))
    assert len(declared) > 100
    assert declared - MODEL.functions.keys() == set()


def test_signatures_agree(system):
    assert_agree(shapes(MODEL, MODEL.functions), shapes(system, system.functions), at_least=140)
    assert_agree(shapes(MODEL, MODEL.callbacks), shapes(system, system.callbacks), at_least=10)


def test_constants_agree(system):
    assert_agree(MODEL.constants, system.constants, at_least=len(ANNOTATIONS.headers.constants))


def test_layouts_agree(system):
    def layouts(model):
        return {
            name: (record.size, [each.offset for each in record.members])
            for name, record in model.records.items()
        }

    assert_agree(layouts(MODEL), layouts(system), at_least=2)


def test_a_saved_model_is_the_committed_file(tmp_path):
    MODEL.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == (FOLDER / "model.json").read_text()


def test_a_missing_header_is_named():
    with pytest.raises(HeaderError, match="CL/no_such_header"):
        extract(replace(ANNOTATIONS.headers, files=["CL/no_such_header.h"]), [])


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (Rule(functions=["clEnqueueReadBufer"]), "selects no function"),
        (Rule(functions=["clFinish"], having=["event"]), "selects no function"),
        (Rule(returns="cl_nothing"), "selects no function"),
        (Rule(functions=["clFinish", "clWaitForEvent"]), "clWaitForEvent"),
        (Rule(parameters={"event_wait_lists": "in[1]"}), "event_wait_lists"),
        (Rule(parameters={"region": "sideways"}), "cannot read the direction"),
    ],
)
def test_the_generator_refuses_a_mistaken_rule(rule, complaint):
    with pytest.raises(AnnotationError, match=complaint):
        lower(MODEL, replace(ANNOTATIONS, rules=[*ANNOTATIONS.rules, rule]))
