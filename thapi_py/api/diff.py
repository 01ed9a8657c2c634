"""``thapi_py.diff``, and the ``Diff`` that it returns."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import polars as pl

from thapi_py.analysis import diff as analysis
from thapi_py.analysis.tally import TallyOptions
from thapi_py.api import arguments
from thapi_py.api.trace import Trace
from thapi_py.base.errors import ThapiError
from thapi_py.base.names import printable
from thapi_py.views import notebook
from thapi_py.views.diff import data, text

Run = Trace | str | os.PathLike[str]


class Diff:
    """A comparison of runs. ``print`` gives the text of ``thapi diff``."""

    def __init__(self, result: analysis.Diff) -> None:
        self._result = result

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The rows of ``thapi diff --csv``: the elapsed time, then each section's."""
        return notebook.narrowed(data.frame(self._result))

    @property
    def passed(self) -> bool:
        """The gate's verdict."""
        return not self.reasons

    @property
    def reasons(self) -> list[str]:
        """A sentence for each thing that failed the gate."""
        if self._result.verdict is None:
            raise ThapiError("a verdict needs a threshold, as in diff(before, after, fail_over=10)")
        return text.reasons(self._result, self._result.verdict)

    def __bool__(self) -> bool:
        return self._result.verdict is None or self.passed

    def __str__(self) -> str:
        return text.render(self._result)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._summary()))

    def _repr_html_(self) -> str:
        return notebook.diff(self._summary(), self._result)

    def _summary(self) -> list[str]:
        lines = [*text.summary(self._result), *self._result.warnings]
        if verdict := self._result.verdict:
            lines += [
                f"The gate of {verdict.limit:g}% {'passed.' if self.passed else 'failed:'}",
                *self.reasons,
                *text.doubts(self._result, verdict),
            ]
        return lines


def diff(
    before: Run | Iterable[Run],
    after: Run | Iterable[Run],
    *,
    fail_over: float | None = None,
    each_row: bool = False,
    gate_bytes: bool = False,
    gate_calls: bool = False,
    allow_losses: bool = False,
    region: str | None = None,
    time_range: arguments.TimeRange | None = None,
    backends: arguments.Backends = None,
    self_time: bool = False,
    kernel_verbose: bool = False,
) -> Diff:
    """Compare runs as ``thapi diff`` does. Each side is a trace or its path, or a list of repeated runs."""
    gate = None
    if fail_over is not None:
        if isinstance(fail_over, bool) or not (
            isinstance(fail_over, numbers.Real) and 0 <= fail_over < math.inf
        ):
            raise ThapiError(f"fail_over is a percentage, as in 5 or 0.5, and not {fail_over!r}")
        gate = analysis.Gate(Fraction(str(fail_over)), each_row, gate_bytes, gate_calls, allow_losses)
    elif each_row or gate_bytes or gate_calls or allow_losses:
        raise ThapiError("the gate's options need a threshold, as in diff(before, after, fail_over=10)")
    options = TallyOptions(
        arguments.selection(backends),
        details=kernel_verbose,
        self_time=self_time,
        filters=arguments.filters(region, time_range),
    )
    result = analysis.compare(_folders(before, "before"), _folders(after, "after"), options, gate)
    arguments.warn(result.warnings)
    if result.verdict:
        arguments.warn([*result.verdict.faults, *text.doubts(result, result.verdict)])
    return Diff(result)


def _folders(side: Run | Iterable[Run], name: str) -> list[tuple[Path, ...]]:
    runs = [side] if isinstance(side, Trace | str | os.PathLike) else list(side)
    if not runs:
        raise ThapiError(f"there is no run in `{name}`")
    return [each.paths if isinstance(each, Trace) else (Path(each),) for each in runs]
