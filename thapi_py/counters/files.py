"""Loads any file, stream or folder that ``--from`` accepts, as Results."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters import filters, inputs, results_json
from thapi_py.counters.cpu import likwid
from thapi_py.counters.gpu import evaluate, recordings
from thapi_py.counters.gpu.dispatches import Recording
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
    with inputs.rereadable(path) as source:
        results = _read(source)
    if not isinstance(results, Results):
        return evaluate.evaluate(
            [[each] for each in results],
            metrics,
            architecture=arch,
            device=device,
            peak_gbytes_per_s=peak_bandwidth,
            aggregate=aggregate,
        )
    if arch or device or peak_bandwidth:
        raise ThapiError(f"{path} holds computed metrics; leave out --arch, --device and --peak-bandwidth")
    if aggregate and len({kernel.name for kernel in results.kernels}) < len(results.kernels):
        results = replace(results, notes=[*results.notes, f"the rows of {path} stay as they were saved"])
    return results if metrics is None else filters.only(results, metrics)


def _read(source: inputs.Source) -> Results | list[Recording]:
    """Returns metrics that came computed, or else a GPU's counters for each replay."""
    path = Path(source)
    if path.is_dir():
        try:
            return [recordings.read(each) for each in _replays(path)]
        except recordings.NoRecording:
            if results := likwid.read_folder(path):
                return results
            raise
    if not inputs.head(source):
        raise ThapiError(f"{source} is empty")
    if results_json.recognises(source):
        return results_json.read(source)
    return likwid.read(source) if likwid.recognises(source) else [recordings.read(source)]


def _replays(folder: Path) -> list[Path]:
    """Returns the replay folders in a folder that a failed run kept, or else just ``folder``."""
    inside = sorted(folder.iterdir())
    is_ours = inside and all(re.fullmatch(r"replay_\d+", each.name) for each in inside)
    return inside if is_ours else [folder]
