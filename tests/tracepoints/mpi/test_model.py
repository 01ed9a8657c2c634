"""The one MPI model, against the headers of each ABI that it has to serve."""

import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from generator.annotations import Annotations, Rule
from generator.extract import extract
from generator.lower import AnnotationError, lower, symbols
from generator.model import Model
from support import REPOSITORY

FOLDER = REPOSITORY / "tracepoints" / "mpi"
ANNOTATIONS = Annotations.load(FOLDER / "annotations.toml")
SIZED = ("MOVED", "add_send", "add_receive", "add_partitions", "add_matched_receive", "add_file_read")
MODEL = Model.load(FOLDER / "model.json")


def passed(model, function):
    """The size of each argument and of the result. Any handle fits where the model has a pointer."""

    def size(type_):
        is_handle = MODEL.kind(type_) == "pointer" and type_ in MODEL.types
        if is_handle or model.kind(type_) == "pointer":
            return 8
        return {"int": 4, "double": "double"}.get(model.resolve(type_), 8)

    returns, parameters = model.functions[function]
    return [size(returns), *(size(each.type) for each in parameters)]


@pytest.mark.parametrize("compiler", ["mpicc.mpich", "mpicc.openmpi", f"{sys.prefix}/mpi-abi/bin/mpicc_abi"])
def test_signatures_agree(compiler):
    words = subprocess.check_output([compiler, "-show"], text=True).split()
    flags = [word for word in words if word.startswith(("-I", "-D"))]
    theirs = extract(replace(ANNOTATIONS.headers, files=["mpi.h"], flags=flags, declarations=""), [])
    common = MODEL.functions.keys() & theirs.functions.keys()
    assert len(common) > 350
    assert {name: passed(MODEL, name) for name in common} == {name: passed(theirs, name) for name in common}
    assert [name for name in theirs.functions.keys() - common if "2f" not in name and "2c" not in name] == []


def test_every_call_with_a_buffer_and_a_peer_has_one_traffic_rule():
    for wrapper in lower(MODEL, ANNOTATIONS):
        names = {each.name for each in wrapper.signature.parameters}
        has_data = names & {"buf", "buffer", "sendbuf", "origin_addr"}
        moves = has_data and names & {"datatype", "sendtype", "sendtypes", "origin_datatype"}
        rules = Counter(re.findall(r"MOVED|add_\w+", " ".join(wrapper.before + wrapper.after)))
        sized = [rules[name] for name in SIZED if rules[name]]
        assert sized == [1] * (bool(moves) + ("endrecv" in wrapper.name)) or "robe" in wrapper.name, (
            wrapper.name
        )
        # A rank that counted a collective twice, or not at all, would pair the later ones wrongly.
        counted = sum(rules[name] for name in ("add_collective", "add_from_root", "add_neighbourhood"))
        is_collective = moves and "comm" in names and not names & {"dest", "source"}
        assert counted == 1 if is_collective else counted <= 1, wrapper.name


def test_two_functions_cannot_share_a_symbol():
    rule = Rule(functions=["MPI_Send"], aliases={"PMPI_Recv": ""})
    with pytest.raises(AnnotationError, match="PMPI_Recv stands for"):
        symbols(lower(MODEL, replace(ANNOTATIONS, rules=[*ANNOTATIONS.rules, rule])))


def test_a_poll_must_fit_its_slot():
    rule = Rule(functions=["MPI_Irecv"], fruitless="true")  # which has seven parameters
    with pytest.raises(AnnotationError, match="MPI_Irecv cannot be folded"):
        lower(MODEL, replace(ANNOTATIONS, rules=[*ANNOTATIONS.rules, rule]))
