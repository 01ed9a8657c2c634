"""Converts Results to and from the JSON that ``thapi metrics -o`` writes and ``--from`` reads."""

from __future__ import annotations

import json
import math
from dataclasses import fields
from typing import Any

from thapi_py.base.errors import ThapiError
from thapi_py.counters import inputs
from thapi_py.counters.results import Kernel, Results, Value
from thapi_py.counters.text import begins, mentions

_FORMAT = "thapi-metrics 1"


def as_json(results: Results) -> str:
    return json.dumps({"format": _FORMAT, **_plain(results)}, indent=2) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Results | Kernel):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Value):
        return value._asdict()
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value


def recognises(path: inputs.Source) -> bool:
    return begins(path, r"\W*\{") and mentions(path, b"formatthapimetrics")


def read(path: inputs.Source) -> Results:
    try:
        data = json.loads(inputs.data_of(path))
    except (ValueError, RecursionError) as error:
        raise ThapiError(
            f"{path} is not valid JSON ({error}); write it again with `thapi metrics -o`"
        ) from None
    if not isinstance(data, dict) or data.pop("format", None) != _FORMAT:
        raise ThapiError(f"{path} is not in the format {_FORMAT!r}, which this release reads")
    try:
        return _results(data)
    except (TypeError, OverflowError) as error:
        raise ThapiError(f"{path} is damaged ({error}); write it again with `thapi metrics -o`") from None


def _results(data: dict[str, Any]) -> Results:
    results = Results(**data)
    if results.kind not in ("gpu", "cpu"):
        raise TypeError(f"the kind is {results.kind!r}")
    results.kernels = [_kernel(each) for each in _typed(data.get("kernels"), list)]
    for text in (*_typed(results.notes, list), *_typed(results.units, dict).values()):
        _typed(text, str)
    for name in (results.device, results.architecture):
        _typed(name, str, type(None))
    for number in (results.threads, results.peak_gflops, results.peak_gbytes_per_s):
        if number is not None:
            _number(number)
    _amounts(results.peak_matrix_gflops)
    return results


def _kernel(data: Any) -> Kernel:
    kernel = Kernel(**_typed(data, dict))
    _typed(kernel.calls, int)
    for text in (kernel.name, *_typed(kernel.missing, dict).values()):
        _typed(text, str)
    kernel.duration_us = None if kernel.duration_us is None else _value(kernel.duration_us)
    kernel.metrics = {name: _value(each) for name, each in _typed(kernel.metrics, dict).items()}
    kernel.counters = {name: _value(each) for name, each in _typed(kernel.counters, dict).items()}
    _amounts(kernel.matrix_operations)
    return kernel


def _amounts(data: Any) -> None:
    for each in _typed(data, dict).values():
        if _number(each) <= 0:
            raise TypeError(f"{each} is not above 0")


def _value(data: Any) -> Value:
    return Value(*(_number(_typed(data, dict).get(name)) for name in Value._fields))


def _number(value: Any) -> float:
    number: float = _typed(value, int, float)
    if not math.isfinite(number):
        raise TypeError(f"{number} is not a finite number")
    return number


def _typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value
