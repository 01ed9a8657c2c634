"""Filters results by kernel or by metric."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from thapi_py.base.errors import ThapiError
from thapi_py.base.suggest import closest
from thapi_py.counters.results import Kernel, Results


def pattern(text: str | None) -> re.Pattern[str]:
    try:
        return re.compile(text or "")
    except (re.error, OverflowError) as error:
        raise ThapiError(f"{text!r} is not a regular expression ({error}); write .* for any text") from None


def matching(results: Results, text: str | None) -> Results:
    kept = [kernel for kernel in results.kernels if pattern(text).search(kernel.name)]
    if results.kernels and not kept:
        names = list(dict.fromkeys(kernel.name for kernel in results.kernels))
        listed = ", ".join(name[:80] for name in names[:5]) + (", ..." if names[5:] else "")
        raise ThapiError(f"no name matches {text!r}; the names are {listed}")
    return replace(results, kernels=kept)


def top(results: Results, count: int) -> Results:
    def total(kernel: Kernel) -> float:
        return kernel.calls * kernel.duration_us.avg if kernel.duration_us else -1

    untimed = sum(kernel.duration_us is None for kernel in results.kernels)
    notes = [f"--top puts rows without a time last, in their order: {untimed} here"] if untimed else []
    kept = sorted(results.kernels, key=total, reverse=True)[:count]
    return replace(results, kernels=kept, notes=results.notes + notes)


def only(results: Results, metrics: Sequence[str]) -> Results:
    """For results that came already computed."""
    known = {name for kernel in results.kernels for name in (*kernel.metrics, *kernel.missing)}
    if metrics and not known & set(metrics):
        nearest = closest(metrics[0], known)
        cure = f"did you mean {nearest}?" if nearest else "leave out -m and -p to see what it has"
        raise ThapiError(f"the recording has no metric {metrics[0]!r}; {cure}")
    kernels = [
        replace(
            kernel,
            metrics={name: kernel.metrics[name] for name in metrics if name in kernel.metrics},
            missing={
                name: kernel.missing.get(name, "the recording lacks it")
                for name in metrics
                if name not in kernel.metrics
            },
            counters=kernel.counters if metrics else {},
        )
        for kernel in results.kernels
    ]
    return replace(results, kernels=kernels)
