"""Loads any file or folder that ``--from`` accepts, as Results."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters import filters, results_json
from thapi_py.counters.cpu import likwid
from thapi_py.counters.gpu import evaluate, recordings
from thapi_py.counters.results import Results


def load(
    path: Path,
    metrics: Sequence[str] | None = None,
    *,
    aggregate: bool = True,
    arch: str | None = None,
    device: str | None = None,
    peak_bandwidth: float | None = None,
) -> Results:
    """Returns the results at ``path``. Without ``metrics``, they have all that the recording allows."""
    try:
        if results_json.recognises(path):
            results = results_json.read(path)
        elif likwid.recognises(path):
            results = likwid.read(path)
        else:
            return evaluate.evaluate(
                [[recordings.read(each)] for each in _replays(path)],
                metrics,
                architecture=arch,
                device=device,
                peak_gbytes_per_s=peak_bandwidth,
                aggregate=aggregate,
            )
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename or path}: {error.strerror}; check the path") from None
    if arch or device or peak_bandwidth:
        raise ThapiError(f"{path} holds computed metrics; leave out --arch, --device and --peak-bandwidth")
    if aggregate and len({kernel.name for kernel in results.kernels}) < len(results.kernels):
        results = replace(results, notes=[*results.notes, f"the rows of {path} stay as they were saved"])
    return results if metrics is None else filters.only(results, metrics)


def _replays(path: Path) -> list[Path]:
    """Returns the replay folders in a folder that a failed run kept, or else just ``path``."""
    inside = sorted(path.iterdir()) if path.is_dir() else []
    is_ours = inside and all(re.fullmatch(r"replay_\d+", each.name) for each in inside)
    return inside if is_ours else [path]
