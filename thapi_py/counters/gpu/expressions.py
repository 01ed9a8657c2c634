"""Chooses a metric's formulas by the counters at hand, and evaluates them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache

from thapi_py.counters.gpu.formulas import Terms, Unavailable

# The inputs that are not counters, each with the message for when it is unknown.
GIVENS = {
    "SECONDS": "the recording has no usable duration for this kernel",
    "PEAK": "the GPU's peak bandwidth is unknown; name the device or give the peak",
    "CUS": "the GPU's number of CUs is unknown; name the device",
    "DIES": "the GPU's number of dies is unknown; name the device",
}
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_TENSOR_CORES_BUSY = (
    "the kernel uses tensor cores, and no sm__ops_path_tensor_src_*.sum counted its work; "
    "record those too, with an ncu that has them for this chip"
)
_MATRIX_CORES_BUSY = (
    "the kernel uses matrix cores, and no SQ_INSTS_VALU_MFMA_MOPS_* counted its work; "
    "it is probably XF32, which has a counter only on gfx950"
)


class NoValue(Exception):
    """A metric cannot be computed. The message says why."""


@cache
def _tree(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


_text = cache(ast.unparse)


def _names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.BinOp):
        return _names(node.left) + _names(node.right)
    if isinstance(node, ast.Call):
        return [name for argument in node.args for name in _names(argument)]
    return [] if isinstance(node, ast.Constant) else [_text(node)]


def resolve(name: str, terms: Terms, has: Callable[[str], bool]) -> tuple[dict[str, str], list[str]]:
    """Returns the formula chosen for ``name`` and each term in it, and the counters and givens read."""
    if name not in terms:
        if name.startswith(("memory.", "compute.")):
            raise NoValue("this architecture has no counters for it")
        return {}, [name]
    attempts: list[tuple[dict[str, str], list[str]] | NoValue] = []
    for formula in terms[name]:
        try:
            if isinstance(formula, Unavailable):
                raise NoValue(formula.why)
            parts = [resolve(part, terms, has) for part in _names(_tree(formula))]
        except NoValue as error:
            attempts.append(error)
            continue
        chosen = {name: formula} | {term: text for part, _ in parts for term, text in part.items()}
        inputs = list(dict.fromkeys(leaf for _, leaves in parts for leaf in leaves))
        if all(map(has, inputs)):
            return chosen, inputs
        attempts.append((chosen, inputs))
    # No formula has all its inputs. Prefer one that lacks only a given to one that lacks counters.
    for attempt in attempts:
        if not isinstance(attempt, NoValue) and all(has(leaf) or leaf in GIVENS for leaf in attempt[1]):
            return attempt
    if isinstance(attempts[0], NoValue):
        raise attempts[0]
    return attempts[0]


def compute(name: str, chosen: Mapping[str, str], values: Mapping[str, float]) -> float:
    """Returns the value of ``name`` by the ``chosen`` formulas. ``values`` is keyed by lower-case name."""

    def value(node: ast.expr) -> float:
        if isinstance(node, ast.Constant):
            return float(str(node.value))
        if isinstance(node, ast.BinOp):
            left, right = value(node.left), value(node.right)
            if isinstance(node.op, ast.Div) and right == 0:
                raise NoValue(f"nothing to divide by: {_text(node.right)} is 0")
            return _OPERATORS[type(node.op)](left, right)
        if isinstance(node, ast.Call):
            arguments = [value(argument) for argument in node.args]
            if _text(node.func) == "if_counted":  # if_counted(instructions, their operations)
                if arguments[0] and not arguments[1]:
                    raise NoValue(_MATRIX_CORES_BUSY)
                return 0
            if _text(node.func) != "if_idle":
                return min(arguments) if _text(node.func) == "min" else max(arguments)
            if any(arguments):
                raise NoValue(_TENSOR_CORES_BUSY)
            return 0
        return compute(_text(node), chosen, values)

    result = value(_tree(chosen[name])) if name in chosen else values[name.lower()]
    if result < 0:
        raise NoValue(f"the counters contradict each other: {name} is negative")
    return result
