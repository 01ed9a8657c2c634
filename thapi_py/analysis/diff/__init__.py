"""Compares runs before a change, side A, with runs after it, side B."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from thapi_py.analysis.diff import changes, runs
from thapi_py.analysis.diff.changes import Comparison, Elapsed
from thapi_py.analysis.diff.gate import Gate, Growth, growths
from thapi_py.analysis.tally import TallyOptions
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import Progress
from thapi_py.store.sources import TraceFiles, discover

__all__ = ["Diff", "Gate", "Verdict", "compare"]

Watcher = Callable[[TraceFiles], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class Verdict:
    limit: float
    faults: list[str]  # why a run cannot be judged
    over: list[Growth]
    within_noise: list[Growth]

    @property
    def passed(self) -> bool:
        return not (self.faults or self.over)


@dataclass(frozen=True)
class Diff:
    counts: tuple[int, int]  # of each side's runs
    filters: Filters
    elapsed: Elapsed | None
    sections: list[Comparison]
    warnings: list[str]  # but for those that are in the verdict
    verdict: Verdict | None

    @property
    def is_repeated(self) -> bool:
        return max(self.counts) > 1


def compare(
    before: Sequence[Sequence[Path]],
    after: Sequence[Sequence[Path]],
    options: TallyOptions,
    gate: Gate | None = None,
    watch: Watcher = lambda _: nullcontext(lambda _: None),
) -> Diff:
    """Each run is a list of folders, which are read as one. ``watch`` surrounds the reading of each."""
    a, b = (
        list(_read(side, folders, options, gate is not None, watch))
        for side, folders in (("A", before), ("B", after))
    )
    elapsed = changes.elapsed(a, b, options.filters)
    sections = changes.sections([run.tally for run in a], [run.tally for run in b])
    faults, verdict = list(runs.faults(a, b)), None
    warnings = [*(each for run in (*a, *b) for each in run.warnings), *faults, *_overlaps(a, b)]
    if gate:
        faults += [] if gate.allow_losses else runs.losses(a, b, gate.limit)
        grown = list(growths(elapsed, sections, gate))
        over, noise = ([each for each in grown if each.is_beyond_noise == it] for it in (True, False))
        verdict = Verdict(float(gate.limit), list(dict.fromkeys(faults)), over, noise)
        warnings = [*(each for each in warnings if each not in faults), *_blind_spots(elapsed)]
    return Diff((len(a), len(b)), options.filters, elapsed, sections, [*dict.fromkeys(warnings)], verdict)


def _read(
    side: str, folders: Sequence[Sequence[Path]], options: TallyOptions, is_gated: bool, watch: Watcher
) -> Iterator[runs.Run]:
    seen: dict[object, runs.Run] = {}
    for paths in folders:
        label = side if len(folders) == 1 else f"{side} ({paths[0]})"
        try:
            files = discover(paths, prefer_summaries=not options.filters)
            with watch(files) as advance:
                run = runs.read(label, paths[0], files, options, advance)
            if not (is_gated and run.endings):  # an early crash fails the gate as any other does
                runs.require_rows(run)
            # A run that is counted twice would make the noise look smaller than it is.
            if (first := seen.setdefault(run.identity, run)) is not run:
                raise ThapiError(f"it is the same run as {first.folder}; name each run once")
        except ThapiError as error:
            raise ThapiError(f"{label}: {error}") from None
        yield run


def _overlaps(a: Sequence[runs.Run], b: Sequence[runs.Run]) -> Iterator[str]:
    """Says nothing of a side that is compared with itself, which is how a gate is tried out."""
    before = {run.identity for run in a}
    if before != {run.identity for run in b}:
        shared = (run for run in b if run.identity in before)
        yield from (f"{run.folder} is on both sides, which hides a part of any change" for run in shared)


def _blind_spots(elapsed: Elapsed | None) -> Iterator[str]:
    if elapsed is None:
        yield "the elapsed time is unknown, so the gate misses a slowdown outside traced calls and regions"
    elif elapsed.has_pauses and elapsed.region is None:
        yield "the elapsed time includes the recording's pauses; to judge only a part, select it as a region"
