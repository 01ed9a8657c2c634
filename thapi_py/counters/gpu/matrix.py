"""Counts work on NVIDIA's tensor cores and AMD's matrix cores, by kind: a source type such as "bf16"."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

SPARSE = "sparse "  # the prefix of a sparse kind
TENSOR_FLOP = "tensor_operations"  # a synthetic counter, which formulas read in place of a chip's own
# A regex, since the names vary by chip. It includes the pipe's cycles, which every chip has, so that it
# always matches something.
NCU_METRICS = (
    r"regex:^sm__(pipe_tensor_cycles_active|ops_path_tensor_(src_.*([0-9]|_off)|.*_sparsity_on))\.sum$"
)
TENSOR_COUNTER = re.compile(
    r"sm__ops_path_tensor(?P<op>_op_[a-z]+)?_src_(?P<source>[a-z]+\d+(?:_[a-z]+\d+)*)"
    r"(?P<destination>_dst_[a-z]+\d+)?(?P<sparsity>_sparsity_(?:on|off))?\.sum"
)
_MFMA = {
    f"sq_insts_valu_mfma_mops_{name}": kind
    for name, kind in {
        "f16": "fp16",
        "bf16": "bf16",
        "f32": "fp32",
        "f64": "fp64",
        "f8": "fp8",
        "f6f4": "fp4/fp6",
        "xf32": "tf32",
        "i8": "int8",
    }.items()
}

_Part = frozenset[str]  # what a counter is restricted to: instruction, destination type, sparsity


def is_integer(kind: str) -> bool:
    return kind.removeprefix(SPARSE).startswith("int")


def operations(counters: Mapping[str, float]) -> dict[str, float]:
    """Returns one launch's operations by kind, leaving out kinds with none."""
    found = {kind: 512 * counters.get(name, 0) for name, kind in _MFMA.items()}
    sources: dict[str, dict[_Part, float]] = defaultdict(dict)
    for name, count in counters.items():
        if path := _path(name):
            sources[path[0]][path[1]] = count
    for kind, parts in sources.items():
        total = _once(parts)
        sparse = min(total, _once({part: n for part, n in parts.items() if "_sparsity_on" in part}))
        found |= {kind: total - sparse, SPARSE + kind: sparse}
    return {kind: count for kind, count in found.items() if count}


@cache
def _path(name: str) -> tuple[str, _Part] | None:
    if not (match := TENSOR_COUNTER.fullmatch(name)):
        return None
    restrictions = filter(None, match.group("op", "destination", "sparsity"))
    return match["source"].replace("_", "/"), frozenset(restrictions)


def _once(parts: Mapping[_Part, float]) -> float:
    """Returns the total of overlapping counters, counting each operation once.

    Counters that are restricted by the same attributes are disjoint, and each such set counts the same work.
    So does the sum over instructions, whose counters may each be restricted in other ways.
    """
    sums: dict[frozenset[str], float] = defaultdict(float)
    instructions: dict[str, dict[_Part, float]] = defaultdict(dict)
    for part, count in parts.items():
        if op := next((each for each in part if each.startswith("_op_")), None):
            instructions[op][part - {op}] = count
        else:
            sums[frozenset(each.split("_")[1] for each in part)] += count
    return max([sum(map(_once, instructions.values())), *sums.values()])
